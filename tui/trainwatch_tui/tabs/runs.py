"""The Runs tab, a project's home: what needs attention, what is running, the leaderboards, and settings."""

from textual.app import ComposeResult
from textual.binding import Binding

from trainwatch_core.charts.raster import Cells
from trainwatch_core.compare.leaderboard import Entry, Leaderboard
from trainwatch_core.compare.varied import differences, spelled
from trainwatch_core.watch.views import RunView
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.table import Table, TableColumn
from trainwatch_tui.drawing.text import literal, widest, wrap
from trainwatch_tui.leaderboard import effect_lines
from trainwatch_tui.widgets.canvas import Canvas, StateChanged
from trainwatch_tui.widgets.filter_box import FilterBox
from trainwatch_tui.widgets.layout import Horizontal, Vertical
from trainwatch_tui.widgets.page_view import PageView
from trainwatch_tui.widgets.pane import Pane
from trainwatch_tui.widgets.run_lists import RanOffList, RunList, RunTable, TriageList

_FRAME = 2
_LEAST_DETAIL_ROWS, _MOST_DETAIL_ROWS = 7, 15
_ROWS_BESIDE_SETTINGS = 4  # all that the upper list keeps on a small screen
_ROOM_TO_SHARE = 18  # with fewer rows, the leaderboards keep all that they need
_NO_SETTINGS = "No settings were found. They come from a config file beside the log, a tracker, or Recorder(config=…)."


class Effects(Canvas):
    board: Leaderboard | None = None

    def draw(self, width: int, height: int) -> list[Cells]:
        self.frame([("What mattered", "strong")])
        lines = effect_lines(self.board, width - 2) if self.board else []
        lines = lines if len(lines) <= height else [line for line in lines if line]
        return [[(" ", ""), *line] for line in lines]


class RunSettings(PageView):
    selectable = False
    entry: Entry | None = None
    other: Entry | None = None  # that it is compared with
    varied: list[str] = []

    def __init__(self, search: FilterBox) -> None:
        super().__init__(classes="framed")
        self._search = search
        self._title: Cells = []

    def build(self, layout: PageLayout) -> Page:
        entry, other = self.entry, self.other
        if entry is None:
            return Page()
        if other and other.run is not entry.run:
            self._title = [("What differs", "strong")]
            return self._differences(other, entry, layout)
        self._title = [("Settings", "strong"), (f" of {entry.run.name}", "quiet")]
        if other:
            self._title.append((": now select another run", "accent"))
        return self._settings(entry, layout)

    def _settings(self, entry: Entry, layout: PageLayout) -> Page:
        config = entry.config
        notes = [line for note in entry.run.settings_notes for line in wrap(literal(note, "warning"), layout.width)]
        if not config:
            return Page(notes or wrap(literal(_NO_SETTINGS, "quiet"), layout.width))
        varied = [key for key in self.varied if key in config]
        in_use = [key for key, value in config.items() if value not in (None, False, "", [])]
        keys = list(dict.fromkeys([*varied, *in_use, *config]))
        if self._search.value:
            keys = [key for key in keys if self._search.accepts(f"{key} {spelled(config[key])}")]
        if not keys:
            return Page([literal("No setting matches", "quiet")])
        width = min(widest(keys), layout.width // 2)

        def value(key: str) -> Cells:
            return literal(spelled(config[key]), "accent" if key in varied else "")

        values = TableColumn("", layout.width - width - 2, value, right=False, need=9)
        table = Table(keys, TableColumn[str]("", width, str), [values], PageLayout(layout.width, clips=False))
        table.header = notes[0] if notes else None
        return table

    def _differences(self, first: Entry, second: Entry, layout: PageLayout) -> Page:
        rows = differences(first.config, second.config)
        if not rows:
            return Page([literal(f"{first.run.name} and {second.run.name} have the same settings.", "quiet")])
        rows = [row for row in rows if self._search.accepts(" ".join(row))]
        name = TableColumn[tuple[str, str, str]](
            "", min(widest(row[0] for row in rows), layout.width // 3), lambda row: row[0]
        )
        width = max(1, (layout.width - name.width) // 2 - 2)
        sides = [
            TableColumn[tuple[str, str, str]](first.run.name, width, lambda row: row[1], right=False),
            TableColumn[tuple[str, str, str]](
                second.run.name, width, lambda row: literal(row[2], "accent"), right=False
            ),
        ]
        return Table(rows, name, sides, PageLayout(layout.width, clips=False))

    def drawn(self, shown: range) -> None:
        self.frame(self._title, self.position(shown))


class Runs(Vertical, Pane):
    DEFAULT_CSS = "Runs { RunTable { height: 1fr; } Effects { width: 3fr; } RunSettings { width: 2fr; } }"
    BINDINGS = [
        Binding("slash", "filter", "Filter", tooltip="Filter by name, or by terms such as lr>1e-3"),
        Binding("s", "rank('sort')", "Sort", tooltip="Sort by the next column"),
        Binding("r", "rank('reverse')", "Reverse the order", show=False),
        Binding("m", "rank('next_metric(1)')", "Metric", tooltip="Rank runs of this kind by the next metric"),
        Binding("M", "rank('next_metric(-1)')", "Rank by the metric before", show=False),
        Binding("h", "rank('turn')", "Let the highest win, or the lowest", show=False),
        Binding("g", "rank('group')", "Group", tooltip="Group runs that differ only in their seed"),
        Binding("f", "find_setting", "Settings", tooltip="Search the settings, by name or value"),
        Binding("c", "compare", "Compare", tooltip="Compare the other runs' settings with this one's"),
    ]
    HELP_SECTIONS = {"Runs": [*RunList.BINDINGS, *BINDINGS]}

    def __init__(self) -> None:
        super().__init__()
        self._box = FilterBox("filter by name, or by terms such as lr>1e-3")
        self._search = FilterBox("search the settings")
        self._triage, self.table = TriageList(), RunTable(self._box)
        self._effects, self._settings = Effects(classes="framed"), RunSettings(self._search)
        self._details = Horizontal(self._effects, self._settings)
        self._is_in_triage = True  # the list that had the focus last
        self._is_loading = True
        self._compared_with: str | None = None

    def compose(self) -> ComposeResult:
        yield from (self._box, self._triage, self.table, self._search, self._details)

    def take_focus(self) -> None:
        (self._triage if self._is_in_triage and self._triage.display else self.table).focus()

    def on_resize(self) -> None:
        self.post_message(StateChanged())

    def on_ran_off_list(self, message: RanOffList) -> None:
        self._is_in_triage = message.direction < 0
        self.take_focus()

    @property
    def _run(self) -> RunView | None:
        return (self._triage.run if self._is_in_triage else None) or self.table.run

    def update(self) -> None:
        width, height = self.size if self.size.width else self.screen.size
        self.table.fill(width - _FRAME)
        boards = self.table.standings.boards
        entries = {entry.name: (board, entry) for board in boards for entry in board.entries}
        has_several = len(self.state.latest.runs) > 1
        self._triage.fill(width - _FRAME, frozenset(entries if has_several else ()))
        self._place_focus()
        most_rows = _ROWS_BESIDE_SETTINGS if self._wants_settings and height < 2 * _MOST_DETAIL_ROWS else height // 2
        triage_rows = min(len(self._triage.sections) + _FRAME, most_rows) if self._triage.display else 0
        self._triage.styles.height = triage_rows

        board, entry = entries.get(self._run.name if self._run else "", (boards[0], None))
        self._effects.board, self._effects.display = board, bool(board.effects)
        self._settings.entry, self._settings.varied = entry, [setting.key for setting in board.varied]
        self._settings.other = self.table.entry_named(self._compared_with) if self._compared_with else None
        self._arrange_details(height - triage_rows, entry)

    def _place_focus(self) -> None:
        """The upper list has it from the start, though it appears only as the runs are read."""
        was_shown, self._triage.display = self._triage.display, bool(self._triage.sections.rows)
        if self._triage.display and not was_shown and self._is_loading and self.screen.focused is self.table:
            self.screen.set_focus(self._triage)
        elif not self._triage.display and self.screen.focused is self._triage:
            self.screen.set_focus(self.table)
        if self.screen.focused in (self._triage, self.table):
            self._is_in_triage = self.screen.focused is self._triage
        self._is_loading = self.state.latest.loaded is not None

    @property
    def _wants_settings(self) -> bool:
        return bool(self._search.display or self._compared_with)

    def _arrange_details(self, room: int, entry: Entry | None) -> None:
        is_asked_for = self._wants_settings
        self._settings.display = is_asked_for or bool(entry and (entry.config or entry.run.settings_notes))
        spare = room - len(self.table.sections) - bool(self.table.sections.header) - _FRAME
        has_room = spare >= _LEAST_DETAIL_ROWS or room >= _ROOM_TO_SHARE
        self._details.display = is_asked_for or (has_room and (self._settings.display or self._effects.display))
        share = min(_MOST_DETAIL_ROWS, room * 2 // 5)
        self._details.styles.height = max(spare, share)

    def keep_up(self) -> None:
        if self.state.groups:  # the charts show them, and they follow the runs
            self.table.rank()

    async def action_rank(self, action: str) -> None:
        """The leaderboards' keys work from the upper list too."""
        await self.app.run_action(action, self.table)

    def action_filter(self) -> None:
        self._box.begin()

    def action_find_setting(self) -> None:
        self._search.begin()
        self.post_message(StateChanged())

    def action_compare(self) -> None:
        name = self._run.name if self._run else None
        self._compared_with = None if name == self._compared_with else name
        self.post_message(StateChanged())
