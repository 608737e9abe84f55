"""Draws the app once, without a terminal."""

import asyncio
from collections.abc import Sequence

from textual.pilot import Pilot

from trainwatch_tui.app import TrainwatchApp


async def settle(pilot: Pilot[None]) -> None:
    """Wait until the Files tab has read what it shows, which may start further work."""
    for _ in range(3):
        await pilot.pause(0.05)
        while any(worker.is_running and worker.group != "_loader" for worker in pilot.app.workers):
            await pilot.pause(0.05)


def take_picture(app: TrainwatchApp, size: tuple[int, int], keys: Sequence[str] = ()) -> str:
    """An SVG of the screen, after any keys."""

    async def draw() -> str:
        async with app.run_test(size=size) as pilot:
            await settle(pilot)
            for key in keys:
                await pilot.press(key)
                await settle(pilot)
            return app.export_screenshot()

    return asyncio.run(draw())
