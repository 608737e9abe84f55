"""The dashboard application. It only wires the tabs to the snapshots."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from textual import on, work
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.screen import Screen

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import printable
from trainwatch_core.watch.gpus import GpuReading
from trainwatch_core.watch.views import Snapshot
from trainwatch_tui import jumps, themes, wording
from trainwatch_tui.follower import AlarmRaised, Follower, GpusRead, SnapshotTaken, SomethingFailed
from trainwatch_tui.help import HelpScreen, palette_commands
from trainwatch_tui.state import ViewState
from trainwatch_tui.tabs.registry import TABS
from trainwatch_tui.tabs.tab_bar import TabBar
from trainwatch_tui.widgets.bars import KeyBar
from trainwatch_tui.widgets.canvas import StateChanged
from trainwatch_tui.widgets.layout import MainScreen
from trainwatch_tui.widgets.status import Banner, StatusBar

if TYPE_CHECKING:
    from trainwatch_tui.files.pane import FilesPane
    from trainwatch_tui.tabs.alerts import JumpRequested
    from trainwatch_tui.tabs.dashboard import Dashboard
    from trainwatch_tui.widgets.run_lists import RunChosen

_AGEING_SECONDS = 5  # how often the times in the Runs tab move on by themselves


class TrainwatchApp(App[None]):
    TITLE = "trainwatch-tui"
    AUTO_FOCUS = None
    BINDINGS = [
        *(
            Binding(str(key), f"show('{tab.name}')", f"{tab.name.title()} tab", show=False)
            for key, tab in enumerate(TABS, 1)
        ),
        Binding("o", "open_checkpoint", "Open the last clean checkpoint in Files", show=False),
        Binding("d", "diff_checkpoint", "Diff that checkpoint against the next", show=False),
        Binding("e", "report", "Write an HTML report into the current folder", show=False),
        Binding("w", "profile", "Where the running job's time goes, or where it is stuck", show=False),
        Binding("t", "switch_theme", "Light or dark theme", show=False),
        Binding("ctrl+p", "command_palette", "Command palette", show=False),
        Binding("question_mark", "help", "Help"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(
        self,
        source: Follower | Snapshot,
        *,
        label: str = "trainwatch-tui",
        root: Path = Path(),
        tab: str = "dashboard",
        home_from: int | None = None,
        colour_system: str | None = "truecolor",
        gpus: tuple[GpuReading, ...] = (),
        clock: Callable[[], float] = time.time,
        state: ViewState | None = None,
    ) -> None:
        """If the sources turn out to hold `home_from` runs or more, it opens on the Runs tab."""
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)  # or Textual draws black on black
        self.state = state or ViewState()
        self.state.root, self.state.now = root, clock()
        self._clock, self._home_from = clock, home_from
        self.state.gpu_history.extend([gpus] if gpus else [])
        self._follower = source if isinstance(source, Follower) else None
        if isinstance(source, Snapshot):
            self.state.take(source)
            tab = "runs" if self._is_project(source) else tab
        self.tabs, self._keys = TabBar(tab), KeyBar()
        self._status, self._banner = StatusBar(label, clock), Banner()
        self._themes = themes.for_terminal(colour_system, self.no_color)
        for theme in self._themes:
            self.register_theme(theme)
        self.theme = self._themes[os.environ.get("COLORFGBG", "").endswith((";15", ";7"))].name

    def _is_project(self, snapshot: Snapshot) -> bool:
        return self._home_from is not None and len(snapshot.runs) >= self._home_from

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return themes.DARK.variables

    def get_default_screen(self) -> Screen[object]:
        return MainScreen()

    def compose(self) -> ComposeResult:
        yield from (self._status, self._banner, self.tabs, self._keys)

    async def on_ready(self) -> None:
        """The first frame is drawn. It waited neither for a tab's widgets nor for a large log."""
        self.theme_changed_signal.subscribe(self, lambda _: self.call_after_refresh(self.redraw, restyled=True))
        self.set_interval(1, self._tick)
        await self.tabs.show(self.tabs.active)
        if self._follower:
            self._follower.start(self.post_message)

    def on_unmount(self) -> None:
        if self._follower:
            self._follower.stop()

    def leave(self, status: int) -> None:
        """Safe to call from a signal handler."""
        if self._loop:
            self._loop.call_soon_threadsafe(partial(self.exit, return_code=status))

    def _tick(self) -> None:
        if self._clock() - self.state.now >= _AGEING_SECONDS:
            self.state.now = self._clock()
            if self.state.is_at_home:
                self.redraw()
        self._status.redraw()
        if not self.is_headless and not os.isatty(0):  # the connection has dropped, and no signal said so
            signal.raise_signal(signal.SIGHUP)

    @on(StateChanged)
    def _state_changed(self) -> None:
        self.redraw()

    @on(TabBar.Switched)
    def _tab_shown(self) -> None:
        self._status.redraw()
        self._banner.redraw()

    def redraw(self, restyled: bool = False) -> None:
        with self.batch_update():
            self._status.redraw(restyled)
            self._banner.redraw(restyled)
            self.tabs.draw_all(restyled)
            if restyled:
                self._keys.redraw(restyled)

    @on(SnapshotTaken)
    async def _take(self, message: SnapshotTaken) -> None:
        self.state.take(message.snapshot)
        if self._is_project(message.snapshot) and self.tabs.active == "dashboard":
            await self.action_show("runs")
        if self.tabs.active != "dashboard" or message.snapshot.loaded is None:
            self._home_from = None  # a run that appears later must not move the user
        if self.tabs.active not in self.tabs.offered:
            await self.action_show("dashboard")
        self.redraw()

    @on(GpusRead)
    def _take_gpus(self, message: GpusRead) -> None:
        self.state.gpu_history.append(message.readings)
        cast("Dashboard", self.tabs.pane("dashboard")).show_gpus()

    @on(AlarmRaised)
    def _ring(self, message: AlarmRaised) -> None:
        self.bell()
        alarm, front = message.alarm, self.state.live_run
        if front and front.name != alarm.run:  # the banner speaks for the front run
            self.notify(wording.alarm(alarm), severity="error", timeout=15, markup=False)

    @on(SomethingFailed)
    def _report_failure(self, message: SomethingFailed) -> None:
        self.notify(printable(message.cause), severity="error", timeout=30, markup=False)

    async def action_show(self, tab: str) -> None:
        await self.tabs.show(tab)

    async def on_files_pane_follow_requested(self, message: "FilesPane.FollowRequested") -> None:
        if self._follower:
            self.state.wanted_path = message.path
            self.state.take(self.state.latest)
            self._follower.follow(message.path)
            await self.action_show("dashboard")

    async def on_run_chosen(self, message: "RunChosen") -> None:
        self._home_from = None
        await self.action_show(message.tab)

    async def on_jump_requested(self, message: "JumpRequested") -> None:
        await jumps.show_alert(self.tabs, message.alert, message.to_console)

    async def action_open_checkpoint(self) -> None:
        await jumps.open_checkpoint(self.tabs)

    async def action_diff_checkpoint(self) -> None:
        await jumps.diff_checkpoint(self.tabs)

    @work(thread=True, exclusive=True, group="report")
    def action_report(self) -> None:
        from trainwatch_core.postmortem.html import free_name, write_report

        try:
            path = free_name(Path())
            write_report(self.state.latest, path, self.state.own_charts)
        except TrainwatchError as error:
            self.post_message(SomethingFailed(str(error)))
        else:
            self.notify(f"Wrote {printable(str(path.absolute()))}", timeout=15, markup=False)

    def action_profile(self) -> None:
        from trainwatch_tui.profile_screen import ProfileScreen

        if run := self.state.live_run:
            self.push_screen(ProfileScreen(run.files))

    def action_switch_theme(self) -> None:
        self.theme = self._themes[self.current_theme.dark].name

    def action_help(self) -> None:
        self.push_screen(HelpScreen(self.tabs.pane(self.tabs.active).HELP_SECTIONS, self.BINDINGS))

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        return palette_commands(screen, [f"show('{tab.name}')" for tab in TABS if tab.name not in self.tabs.offered])
