"""The two lists of the Runs tab: what needs attention or is running, and the leaderboards."""

from dataclasses import dataclass
from functools import partial
from typing import Generic

from textual.binding import Binding
from textual.message import Message

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import plural
from trainwatch_core.compare.leaderboard import Entry, Leaderboard
from trainwatch_core.compare.scores import Objective, metrics_of, objective_named
from trainwatch_core.compare.sweep import Sweep
from trainwatch_core.compare.triage import Triage
from trainwatch_core.watch.views import RunView
from trainwatch_tui.drawing.page import Page, PageLayout, Row, SectionedPage
from trainwatch_tui.drawing.table import Table
from trainwatch_tui.drawing.text import joined, literal
from trainwatch_tui.leaderboard import family_heading, leaderboard_table, sort_columns
from trainwatch_tui.state import COLOURS
from trainwatch_tui.triage import TriagePage
from trainwatch_tui.widgets.filter_box import FilterBox
from trainwatch_tui.widgets.page_view import PageView


@dataclass
class RunChosen(Message):
    """A run was brought to the front."""

    tab: str


@dataclass
class RanOffList(Message):
    """The selection was moved past an end of its list."""

    direction: int


class RunList(PageView, Generic[Row]):
    BINDINGS = [
        Binding("enter", "open", "Show", tooltip="Bring this run to the front"),
        Binding("space", "overlay", "Overlay", tooltip="Draw this run on every chart, or stop"),
    ]

    def __init__(self) -> None:
        super().__init__(classes="framed")
        self.sections: SectionedPage[Row] = SectionedPage()

    @property
    def row(self) -> Row | None:
        self.row_count = len(self.sections)
        return self.sections.rows[self.selectable_from(self.selected)] if self.row_count else None

    @property
    def run(self) -> RunView | None:
        raise NotImplementedError

    def build(self, layout: PageLayout) -> Page:
        return self.sections

    def can_select(self, row: int) -> bool:
        return row < len(self.sections) and self.sections.rows[row] is not None

    def replace_sections(self, sections: SectionedPage[Row], keys: list[str | None]) -> None:
        if any(self._row_keys[: self.selected]):  # the top row stays the top row
            self.keep_selection(keys)
        else:
            self.selected = 0
        self.sections, self._row_keys = sections, keys

    def highlighted(self, index: int, cells: Cells, width: int) -> Cells:
        return super().highlighted(index, cells, width) if self.has_focus and self.can_select(index) else cells

    def watch_has_focus(self, has_focus: bool) -> None:
        super().watch_has_focus(has_focus)
        self.moved()

    def action_move(self, rows: int) -> None:
        before = self.selected
        super().action_move(rows)
        if abs(rows) == 1 and self.selected == before:
            self.post_message(RanOffList(rows))

    def action_open(self) -> None:
        if run := self.run:
            self.state.choose(run.name)
            self.post_message(RunChosen("alerts" if run.banner_alert and not run.metrics else "dashboard"))

    def action_overlay(self) -> None:
        if self.run and not self.state.toggle_overlay(self.run.name):
            self.notify(f"At most {COLOURS} runs can be overlaid.")
        self.moved()


class TriageList(RunList[RunView]):
    _triage = Triage([], [], [])
    _built_for: object = None

    @property
    def run(self) -> RunView | None:
        return self.row

    def fill(self, width: int, shown_names: frozenset[str]) -> None:
        whole = self.state.triage
        if self._built_for == (whole, width, shown_names, self.state.now):
            return
        self._built_for = whole, width, shown_names, self.state.now
        in_need, running = ([run for run in runs if run.name in shown_names] for runs in (whole.in_need, whole.running))
        self._triage = Triage(in_need, running, [])
        page = TriagePage(self._triage.runs, self.state.now, PageLayout(width))
        self.replace_sections(page, [run.name if run else None for run in page.rows])

    def drawn(self, shown: range) -> None:
        parts = {"Needs attention": self._triage.in_need, "Running": self._triage.running}
        title = " · ".join(label for label, runs in parts.items() if runs)
        self.frame([(title, "strong")], [("more ↓", "quiet")] if shown.stop < self.row_count else [])


class RunTable(RunList[tuple[Leaderboard, Entry]]):
    def __init__(self, box: FilterBox) -> None:
        super().__init__()
        self._box = box
        self._sweep = Sweep()
        self.standings = self._sweep.standings()
        self._choices: dict[str, Objective] = {}
        self._is_grouped = False
        self._order, self._reversed = "best", False
        self._tables: list[Table[Entry]] = []
        self._complaint = ""
        self._ranked_for: object = None
        self._built_for: object = None

    @property
    def run(self) -> RunView | None:
        return self.row[1].run if self.row else None

    @property
    def board(self) -> Leaderboard:
        """That of the selected run."""
        return self.row[0] if self.row else self.standings.leading

    def entry_named(self, name: str) -> Entry | None:
        """Even if the filter hides it."""
        return next((entry for entry in self._sweep.standings(self._choices).rows if entry.name == name), None)

    def rank(self) -> None:
        """Does nothing unless the runs or the question have changed."""
        question = self.state.latest.runs, dict(self._choices), self._box.value, self._is_grouped
        if question == self._ranked_for:
            return
        self._ranked_for, self._complaint = question, ""
        self._sweep.take(self.state.latest.runs)
        try:
            standings = self._sweep.standings(self._choices, self._box.value)
        except TrainwatchError as error:  # as while a term is being typed
            standings, self._complaint = self._sweep.standings(self._choices), str(error)
        self.standings = standings.grouped() if self._is_grouped else standings
        self.state.groups = tuple(self.standings.leading.groups[:COLOURS])

    def fill(self, width: int) -> None:
        self.rank()
        question = self._ranked_for, self._order, self._reversed, width, self.state.now
        if question == self._built_for:  # the columns are measured over all the runs
            return
        self._built_for = question
        boards = self.standings.boards
        page: SectionedPage[tuple[Leaderboard, Entry]] = SectionedPage()
        self._tables = [self._table(board, width) for board in boards]
        for board, table in zip(boards, self._tables, strict=True):
            if len(boards) == 1:
                page.header = table.header
            else:
                page.add_lines([*([[]] if page.rows else []), *family_heading(board, width), table.header or []])
            for index, entry in enumerate(table.rows):
                page.add_row((board, entry), partial(table.line, index))
        self.replace_sections(page, [row and row[1].name for row in page.rows])

    def _table(self, board: Leaderboard, width: int) -> Table[Entry]:
        order = self._order if self._order in sort_columns(board) else "best"
        entries, arrows = board.sorted_by(order, self._reversed), {order: "▴" if self._reversed else "▾"}
        return leaderboard_table(
            board, entries, PageLayout(width), self.state.now, self._mark, arrows, self.standings.rows
        )

    def _mark(self, entry: Entry) -> tuple[str, str]:
        state = self.state
        if self._is_grouped:
            return ("● ", f"curve{state.groups.index(entry)}") if entry in state.groups else ("○ ", "quiet")
        if entry.name in state.overlay:
            return "● ", state.ink_of(entry.run)
        return ("◉ ", state.ink_of(entry.run)) if entry.run is state.live_run else ("○ ", "quiet")

    def drawn(self, shown: range) -> None:
        boards = self.standings.boards
        if len(boards) == 1:
            title, position = joined(literal("   "), family_heading(boards[0], self.size.width)), self.position(shown)
        else:
            runs = plural(sum(len(board.entries) for board in boards), "run")
            title = [(runs, "strong"), (", ranked among their like", "quiet")]
            position = [("more ↓", "quiet")] if shown.stop < self.row_count else []
        self.frame(title, [(self._complaint, "warning")] if self._complaint else position)

    def action_sort(self) -> None:
        orders = list(sort_columns(self.board))
        place = orders.index(self._order) if self._order in orders else 0
        self._order, self._reversed = orders[(place + 1) % len(orders)], False
        self.moved()

    def action_reverse(self) -> None:
        self._reversed = not self._reversed
        self.moved()

    def heading_clicked(self, x: int, row: int = -1) -> None:
        below = self.sections.rows[row + 1] if row + 1 < len(self.sections) else None
        if below is None:
            return
        board = below[0]
        clicked = self._tables[self.standings.boards.index(board)].column_at(x)
        for key, title in sort_columns(board).items():
            if clicked and clicked.title.strip(" ▴▾") == title:
                self._order, self._reversed = key, key == self._order and not self._reversed
                self.moved()

    def action_next_metric(self, direction: int) -> None:
        kind = self.board.kind
        runs = [run for run in self.state.latest.runs if run.run_kind == kind]
        current = self._choices.get(kind) or self.board.objective
        if metrics := metrics_of(runs):
            place = metrics.index(current.metric) + direction if current and current.metric in metrics else 0
            self._choices[kind] = objective_named(metrics[place % len(metrics)], runs)
            self.moved()

    def action_turn(self) -> None:
        if current := self._choices.get(self.board.kind) or self.board.objective:
            self._choices[self.board.kind] = current.turned()
            self.moved()

    def action_group(self) -> None:
        self._is_grouped = not self._is_grouped
        self.moved()
