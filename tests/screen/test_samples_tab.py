"""The Samples tab, by its keys."""

from dataclasses import replace

import numpy as np
import pytest
from screens import app_of, demo_run, shown, until
from torch.utils.tensorboard import SummaryWriter

import pseudo_terminal
from pseudo_terminal import PRODUCT, Terminal
from sample_runs import BLUE, RED, plain_image, trl_run
from trainwatch_core import Recorder
from watching import read

TOKEN = "hf_" + "aB3dE5fG7h" * 4


async def test_it_is_offered_only_where_there_are_samples():
    async with app_of(demo_run()).run_test() as pilot:
        assert "Samples" not in await shown(pilot, "8")


@pytest.mark.parametrize("size", [(80, 24), (150, 42)])
async def test_steps_prompts_and_the_charts_cursor(tmp_path, size):
    app = app_of(read(trl_run(tmp_path, completion=f"[b]answer {{step}}.{{number}} {TOKEN}")))
    async with app.run_test(size=size) as pilot:
        text = await shown(pilot, "8")
        assert text.index("▲ best") < text.index("[b]answer 9.2") < text.index("▼ worst") < text.index("answer 9.1")
        assert "✂ cut" in text
        assert TOKEN not in text
        assert "answer 5.5" in await shown(pilot, "down", "left")
        assert app.state.view.cursor == 5
        text = await shown(pilot, "b")
        assert any("answer 1.5" in line and "answer 5.5" in line for line in text.splitlines())
        app.state.view = replace(app.state.view, cursor=2)
        assert "answer 1.5" in await shown(pilot, "b", "1", "8")
        assert "answer 9.5" in await shown(pilot, "0")
        trl_run(tmp_path, steps=[10])
        await until(pilot, "answer 10.5")


async def test_search_finds_a_step_and_its_prompt(tmp_path):
    async with app_of(read(trl_run(tmp_path))).run_test(size=(120, 30)) as pilot:
        assert "Nothing at this step matches" in await shown(pilot, "8", "slash", *"R 5.4", "enter")
        text = await shown(pilot, "n")
        assert "answer 5.4" in text
        assert "question 0" not in text


async def test_an_alert_opens_its_example(log):
    with Recorder(log) as recorder:
        for step in range(1, 21):
            recorder.log(step, loss=0.0, reward=step / 20)
            recorder.samples(step, f"sum {step}", f"sum {step} " + "plus " * (50 if step > 10 else 1))
    async with app_of(read(log)).run_test(size=(120, 30)) as pilot:
        assert "sum 13 plus plus" in await shown(pilot, "2", "enter")


def backgrounds(app):
    styles = (segment.style for strip in app.screen._compositor.render_strips() for segment in strip)
    return {tuple(style.bgcolor.triplet) for style in styles if style and style.bgcolor and style.bgcolor.triplet}


async def test_images_across_steps_and_histograms(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step, colour in ((1, RED), (2, BLUE)):
            writer.add_scalar("loss", 1 / step, step)
            writer.add_image("drawn", np.asarray(plain_image(colour)), step, dataformats="HWC")
            writer.add_histogram("weights", np.linspace(0, 10 * step, 1000), step, bins="auto")
    app = app_of(read(tmp_path))
    async with app.run_test(size=(80, 24)) as pilot:
        assert "▀▀▀▀" in await shown(pilot, "8")
        assert {RED, BLUE} <= backgrounds(app)
        assert "median 10.0" in await shown(pilot, "f")
        assert "median 5.00" in await shown(pilot, "left")


@pytest.mark.parametrize(
    ("version", "more", "is_sent"),
    [(b"0.35.2", {}, True), (b"0.26.5", {}, False), (b"0.35.2", {"TMUX": "/tmp/tmux"}, False)],
)
def test_graphics_go_only_straight_to_a_terminal_that_has_them(log, monkeypatch, version, more, is_sent):
    with Recorder(log) as recorder:
        recorder.log(1, loss=1.0)
        recorder.images(1, plain_image(RED))
    monkeypatch.delenv("TMUX", raising=False)
    answers = {b"\x1b[>0q": b"\x1bP>|kitty(" + version + b")\x1b\\"} | pseudo_terminal.ANSWERS
    monkeypatch.setattr(pseudo_terminal, "ANSWERS", answers)
    with Terminal(PRODUCT, "--follow", log, env={"TERM": "xterm-kitty", **more}) as terminal:
        terminal.time_of("Samples", timeout=60)
        terminal.type("8")
        terminal.time_of("\U0010eeee" if is_sent else "▀▀▀▀", timeout=60)
        assert (b"\x1b_Ga=T" in terminal.output) == is_sent
