"""Apps for tests, and what they show."""

import json
from dataclasses import replace
from importlib import resources

from trainwatch_core.watch.views import Snapshot
from trainwatch_tui.app import TrainwatchApp
from trainwatch_tui.picture import settle
from watching import read_text

NOW = 1_800_000_000


def demo_run(lines=None, **changes):
    recording = (resources.files("trainwatch_tui") / "demo.jsonl").read_text().splitlines(keepends=True)
    recorded_at = json.loads(recording[0])["time"]  # read any later, a part of it would lack its ending
    run = read_text("".join(recording[:lines]), clock=lambda: recorded_at)
    return replace(run, source="run.jsonl", last_write=NOW - 1, **changes)


def app_of(*runs, **options):
    return TrainwatchApp(Snapshot(runs), clock=lambda: NOW, **options)


def text_of(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def shown(pilot, *keys):
    await settle(pilot)
    for key in keys:
        await pilot.press(key)
        await settle(pilot)
    return text_of(pilot.app)


async def until(pilot, words):
    for _ in range(600):
        if words in (text := text_of(pilot.app)) or words in " ".join(text.split()):  # it may have been wrapped
            return
        await pilot.pause(0.05)
    raise AssertionError(f"{words!r} never appeared on:\n{text_of(pilot.app)}")
