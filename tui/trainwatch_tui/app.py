"""The dashboard application. It only wires the tabs to the snapshots."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from textual import on, work
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.screen import Screen

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import printable
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.watch.gpus import GpuReading
from trainwatch_core.watch.views import Snapshot
from trainwatch_tui import themes, wording
from trainwatch_tui.follower import AlarmRaised, Follower, GpusRead, SnapshotTaken, SomethingFailed
from trainwatch_tui.help import HelpScreen, described
from trainwatch_tui.state import ViewState
from trainwatch_tui.tabs.panes import Panes, bindings_by_title
from trainwatch_tui.widgets.bars import TABS, KeyBar, TabBar
from trainwatch_tui.widgets.canvas import Canvas, StateChanged
from trainwatch_tui.widgets.layout import MainScreen
from trainwatch_tui.widgets.status import Banner, StatusBar

if TYPE_CHECKING:
    from trainwatch_tui.files.pane import FilesPane
    from trainwatch_tui.tabs.alerts import JumpRequested


class TrainwatchApp(App[None]):
    TITLE = "trainwatch-tui"
    AUTO_FOCUS = None
    BINDINGS = [
        *(Binding(str(key), f"show('{tab}')", f"{tab.title()} tab", show=False) for key, tab in enumerate(TABS, 1)),
        Binding("o", "open_checkpoint", "Open the last clean checkpoint in Files", show=False),
        Binding("d", "diff_checkpoint", "Diff that checkpoint against the next", show=False),
        Binding("e", "report", "Write an HTML report into the current folder", show=False),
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
        colour_system: str | None = "truecolor",
        gpus: tuple[GpuReading, ...] = (),
        clock: Callable[[], float] = time.time,
        state: ViewState | None = None,
    ) -> None:
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)  # or Textual draws black on black
        self.state = state or ViewState()
        self._follower = source if isinstance(source, Follower) else None
        if isinstance(source, Snapshot):
            self.state.take(source)
        self.tabs, self._keys = TabBar(tab), KeyBar()
        self._status, self._banner = StatusBar(label, clock), Banner()
        self._panes = Panes(root, gpus)
        self._themes = themes.for_terminal(colour_system, self.no_color)
        for theme in self._themes:
            self.register_theme(theme)
        self.theme = self._themes[os.environ.get("COLORFGBG", "").endswith((";15", ";7"))].name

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
        await self._bring_forward(self.tabs.active)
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
        self._status.redraw()
        if not self.is_headless and not os.isatty(0):  # the connection has dropped, and no signal said so
            signal.raise_signal(signal.SIGHUP)

    @on(StateChanged)
    def _state_changed(self) -> None:
        self.redraw()

    def redraw(self, restyled: bool = False) -> None:
        """Only the tab in front is drawn."""
        with self.batch_update():
            if self.state.groups:  # the charts show them, and they follow the runs
                self._panes.runs.table.rank()
            shown: list[Canvas] = [self._status, self._banner, self.tabs]
            if (pane := self._panes.of_the_run(self.tabs.active)) and pane.is_mounted:
                pane.update()
                shown += [widget for widget in pane.walk_children(Canvas, with_self=True) if widget.display]
            for widget in [*shown, self._keys] if restyled else shown:
                widget.redraw(restyled)

    @on(SnapshotTaken)
    async def _take(self, message: SnapshotTaken) -> None:
        self.state.take(message.snapshot)
        if self.tabs.active not in self.tabs.offered:
            await self.action_show("dashboard")
        self.redraw()

    @on(GpusRead)
    def _take_gpus(self, message: GpusRead) -> None:
        panel = self._panes.dashboard.gpus
        panel.history.append(message.readings)
        if panel.display:
            panel.redraw()
        elif len(panel.history) == 1:
            self.redraw()

    @on(AlarmRaised)
    def _ring(self, message: AlarmRaised) -> None:
        self.bell()
        alarm, front = message.alarm, self.state.live_run
        if front and front.name != alarm.run:  # the banner speaks for the front run
            title = f"{wording.verdict(alarm.alert.severity)} {printable(alarm.run)}"
            self.notify(f"{title}\n{printable(alarm.alert.message)}", severity="error", timeout=15, markup=False)

    @on(SomethingFailed)
    def _report_failure(self, message: SomethingFailed) -> None:
        self.notify(printable(message.cause), severity="error", timeout=30, markup=False)

    @on(TabBar.Chosen)
    async def _tab_chosen(self, message: TabBar.Chosen) -> None:
        await self.action_show(message.tab)

    async def action_show(self, tab: str) -> None:
        if tab in self.tabs.offered and tab != self.tabs.active:
            await self._bring_forward(tab)

    async def _bring_forward(self, tab: str) -> None:
        screen, pane = self.tabs.screen, self._panes.of_the_run(tab) or self._panes.files
        with self.batch_update():
            screen.set_focus(None)
            if not pane.is_mounted:
                await screen.mount(pane.add_class("pane"))
            for other in screen.query_children(".pane"):
                other.display = other is pane
            self.tabs.active = tab
            self.redraw()
            pane.take_focus()

    async def on_files_pane_follow_requested(self, message: "FilesPane.FollowRequested") -> None:
        if self._follower:
            self.state.wanted_path = message.path
            self.state.take(self.state.latest)
            self._follower.follow(message.path)
            await self.action_show("dashboard")

    async def on_run_chosen(self) -> None:
        await self.action_show("dashboard")

    async def on_jump_requested(self, message: "JumpRequested") -> None:
        self.state.frozen = None
        self.state.jump_to(message.alert)
        if (run := self.state.live_run) and (place := run.console_line(message.alert)):
            self._panes.console.lines.show_line(*place)
        is_printed = message.to_console or (message.alert.kind == "crash" and message.alert.line is not None)
        await self.action_show("console" if is_printed else "dashboard")

    def _rescued_alert(self) -> Alert | None:
        run = self.state.live_run
        candidates = (
            [self._panes.alerts.list.alert] if self.tabs.active == "alerts" else reversed(run.alerts if run else ())
        )
        alert = next((alert for alert in candidates if alert and alert.checkpoint), None)
        if alert is None:
            words = "No clean checkpoint is known here. They are looked for before a critical incident."
            self.notify(words if run and run.has_folder else "A pipe or a socket has no folder to find checkpoints in.")
        return alert

    async def action_open_checkpoint(self) -> None:
        if (alert := self._rescued_alert()) and alert.checkpoint:
            await self.action_show("files")
            self._panes.files.reveal(Path(alert.checkpoint))

    async def action_diff_checkpoint(self) -> None:
        if (alert := self._rescued_alert()) and alert.checkpoint and (run := self.state.live_run):
            paths = [checkpoint.path for checkpoint in run.checkpoints]
            clean = Path(alert.checkpoint)
            if clean not in paths[:-1]:
                self.notify(f"No checkpoint was saved after {printable(clean.name)}.", markup=False)
                return
            await self.action_show("files")
            self._panes.files.show_diff(clean, paths[paths.index(clean) + 1])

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

    def action_switch_theme(self) -> None:
        self.theme = self._themes[self.current_theme.dark].name

    def action_help(self) -> None:
        by_tab = bindings_by_title()
        sections = {"Charts": by_tab["Charts"], "Anywhere": self.BINDINGS} | by_tab
        here = self.tabs.active.title() if self.tabs.active.title() in sections else "Charts"
        self.push_screen(HelpScreen({title: list(sections[title]) for title in (here, "Anywhere", *sections)}))

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        """Whatever the keys can do here, each with its key."""
        for node in (screen.focused or screen).ancestors_with_self:
            kinds = [kind for kind in type(node).__mro__ if kind.__module__.startswith("trainwatch_tui")]
            for keys, words, binding in described(
                binding for kind in kinds for binding in vars(kind).get("BINDINGS", ())
            ):
                if not any(binding.action == f"show('{tab}')" for tab in TABS if tab not in self.tabs.offered):
                    yield SystemCommand(words, keys, partial(self.run_action, binding.action, node))
