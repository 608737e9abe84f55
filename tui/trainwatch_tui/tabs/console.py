"""The Console tab: the text of a printed log, with what was read from it."""

import re

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input
from textual.worker import get_current_worker

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import printable
from trainwatch_core.formats.transcript import Transcript
from trainwatch_core.watch.views import ConsoleView
from trainwatch_tui import wording
from trainwatch_tui.drawing.text import cropped, literal, spans_inked
from trainwatch_tui.widgets.filter_box import FilterBox
from trainwatch_tui.widgets.layout import Vertical
from trainwatch_tui.widgets.pane import Pane
from trainwatch_tui.widgets.row_list import RowList

_INK_OF = {"step": "strong secondary", "metric": "strong primary"}
_LEGEND = [("read as ", "quiet"), ("step", _INK_OF["step"]), (" and ", "quiet"), ("metric", _INK_OF["metric"])]
_LINES_ABOVE = 5


class ConsoleLines(RowList):
    """Stays at the newest line until it is scrolled away from it."""

    BINDINGS = [
        Binding("left", "shift(-20)", "Scroll", key_display="←→", tooltip="Scroll long lines left"),
        Binding("right", "shift(20)", "Scroll long lines right", show=False),
        Binding("end", "move(1_000_000_000)", "Follow", tooltip="Go to the newest line, and stay there"),
        Binding("f", "next_file", "Next file", tooltip="Show the run's next console file"),
    ]

    wanted = ""  # what is being searched for
    follows = True
    _shift = 0
    _number: int | None = None  # of the console; None is the newest

    @property
    def console(self) -> ConsoleView | None:
        consoles = self.state.live_run.consoles if self.state.live_run else ()
        return next((own for own in consoles if own.number == self._number), consoles[-1] if consoles else None)

    def draw(self, width: int, height: int) -> list[Cells]:
        run, console = self.state.live_run, self.console
        if run is None or console is None:
            return []
        count = console.transcript.line_count
        self.selected = count - 1 if self.follows else self.selected
        shown = self.window(count, height)
        among = f"  {run.consoles.index(console) + 1} of {len(run.consoles)} files" if len(run.consoles) > 1 else ""
        self.frame([(console.name, "strong"), (among, "quiet")], [*_LEGEND, (" ", ""), *self.position(shown)])
        placed = ((run.console_line(alert), alert.severity) for alert in run.alerts if alert.severity != "info")
        severities = {place[1]: severity for place, severity in placed if place and place[0] is console}
        digits, rows = len(str(count)), []
        for number in shown:
            severity = severities.get(number)
            symbol = (f"{wording.SYMBOLS[severity]} ", severity) if severity else ("  ", "")
            text = self._marked(console.transcript, number, severity or "")
            cells = [
                (f"{number + 1:>{digits}}", "quiet"),
                symbol,
                *cropped(text, self._shift, self._shift + width - digits - 2),
            ]
            rows.append(cells if self.follows else self.highlighted(number, cells, width))
        return rows

    def _marked(self, transcript: Transcript, number: int, ink: str) -> Cells:
        text = transcript.line(number)
        spans = [] if ink else [(mark.start, mark.end, _INK_OF[mark.part]) for mark in transcript.marks_in(text)]
        if self.wanted:
            spans += [
                (*found.span(), "warning-badge") for found in re.finditer(re.escape(self.wanted), text, re.IGNORECASE)
            ]
        return spans_inked(text, spans, ink) if spans else literal(text, ink)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "next_file" or bool(self.state.live_run and len(self.state.live_run.consoles) > 1)

    def moved(self) -> None:
        self.follows = self.selected >= self.row_count - 1
        self.redraw()

    def action_shift(self, characters: int) -> None:
        self._shift = max(0, self._shift + characters)
        self.redraw()

    def action_next_file(self) -> None:
        if (run := self.state.live_run) and self.console:
            self._number = run.consoles[(run.consoles.index(self.console) + 1) % len(run.consoles)].number
            self.follows = True
            self.redraw()

    def show_line(self, console: ConsoleView, number: int) -> None:
        self._number, self.follows, self.selected, self.top = console.number, False, number, number - _LINES_ABOVE
        self.redraw()


class Console(Vertical, Pane):
    DEFAULT_CSS = "Console { ConsoleLines { height: 1fr; } }"
    BINDINGS = [
        Binding("slash", "search", "Search", tooltip="Search the console"),
        Binding("n", "find(False)", "Next", key_display="n N", tooltip="Go to the next match"),
        Binding("N", "find(True)", "Go to the match before", show=False),
    ]
    HELP_SECTIONS = {"Console": [*BINDINGS, *ConsoleLines.BINDINGS]}

    def __init__(self) -> None:
        super().__init__()
        self._box, self.lines = FilterBox("search"), ConsoleLines(classes="framed")

    def compose(self) -> ComposeResult:
        yield from (self._box, self.lines)

    def take_focus(self) -> None:
        self.lines.focus()

    def update(self) -> None:
        self.lines.wanted = self._box.value
        self.lines.refresh_bindings()

    def action_search(self) -> None:
        self._box.begin()

    @on(Input.Submitted)
    def _find_first(self) -> None:
        self.action_find(backward=self.lines.follows, skip=0)

    def action_find(self, backward: bool, skip: int = 1) -> None:
        if self._box.value and self.lines.console:
            self._find(
                self.lines.console, self._box.value, self.lines.selected + (-skip if backward else skip), backward
            )

    @work(thread=True, exclusive=True, group="console search")
    def _find(self, console: ConsoleView, wanted: str, start: int, backward: bool) -> None:
        worker, transcript = get_current_worker(), console.transcript
        for begin in (start, transcript.line_count if backward else 0):  # it wraps around
            found = transcript.find(wanted, begin, backward, lambda: not worker.is_cancelled)
            if worker.is_cancelled:
                return
            if found is not None:
                self.app.call_from_thread(self.lines.show_line, console, found)
                return
        self.notify(f"No line has {printable(wanted)}.", markup=False)
