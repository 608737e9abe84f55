"""Moves from one tab to a place in another: from an alert to its step, console line, samples or checkpoint."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

from trainwatch_core.common.text import printable
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.kinds import KINDS
from trainwatch_tui.tabs.tab_bar import TabBar

if TYPE_CHECKING:
    from trainwatch_tui.tabs.console import Console
    from trainwatch_tui.tabs.files import Files
    from trainwatch_tui.tabs.samples import SamplesPane

_NO_CHECKPOINT = "No clean checkpoint is known here. They are looked for before a critical incident."
_NO_FOLDER = "A pipe or a socket has no folder to find checkpoints in."


async def show_alert(tabs: TabBar, alert: Alert, in_console: bool) -> None:
    state = tabs.state
    state.frozen = None
    state.jump_to(alert)
    if state.live_run and (place := state.live_run.console_line(alert)):
        cast("Console", tabs.pane("console")).lines.show_line(*place)
    if state.live_run and state.live_run.has_samples and KINDS[alert.kind].shows_in_samples and not in_console:
        await tabs.show("samples")
        cast("SamplesPane", tabs.pane("samples")).show_completions(step_of(alert.raised))
        return
    is_printed = in_console or (alert.kind == "crash" and alert.line is not None)
    await tabs.show("console" if is_printed else "dashboard")


async def open_checkpoint(tabs: TabBar) -> None:
    if clean := _clean_checkpoint(tabs):
        (await _shown_files(tabs)).reveal(clean)


async def diff_checkpoint(tabs: TabBar) -> None:
    """The clean one against the next."""
    clean, run = _clean_checkpoint(tabs), tabs.state.live_run
    if clean is None or run is None:
        return
    paths = [checkpoint.path for checkpoint in run.checkpoints]
    if clean in paths[:-1]:
        (await _shown_files(tabs)).show_diff(clean, paths[paths.index(clean) + 1])
    else:
        tabs.notify(f"No checkpoint was saved after {printable(clean.name)}.", markup=False)


def _clean_checkpoint(tabs: TabBar) -> Path | None:
    """That of the latest alert in view. If there is none, the user is told why."""
    state = tabs.state
    for alert in reversed(tabs.pane(tabs.active).alerts_in_view(state)):
        if alert.checkpoint:
            return Path(alert.checkpoint)
    tabs.notify(_NO_CHECKPOINT if state.live_run and state.live_run.has_folder else _NO_FOLDER)
    return None


async def _shown_files(tabs: TabBar) -> "Files":
    await tabs.show("files")
    return cast("Files", tabs.pane("files"))
