from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from screens import NOW, app_of, shown, until

from trainwatch_core.watch.config import Config
from trainwatch_core.watch.hooks import Hooks
from trainwatch_core.watch.session import Session
from trainwatch_tui.app import TrainwatchApp
from trainwatch_tui.follower import Follower
from watching import command, healthy, judge, lines, read_text, rows_of

TRACEBACK = "Traceback (most recent call last):\n  File \"train.py\", line 8, in main\nKeyError: 'lables'\n"


def sound(name, **fields):
    return replace(judge(loss=healthy(60)[0]), name=name, **{"last_write": NOW - 7200, "state": "finished", **fields})


def morning():
    return [
        sound("done", config={"lr": 1e-3, "warmup": 20}),
        sound("busy", state="live", total_steps=660, rate=1.0, config={"lr": 2e-3, "warmup": 50}),
        replace(read_text(TRACEBACK), name="a-long/and-deep/name-of-the-run-with-a-typo", last_write=NOW - 60),
        replace(judge(loss=np.zeros(60), reward=np.linspace(0, 1, 60)), name="grpo"),
    ]


@pytest.fixture
def folder(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "metrics.jsonl").write_text(lines(rows_of(loss=healthy(60, seed=ord(name))[0])))
    return tmp_path


async def test_a_small_screen_has_the_cause_then_the_time_left_then_what_finished():
    async with app_of(*morning(), home_from=2).run_test(size=(80, 24)) as pilot:
        text = await shown(pilot)
        expected = [
            "4 runs: 1 needs attention, 1 running",
            "✖ crashed",
            "KeyError: 'lables'",
            "10m left",
            "finished 2h ago",
        ]
        places = [text.index(words) for words in expected]
        assert places == sorted(places)
        assert "1 RL run by highest smoothed reward" in text and "What mattered" not in text


async def test_the_arrows_pass_through_both_lists_and_over_headings():
    app = app_of(*morning(), home_from=2)
    async with app.run_test(size=(100, 40)) as pilot:
        await shown(pilot, *["down"] * 5, "enter")
        assert (app.tabs.active, app.state.run.name) == ("dashboard", "grpo")
        assert "KeyError" in await shown(pilot, "4", *["up"] * 5, "enter")
        assert app.tabs.active == "alerts"


async def test_settings_can_be_searched_even_on_a_small_screen():
    async with app_of(*morning(), home_from=2).run_test(size=(80, 24)) as pilot:
        found = (await shown(pilot, "down", "f", *"warm", "enter")).partition("Settings of busy")[2]
        assert "warmup  50" in found and "2e-3" not in found


async def test_a_followed_folder_opens_on_its_runs(folder):
    session = Session(Config(), following=True)
    session.open([str(folder)])
    app = TrainwatchApp(Follower(session, Hooks(None, None), "critical", None), home_from=2)
    async with app.run_test(size=(80, 24)) as pilot:
        await until(pilot, "2 runs: 2 running")
        assert app.tabs.active == "runs"
        assert "Running" in app.focused.border_title
    session.close()


@pytest.mark.parametrize(
    ("words", "is_home"),
    [([], True), (["."], True), (["--follow", "."], True), (["a"], False), (["--follow", "a", "b"], False)],
)
def test_only_a_folder_with_several_runs_opens_at_home(folder, words, is_home):
    assert command(*words, "--snapshot", "screen.svg", cwd=folder).returncode == 0
    picture = unescape((folder / "screen.svg").read_text()).replace("\xa0", " ")
    assert ("by lowest smoothed loss" in picture) == is_home


def test_the_folder_of_one_run_opens_on_its_verdict(tmp_path):
    (tmp_path / "run.jsonl").write_text(lines(rows_of(loss=[*healthy(60)[0], *[np.nan] * 9])))
    assert command(tmp_path, "--snapshot", tmp_path / "screen.svg").returncode == 0
    picture = unescape((tmp_path / "screen.svg").read_text()).replace("\xa0", " ")
    assert "CRITICAL" in picture and "data set" not in picture


async def test_the_leaderboards_keys_work_from_the_upper_list():
    async with app_of(*morning(), home_from=2).run_test(size=(80, 24)) as pilot:
        assert "by highest smoothed loss" in await shown(pilot, "h")
