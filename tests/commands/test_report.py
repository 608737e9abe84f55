"""The HTML report, as a real browser shows it."""

import json
import shutil
from importlib import resources

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from watching import command, healthy, lines, rows_of

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
TRACEBACK = "Traceback (most recent call last):\n  File \"train.py\", line 8\nKeyError: 'lables'\n"
MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>"


@pytest.fixture
def opened(tmp_path):
    """Writes a report and opens it. Nothing else may be fetched."""
    if BROWSER is None:
        pytest.skip("needs Chromium or Chrome")
    report, fetched = tmp_path / "report.html", []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(viewport={"width": 1100, "height": 900}, offline=True)
        page.on("request", lambda request: fetched.append(request.url))

        def open_report(*sources):
            done = command("report", *sources, "-o", report)
            assert done.returncode == 0, done.stderr
            page.goto(report.as_uri())
            return page

        yield open_report
        browser.close()
    assert fetched == [report.as_uri()]


def test_it_tells_the_incident_with_its_cause_its_batch_and_the_settings(opened):
    page = opened(resources.files("trainwatch_tui") / "demo.jsonl")
    assert page.locator("h1 .badge").text_content() == "critical"
    gravest, spike = page.locator(".incident").all()
    assert "It came out of blocks.2.mlp" in gravest.inner_text()
    assert gravest.locator("svg").count() == 3
    assert "The batch of step 340" in spike.inner_text()
    assert "batch_size" in page.locator("details").inner_text()
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_sweep_is_ranked_and_users_text_stays_text(opened, tmp_path):
    for number, scale in enumerate((2.0, 1.0, 3.0)):
        (folder := tmp_path / "sweep" / f"<b>{number}").mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps({"note": f"{MARKUP}{number}", "hub_token": "hf_secret"}))
        loss = scale * healthy(200)[0]
        (folder / "metrics.jsonl").write_text(lines(rows_of(loss=loss, **{MARKUP: loss})))
    page = opened(tmp_path / "sweep")
    assert page.locator(".board td:nth-child(2)").all_inner_texts() == ["<b>1", "<b>0", "<b>2"]
    assert page.locator("img, script").count() == 0
    assert MARKUP in page.locator("details").inner_text()
    assert "hf_secret" not in page.content()


def test_a_million_steps_stay_small_and_keep_their_spike(opened, tmp_path):
    count, random = 10**6, np.random.default_rng(0)
    columns = {name: random.lognormal(0, 0.05, count) for name in ("loss", "grad_norm", "accuracy", "speed")}
    columns["loss"] *= 1 + np.exp(-np.arange(count) / 1e4)
    columns["loss"][654_320] = 13
    pl.DataFrame({"step": np.arange(1, count + 1), **columns}).write_ndjson(tmp_path / "long.jsonl")
    page = opened(tmp_path / "long.jsonl")
    assert (tmp_path / "report.html").stat().st_size < 2e6
    assert "step 654,321" in page.locator(".incident h3").inner_text()
    assert "10" in page.locator("figure").first.inner_text().split()  # the axis reaches up to it


def test_a_log_is_never_overwritten_by_its_report(tmp_path):
    (log := tmp_path / "run.html").write_text(text := lines(rows_of(loss=healthy(20)[0])))
    assert command("report", log, "-o", log).returncode == 2
    assert log.read_text() == text


def test_a_project_leads_with_what_needs_attention_and_is_ranked_as_asked(opened, tmp_path):
    for name, scale in (("a", 1), ("b", 2)):
        (folder := tmp_path / "project" / name).mkdir(parents=True)
        rows = rows_of(loss=scale * healthy(60)[0], val_accuracy=np.linspace(0.1, 0.4 * scale, 60))
        (folder / "metrics.jsonl").write_text(lines(rows))
    (tmp_path / "project" / "c").mkdir()
    (tmp_path / "project" / "c" / "train.log").write_text(TRACEBACK)
    page = opened(tmp_path / "project", "--by", "val_accuracy")
    assert page.locator(".causes td").all_inner_texts() == ["c", "crashed", "KeyError: 'lables'"]
    assert page.locator(".board td:nth-child(2)").all_inner_texts() == ["b", "a", "c"]


def test_trouble_that_is_over_is_not_the_badge_of_the_run(opened, tmp_path):
    loss = healthy(200)[0]
    rows = [*rows_of(loss=np.r_[loss[:100], np.full(40, np.nan)]), *rows_of(first=91, loss=loss[90:])]
    (tmp_path / "run.jsonl").write_text(lines(rows))
    page = opened(tmp_path / "run.jsonl")
    assert page.locator(".badge").all_text_contents()[0] == "ok"
    assert "Nothing is wrong now" in page.content() and page.locator(".incident").count() == 1
