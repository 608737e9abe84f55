from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.cells import cell_len
from safetensors.numpy import save_file
from screens import app_of, demo_run, shown, until
from textual import events

from trainwatch_core.watch.config import Config
from trainwatch_core.watch.gpus import GpuReading
from trainwatch_core.watch.hooks import Hooks
from trainwatch_core.watch.session import Session
from trainwatch_core.watch.views import Snapshot
from trainwatch_tui.app import TrainwatchApp
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.follower import Follower, SnapshotTaken, SomethingFailed
from trainwatch_tui.tabs.ranks import rank_table
from watching import append, healthy, judge, lines, numbered, read, read_text, rows_of


def following(*sources, **options):
    session = Session(Config(), following=True)
    session.open([str(source) for source in sources])
    return TrainwatchApp(Follower(session, Hooks(None, None), "critical", None), **options)


async def test_the_header_answers_at_a_glance():
    async with app_of(demo_run(300, state="live", rate=3.1, skipped_lines=2)).run_test(size=(80, 24)) as pilot:
        status, *below = (await shown(pilot)).splitlines()
    banner = " ".join(" ".join(below[:2]).split())
    assert all(words in status for words in ("step 288/530", "54%", "3.10 it/s", "ETA 1m 18s", "● live · 1s ago"))
    assert all(words in banner for words in ("✔ OK", "2 unreadable lines skipped"))


async def test_zoom_pan_cursor_and_reset():
    app = app_of(judge(loss=np.linspace(3, 1, 401)))
    async with app.run_test(size=(100, 30)) as pilot:
        assert "zoomed" in await shown(pilot, "plus", "plus")
        assert app.state.view.span == (301, 401)
        await shown(pilot, "left_square_bracket")
        assert app.state.view.span == (276, 376)
        assert "step 376  loss 1.125" in await shown(pilot, "left")
        assert "step 375  loss 1.13" in await shown(pilot, "plus", "plus", "left")
        assert "zoomed" not in await shown(pilot, "0")


async def test_the_mouse_zooms_pans_and_points():
    app = app_of(judge(loss=np.linspace(3, 1, 401)))
    async with app.run_test(size=(100, 30)) as pilot:
        await shown(pilot)
        for _ in range(4):
            await pilot._post_mouse_events([events.MouseScrollUp], "#first", offset=(38, 5))
        low, high = app.state.view.span
        assert 100 < low < 200 < high < 300
        await pilot.mouse_down("#first", offset=(40, 5))
        await pilot.hover("#first", offset=(50, 5))
        await pilot.mouse_up("#first", offset=(50, 5))
        assert app.state.view.span[0] < low - 15
        await pilot.click("#first", offset=(38, 5))
        assert app.state.view.cursor == pytest.approx(sum(app.state.view.span) / 2, abs=5)


async def test_log_scale_smoothing_and_time_axis():
    run = judge(loss=healthy(400)[0], time=1.79e9 + 30 * np.arange(400))
    async with app_of(run).run_test(size=(100, 30)) as pilot:
        assert " log ─" in await shown(pilot, "l")
        assert "smoothing strong" in await shown(pilot, "s")
        text = await shown(pilot, "x")
        assert "1h" in text
        assert "3h" in text


async def test_pausing_freezes_the_charts_but_not_the_banner():
    app = app_of(judge(loss=[3, 2]))
    async with app.run_test(size=(100, 30)) as pilot:
        await shown(pilot, "space")
        app.post_message(SnapshotTaken(Snapshot((judge(loss=[3, 2, np.nan]),))))
        text = await shown(pilot)
        assert all(words in text for words in ("PAUSED", "CRITICAL", "loss 2.00"))
        assert "loss NaN" in await shown(pilot, "space")


async def test_a_metric_is_filtered_and_opened():
    async with app_of(demo_run(300)).run_test(size=(80, 24)) as pilot:
        text = await shown(pilot, "slash", *"acc", "enter", "enter")
        assert "╭─ val_accuracy" in text
        assert "grad_norm" not in text
        assert "╭─ accuracy" in await shown(pilot, "down")
        assert "╭─ grad_norm" in await shown(pilot, "escape")


async def test_enter_on_an_alert_jumps_the_charts_there():
    app = app_of(run := demo_run())
    async with app.run_test(size=(80, 24)) as pilot:
        assert "Resume from before it" in await shown(pilot, "2")
        await shown(pilot, "enter")
        step = next(alert.step for alert in run.alerts if alert.kind == "nonfinite")
        assert (app.tabs.active, app.state.view.cursor) == ("dashboard", step)
        assert app.state.view.span[0] > 300


async def test_an_alert_jumps_to_its_console_line():
    text = "".join(f"step {step} loss {'nan' if step == 100 else 1 / step}\n" for step in range(1, 400))
    async with app_of(read_text(text)).run_test(size=(80, 24)) as pilot:
        assert "step 399 loss" in await shown(pilot, "6")
        assert "100▲ step 100 loss nan" in await shown(pilot, "2", "c")


async def test_the_layers_tab_opens_on_the_layer_that_went_first():
    async with app_of(demo_run()).run_test(size=(100, 32)) as pilot:
        assert "blocks.0.attn" not in await shown(pilot)
        assert "╭─ blocks.2.mlp" in await shown(pilot, "3")
        assert "╭─ blocks.3.attn" in await shown(pilot, "down")


async def test_runs_are_sorted_filtered_and_overlaid_in_stable_colours():
    runs = [replace(judge(loss=[99, 50 - number]), name=f"run{number}") for number in range(1, 51)]
    app = app_of(*runs)
    async with app.run_test(size=(100, 30)) as pilot:
        await shown(pilot, "4", "home", "space", "down", "space", "down", "space", "up", "space")
        assert app.state.overlay == {"run50": 0, "run48": 2}
        assert "run1 " in (await shown(pilot, "r", "home")).splitlines()[5]
        await shown(pilot, "slash", *"un17", "enter")
        text = await shown(pilot, "enter")
        assert all(legend in text for legend in ("run50 ", "run48 2.00", "run17 33.0"))


async def test_a_crowded_legend_names_some_runs_and_counts_the_rest():
    runs = [replace(judge(loss=[9, number]), name=f"seed-{number}") for number in range(1, 7)]
    async with app_of(*runs).run_test(size=(80, 24)) as pilot:
        text = await shown(pilot, "4", "home", *["space", "down"] * 6, "1")
        (legend,) = [line.split("─")[1].split() for line in text.splitlines() if "╭─ loss" in line]
        assert (len(legend), legend[-1]) == (6, "+2")
        assert set(legend[1:-1]) < {run.name for run in runs}


def test_a_rank_is_red_only_while_its_alert_is_open():
    def ink_of_rank_1(run):
        return "".join(ink for text, ink in rank_table(run, PageLayout(80)).line(0) if "1 ✖" in text)

    broken = [
        {"step": step, "rank": rank, "loss": "nan" if rank and step > 9 else 2} for step in range(14) for rank in (0, 1)
    ]
    requeued = [{"step": step, "rank": rank, "loss": 1.5} for step in range(5, 20) for rank in (0, 1)]
    assert "critical" in ink_of_rank_1(read_text(lines(broken)))
    assert ink_of_rank_1(read_text(lines(broken + requeued))) == "quiet"


async def test_help_and_the_palette_show_the_keys():
    app = app_of(demo_run(50))
    async with app.run_test(size=(80, 24)) as pilot:
        assert "Log scale" in await shown(pilot, "question_mark")
        await shown(pilot, "escape", "ctrl+p", *"log scale")
        await until(pilot, "Log scale, for the chart")
        await shown(pilot, "enter")
        await until(pilot, "Metrics")
        assert app.state.log_scales == {"loss": True}


async def test_the_gpu_panel_shows_what_is_known_and_is_otherwise_absent():
    gpus = (GpuReading(0, "NVIDIA H100", 97, 61 << 30, 80 << 30, None, 612, 700, ("power cap",)),)
    async with app_of(demo_run(50), gpus=gpus).run_test(size=(140, 40)) as pilot:
        text = await shown(pilot)
    assert all(words in text for words in ("H100", "97%", "61/80 GB", "?°C", "612 W", "power cap"))
    async with app_of(demo_run(50)).run_test(size=(140, 40)) as pilot:
        assert "GPU" not in await shown(pilot)


async def test_a_checkpoint_is_opened_and_diffed(log):
    log.write_text(lines(rows_of(loss=[*healthy(30)[0], np.nan])))
    for step, value in ((20, 1), (40, 3)):
        (folder := log.parent / f"checkpoint-{step}").mkdir()
        save_file({"the.weight": np.full((4, 4), value, np.float32)}, folder / "model.safetensors")
    async with app_of(read(log), root=log.parent).run_test(size=(140, 40)) as pilot:
        await shown(pilot, "o")
        await until(pilot, "1 tensor")
        await shown(pilot, "1", "d")
        await until(pilot, "the.weight    2.00")


async def test_enter_on_a_log_in_files_follows_it(log):
    log.write_text(numbered([1, 2]))
    async with following(root=log, tab="files").run_test(size=(100, 30)) as pilot:
        await until(pilot, "loss")
        await pilot.press("enter")
        await until(pilot, "step 2")
        append(log, numbered([3]))
        await until(pilot, "loss 0.333")


async def test_a_source_without_metrics_says_what_was_expected(log):
    log.write_text('{"text": "hello"}\n')
    async with following(log).run_test(size=(100, 30)) as pilot:
        await until(pilot, "no metrics yet: expected JSON lines")
        append(log, numbered([7]))
        await until(pilot, "step 7")
        assert "no metrics" not in await shown(pilot)


@pytest.mark.parametrize("size", [(20, 5), (1, 1), (61, 15), (200, 60)])
async def test_every_tab_survives_any_size(size):
    async with app_of(demo_run()).run_test(size=(80, 24)) as pilot:
        await pilot.resize_terminal(*size)
        for key in ("plus", "left", "enter", *"2345", "question_mark", "escape", "1", "escape"):
            await shown(pilot, key)
        await pilot.resize_terminal(80, 24)
        assert "╭─ grad_norm" in await shown(pilot, "0")


async def test_users_text_stays_text_everywhere():
    nasty, literal = "[bold]\x1b[2J漢字[/]", "[bold]\\x1b[2J漢字[/]"
    rows = rows_of(**{f"{nasty} loss": [1, np.nan], f"layer_grad_norm/{nasty}": [1, np.nan]})
    run = replace(read_text(lines(rows)), name=nasty, consoles=read_text("step 1 loss 1 [/] \x07<b>\n").consoles)
    app = app_of(run)
    async with app.run_test(size=(160, 40), notifications=True) as pilot:
        for key, expected in {"1": literal, "2": literal, "3": literal, "4": literal, "6": "[/] \\x07<b>"}.items():
            rows = (await shown(pilot, key)).splitlines()
            assert any(expected in row for row in rows[3:])
            assert {cell_len(row) for row in rows} == {160}
            assert "\x1b" not in "".join(ElementTree.fromstring(app.export_screenshot()).itertext())
        app.post_message(SomethingFailed(f"toast {nasty}"))
        await until(pilot, f"toast {literal}")


async def test_tabs_and_keys_can_be_clicked():
    app = app_of(demo_run())
    async with app.run_test(size=(100, 30)) as pilot:

        async def click(words):
            rows = (await shown(pilot)).splitlines()
            row = next(number for number, line in enumerate(rows) if words in line)
            await pilot.click(offset=(rows[row].index(words), row))
            return await shown(pilot)

        assert "smoothing strong" in await click("s Smooth")
        assert "s Smooth" not in await click("4 Runs")
        assert app.tabs.active == "runs"


async def test_a_narrow_screen_keeps_the_keys_for_help_and_quit():
    async with app_of(demo_run()).run_test(size=(40, 20)) as pilot:
        assert (await shown(pilot)).splitlines()[-1].strip() == "+ - Zoom ←→ Cursor l Log ? Help q Quit"


@pytest.mark.parametrize("tab", "1234")
async def test_a_resized_screen_is_the_one_that_would_have_opened_at_that_size(tab):
    run, texts = demo_run(), []
    for sizes in ([(150, 45), (80, 24), (120, 40)], [(120, 40)]):
        async with app_of(run).run_test(size=sizes[0]) as pilot:
            await shown(pilot, tab)
            for size in sizes[1:]:
                await pilot.resize_terminal(*size)
                await shown(pilot)
            texts.append(await shown(pilot))
    assert texts[0] == texts[1]


async def test_metrics_are_grouped_by_prefix_with_bookkeeping_last():
    names = ["eval_runtime", "num_tokens", "loss", "completions/mean_terminated_length", "completions/min_length"]
    app = app_of(judge(**{name: [3, 2, 1] for name in names}))
    async with app.run_test(size=(150, 42)) as pilot:
        side = "\n".join(line[105:] for line in (await shown(pilot)).splitlines())
        places = [side.index(label) for label in ("loss", "completions/ ", " mean_terminated_length", "eval_runtime")]
        assert places == sorted(places)
        assert "╭─ completions/mean_terminated_length" in (await shown(pilot, "down", "enter")).splitlines()[3]


async def test_a_longer_baseline_is_read_at_the_runs_own_step():
    run = replace(judge(loss=[9, 8, 7]), baseline=judge(loss=[6, 5, 4, 3, 2, 1]))
    async with app_of(run).run_test(size=(100, 30)) as pilot:
        assert "baseline 4.00  loss 7.00" in await shown(pilot)
        assert "step 2  baseline 5  loss 8" in await shown(pilot, "left", "left")
