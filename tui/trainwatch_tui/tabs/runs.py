"""The Runs tab: a leaderboard, which setting mattered, and the settings of one run or what differs between two."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.message import Message

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.compare.leaderboard import Entry, Leaderboard, Sweep
from trainwatch_core.compare.scores import Objective, metrics_of, objective_named
from trainwatch_core.compare.varied import differences, spelled
from trainwatch_core.watch.views import RunView
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.table import Table, TableColumn
from trainwatch_tui.drawing.text import literal, widest, wrap
from trainwatch_tui.leaderboard import effect_lines, leaderboard_table, sort_columns
from trainwatch_tui.state import COLOURS
from trainwatch_tui.widgets.canvas import Canvas, StateChanged, state_of
from trainwatch_tui.widgets.filter_box import FilterBox
from trainwatch_tui.widgets.layout import Horizontal, Vertical
from trainwatch_tui.widgets.page_view import PageView
from trainwatch_tui.widgets.pane import Pane

_LEAST_DETAIL_ROWS, _MOST_DETAIL_ROWS = 7, 15
_NO_SETTINGS = "No settings were found. They come from a config file beside the log, a tracker, or Recorder(config=…)."


class RunChosen(Message):
    """A run was brought to the front."""


class RunTable(PageView):
    BINDINGS = [
        Binding("enter", "open", "Show", tooltip="Bring this run to the front"),
        Binding("space", "overlay", "Overlay", tooltip="Draw this run on every chart, or stop"),
        Binding("s", "sort", "Sort", tooltip="Sort by the next column"),
        Binding("r", "reverse", "Reverse the order", show=False),
        Binding("m", "next_metric(1)", "Metric", tooltip="Rank by the next metric"),
        Binding("M", "next_metric(-1)", "Rank by the metric before", show=False),
        Binding("h", "turn", "Let the highest win, or the lowest", show=False),
        Binding("g", "group", "Group", tooltip="Group runs that differ only in their seed"),
        Binding("c", "compare", "Compare", tooltip="Compare the other runs' settings with this one's"),
    ]

    def __init__(self, box: FilterBox) -> None:
        super().__init__(classes="framed")
        self.board: Leaderboard = Sweep().leaderboard()
        self.compared_with: str | None = None
        self._box = box
        self._sweep = Sweep()
        self._objective: Objective | None = None
        self._is_grouped = False
        self._order, self._reversed = "best", False
        self._entries: list[Entry] = []
        self._complaint = ""
        self._ranked_for: object = None
        self._built_for: object = None

    @property
    def entry(self) -> Entry | None:
        return self._entries[min(self.selected, len(self._entries) - 1)] if self._entries else None

    def rank(self) -> None:
        """Does nothing unless the runs or the question have changed."""
        runs = self.state.latest.runs
        question = runs, self._objective, self._box.value, self._is_grouped, self._order, self._reversed
        if question == self._ranked_for:
            return
        self._ranked_for, self._complaint = question, ""
        self._sweep.take(runs)
        group_keys = self._sweep.keys_but_seeds if self._is_grouped else None
        try:
            self.board = self._sweep.leaderboard(self._objective, self._box.value, group_keys)
        except TrainwatchError as error:  # as while a term is being typed
            self.board, self._complaint = self._sweep.leaderboard(self._objective, "", group_keys), str(error)
        self._order = self._order if self._order in sort_columns(self.board) else "best"
        self._entries = self.board.sorted_by(self._order, self._reversed)
        self.state.groups = tuple(self.board.groups[:COLOURS])
        if self.selected:  # the top row stays the top row
            self.keep_selection([entry.name for entry in self._entries])
        self._row_keys = [entry.name for entry in self._entries]

    def build(self, layout: PageLayout) -> Page:
        self.rank()
        if self._built_for != (self._ranked_for, layout):  # its columns are measured over all the runs
            self._built_for = self._ranked_for, layout
            arrows = {self._order: "▴" if self._reversed else "▾"}
            self.page = leaderboard_table(self.board, self._entries, layout, self._mark, arrows)
        return self.page

    def _mark(self, entry: Entry) -> tuple[str, str]:
        state = self.state
        if self._is_grouped:
            return ("● ", f"curve{entry.place - 1}") if entry.place and entry.place <= COLOURS else ("○ ", "quiet")
        if entry.name in state.overlay:
            return "● ", state.ink_of(entry.run)
        return ("◉ ", state.ink_of(entry.run)) if entry.run is state.live_run else ("○ ", "quiet")

    def drawn(self, shown: range) -> None:
        title = [(self.board.count_words, "strong"), (f" by {self.board.ranking_words}", "quiet")]
        self.frame(title, [(self._complaint, "warning")] if self._complaint else self.position(shown))

    def _changed(self) -> None:
        self.post_message(StateChanged())

    def action_open(self) -> None:
        if self.entry:
            self.state.choose(self.entry.run.name)
            self.post_message(RunChosen())

    def action_overlay(self) -> None:
        if self.entry and not self.state.toggle_overlay(self.entry.run.name):
            self.notify(f"At most {COLOURS} runs can be overlaid.")
        self._changed()

    def action_sort(self) -> None:
        orders = list(sort_columns(self.board))
        self._order, self._reversed = orders[(orders.index(self._order) + 1) % len(orders)], False
        self._changed()

    def action_reverse(self) -> None:
        self._reversed = not self._reversed
        self._changed()

    def heading_clicked(self, x: int) -> None:
        clicked = self.page.column_at(self.unshifted(x)) if isinstance(self.page, Table) else None
        for key, title in sort_columns(self.board).items():
            if clicked and clicked.title.strip(" ▴▾") == title:
                self._order, self._reversed = key, key == self._order and not self._reversed
                self._changed()

    def action_next_metric(self, direction: int) -> None:
        runs, current = self.state.latest.runs, self._objective or self.board.objective
        if current and current.metric in (metrics := metrics_of(runs)):
            self._objective = objective_named(metrics[(metrics.index(current.metric) + direction) % len(metrics)], runs)
            self._changed()

    def action_turn(self) -> None:
        if current := self._objective or self.board.objective:
            self._objective = current.turned()
            self._changed()

    def action_group(self) -> None:
        self._is_grouped = not self._is_grouped
        self._changed()

    def action_compare(self) -> None:
        name = self.entry.run.name if self.entry else None
        self.compared_with = None if name == self.compared_with else name
        self._changed()


class Effects(Canvas):
    def __init__(self, table: RunTable) -> None:
        super().__init__(classes="framed")
        self._table = table

    def draw(self, width: int, height: int) -> list[Cells]:
        self.frame([("What mattered", "strong")])
        lines = effect_lines(self._table.board, width - 2)
        lines = lines if len(lines) <= height else [line for line in lines if line]
        return [[(" ", ""), *line] for line in lines]


class RunSettings(PageView):
    selectable = False

    def __init__(self, table: RunTable) -> None:
        super().__init__(classes="framed")
        self._table = table
        self._title: Cells = []

    def build(self, layout: PageLayout) -> Page:
        entry = self._table.entry
        if entry is None:
            return Page()
        other = next((run for run in self.state.latest.runs if run.name == self._table.compared_with), None)
        if other and other is not entry.run:
            self._title = [("What differs", "strong")]
            return _differences(other, entry.run, layout)
        self._title = [("Settings", "strong"), (f" of {entry.run.name}", "quiet")]
        if other:
            self._title.append((": now select another run", "accent"))
        return self._settings(entry.run, layout)

    def _settings(self, run: RunView, layout: PageLayout) -> Page:
        notes = [line for note in run.settings_notes for line in wrap(literal(note, "warning"), layout.width)]
        if not run.config:
            return Page(notes or wrap(literal(_NO_SETTINGS, "quiet"), layout.width))
        varied = [setting.key for setting in self._table.board.varied if setting.key in run.config]
        in_use = [key for key, value in run.config.items() if value not in (None, False, "", [])]
        keys = list(dict.fromkeys([*varied, *in_use, *run.config]))
        width = min(widest(keys), layout.width // 2)

        def value(key: str) -> Cells:
            return literal(spelled(run.config[key]), "accent" if key in varied else "")

        values = TableColumn("", layout.width - width - 2, value, right=False, need=9)
        table = Table(keys, TableColumn[str]("", width, str), [values], PageLayout(layout.width, clips=False))
        table.header = notes[0] if notes else None
        return table

    def drawn(self, shown: range) -> None:
        self.frame(self._title, self.position(shown))


def _differences(first: RunView, second: RunView, layout: PageLayout) -> Page:
    rows = differences(first.config, second.config)
    if not rows:
        return Page([literal(f"{first.name} and {second.name} have the same settings.", "quiet")])
    name = TableColumn[tuple[str, str, str]](
        "", min(widest(row[0] for row in rows), layout.width // 3), lambda row: row[0]
    )
    width = max(1, (layout.width - name.width) // 2 - 2)
    sides = [
        TableColumn[tuple[str, str, str]](first.name, width, lambda row: row[1], right=False),
        TableColumn[tuple[str, str, str]](second.name, width, lambda row: literal(row[2], "accent"), right=False),
    ]
    return Table(rows, name, sides, PageLayout(layout.width, clips=False))


class Runs(Vertical, Pane):
    DEFAULT_CSS = "Runs { RunTable { height: 1fr; } Effects { width: 3fr; } RunSettings { width: 2fr; } }"
    BINDINGS = [Binding("slash", "filter", "Filter", tooltip="Filter by name, or by terms such as lr>1e-3")]
    HELP_SECTIONS = {"Runs": [*RunTable.BINDINGS, *BINDINGS]}

    def __init__(self) -> None:
        super().__init__()
        self._box = FilterBox("filter by name, or by terms such as lr>1e-3")
        self.table = RunTable(self._box)
        self._effects = Effects(self.table)
        self._details = Horizontal(self._effects, RunSettings(self.table))

    def compose(self) -> ComposeResult:
        yield from (self._box, self.table, self._details)

    def take_focus(self) -> None:
        self.table.focus()

    def on_resize(self) -> None:
        self.update()

    def update(self) -> None:
        self.table.rank()
        runs, height = len(state_of(self).latest.runs), self.size.height
        self._effects.display = runs > 1
        self._details.display = height >= 2 * _LEAST_DETAIL_ROWS
        self._details.styles.height = max(height - runs - 3, min(_MOST_DETAIL_ROWS, height * 2 // 5))

    def keep_up(self) -> None:
        if state_of(self).groups:  # the charts show them, and they follow the runs
            self.table.rank()

    def action_filter(self) -> None:
        self._box.begin()
