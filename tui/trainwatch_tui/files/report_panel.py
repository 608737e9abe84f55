"""The right-hand side of the Files tab. On a tall screen the overview stays above the other pages."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from textual import events, on
from textual.app import ComposeResult
from textual.message import Message
from textual.widgets import Input

from trainwatch_core.charts.raster import Cells
from trainwatch_core.inspection.diff import Diff
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.tables.rows import Row
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.styles import inks_of
from trainwatch_tui.drawing.text import joined, literal, progress_bar, tail
from trainwatch_tui.files.folding_view import FoldingView
from trainwatch_tui.files.loading import RowChoice, Shown
from trainwatch_tui.files.pages import PageBuilder, ProblemPage, pages_of
from trainwatch_tui.files.row_pages import RowsPage, row_page
from trainwatch_tui.files.tensor_pages import first_unfolded
from trainwatch_tui.widgets.layout import Vertical

if TYPE_CHECKING:
    from trainwatch_core.inspection.training_text.row_detail import RowDetail

_TALL_FROM = 34
_ROWS_AHEAD = 5
_CHROME = 5  # borders, padding and the scrollbar


class ReportPanel(Vertical):
    DEFAULT_CSS = """
    ReportPanel {
        #overview, #page-box {
            border: round $frame;
            border-title-color: $foreground;
            border-subtitle-color: $quiet;
            padding: 0 0 0 1;
        }
        #overview:focus, #page-box:focus-within { border: round $primary; }
        #overview, #detail, Input { display: none; }
        #page { height: 1fr; }
        #detail { border-top: solid $frame; margin-right: 1; }
        Input, Input:focus { background: $panel; margin-right: 1; }
    }
    """

    class RowsWanted(Message):
        """The preview of a table is about to run out."""

    @dataclass
    class RowsChosen(Message):
        choice: RowChoice

    @dataclass
    class RowOpened(Message):
        """It is drawn once `show_row_detail` has its faults and tokens."""

        row: Row

    class PageChanged(Message):
        """What the keys do may have changed with it."""

    def __init__(self) -> None:
        super().__init__()
        self.shown: Shown | None = None
        self.page = ""
        self._pages: dict[str, PageBuilder] = {}
        self._unfolded: set[str] = set()
        self._open_row: int | None = None  # its place among the listed rows
        self._row_detail: RowDetail | None = None
        self._asks_for_number = False
        self._overview, self.view, self._detail = (FoldingView(id=name) for name in ("overview", "page", "detail"))
        self._detail.can_focus = self._detail.has_scrollbar = False
        self._box = Vertical(id="page-box")
        self._search = Input(placeholder="Search names", compact=True, select_on_focus=False)
        self._search.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield self._overview
        with self._box:
            yield self.view
            yield self._detail
            yield self._search

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._draw())

    def on_resize(self) -> None:
        self._draw()

    def show(self, shown: Shown, is_new: bool) -> None:
        """A new report keeps the page that was open, if it has one of that name."""
        has_other_rows = self.shown is None or self.shown.choice != shown.choice
        self.shown = shown
        if is_new or has_other_rows:
            self._open_row = None
        if is_new:
            self._unfolded = first_unfolded(shown.content.tree) if isinstance(shown.content, ModelReport) else set()
            self.end_search()
        self._draw(keep_place=not is_new and not has_other_rows)

    def turn(self, pages: int) -> None:
        titles = list(self._pages)
        if titles:
            self._turn_to(titles[(titles.index(self._current) + pages) % len(titles)])

    def enter(self) -> None:
        """Takes the focus. In a table, there is nothing to do on the summary, so its rows come up."""
        if self._current == "Summary":
            self._turn_to("Rows")
        self.view.focus()

    def _turn_to(self, page: str) -> None:
        self.page, self._open_row = page, None
        self._draw(keep_place=False)
        self.post_message(self.PageChanged())

    @property
    def hint(self) -> str:
        """What the keys do on this page, where that is not plain."""
        if self._open_row is not None:
            return "n next row · N previous · esc back"
        if self._current == "Rows" and self.shown:
            chosen = self.shown.choice.in_words
            return f"{chosen} · enter opens · esc lists all" if chosen else "enter opens a row · / searches · : goes to"
        return "enter lists its rows" if isinstance(self.view.page, ProblemPage) and self.view.selectable else ""

    @on(FoldingView.Chosen)
    def open_line(self) -> None:
        page, selected = self.view.page, self.view.selected
        if isinstance(page, RowsPage):
            self._show_row(selected)
        elif isinstance(page, ProblemPage) and (problem := page.rows[selected]).rows:
            first = f"first {len(problem.rows)} of " if (problem.count or 0) > len(problem.rows) else ""
            self._choose(RowChoice(numbers=problem.rows, in_words=first + problem.message.removeprefix("has ")))
        else:
            self.view.action_fold()

    def _choose(self, choice: RowChoice) -> None:
        self._turn_to("Rows")
        self.post_message(self.RowsChosen(choice))

    def _show_row(self, place: int) -> None:
        if self.shown is None:
            return
        if self._open_row is None:
            self._row_detail = None
        self._open_row = place
        self.post_message(self.RowOpened(self.shown.rows[place]))
        self.post_message(self.PageChanged())
        if place + _ROWS_AHEAD >= len(self.shown.rows):
            self.post_message(self.RowsWanted())

    def show_row_detail(self, detail: "RowDetail") -> None:
        if self.shown and self._open_row is not None and self.shown.rows[self._open_row] is detail.row:
            self._row_detail = detail
            self._draw(keep_place=False)

    def step_row(self, rows: int) -> None:
        if self.shown and self._open_row is not None and 0 <= self._open_row + rows < len(self.shown.rows):
            self._show_row(self._open_row + rows)

    def close_row(self) -> bool:
        """Says whether one was open."""
        place = self._open_row
        if place is not None:
            self._turn_to("Rows")
            self.view.move_to(place)
        return place is not None

    def start_search(self, asks_for_number: bool = False) -> None:
        is_table = bool(self.shown and isinstance(self.shown.content, TableReport))
        if is_table and (asks_for_number or self._current in ("Summary", "Rows", "Problems")):
            self._turn_to("Rows")
        elif asks_for_number:
            return
        elif self._current == "Overview":
            self.turn(1)
        self._asks_for_number = asks_for_number
        in_rows = "Row number, then enter" if asks_for_number else "Words to find in the cells, then enter"
        self._search.placeholder = in_rows if self._current == "Rows" else "Search names"
        self._search.restrict = r"[0-9,]{0,18}" if asks_for_number else None
        self._search.display = True
        self.screen.set_focus(self._search)  # at once, or the first letters typed would be taken as keys

    def end_search(self) -> bool:
        """Says whether there was one."""
        was_searching = self._search.display
        if self._search.has_focus:
            self.view.focus()
        self._search.display, self._search.value = False, ""
        return was_searching

    def set_status(self, text: str, share: float | None = None) -> None:
        status = literal(text)
        if share is not None:
            status += [(" ", ""), *progress_bar(share, 12), (f" {share:.0%} · esc cancels", "")]
        self._box.border_subtitle = inks_of(self.app).text(status) if text else None

    @property
    def _current(self) -> str:
        return self.page if self.page in self._pages else next(iter(self._pages), "")

    @property
    def _room(self) -> PageLayout:
        query = "" if self._current == "Rows" else self._search.value
        return PageLayout(max(8, self.size.width - _CHROME), query, has_few_colours=inks_of(self.app).has_few_colours)

    def _draw(self, keep_place: bool = True) -> None:
        if self.shown is None:
            return
        layout, content = self._room, self.shown.content
        self._pages = pages_of(self.shown, self._unfolded, is_tall=self.size.height >= _TALL_FROM)
        name = f"{content.before.name} → {content.after.name}" if isinstance(content, Diff) else self.shown.path.name
        title = literal(tail(name, layout.width), "strong")
        is_split = self.size.height >= _TALL_FROM and len(self._pages) > 1
        self._overview.display = is_split
        if is_split:
            overview = self._pages.pop(next(iter(self._pages)))(layout)
            self._overview.styles.height = min(len(overview) + 2, self.size.height // 2)
            self._overview.can_focus = len(overview) + 2 > self.size.height // 2
            self._overview.border_title = inks_of(self.app).text(title)
            self._overview.show(overview, keep_place)
        if self._open_row is not None and self._row_detail and isinstance(content, TableReport):
            page = row_page(content, self._row_detail, layout)
        else:
            page = self._pages[self._current](layout)
        if layout.query and not len(page):
            page = Page([literal("Nothing matches.", "quiet")])
        self.view.show(page, keep_place)
        has_tabs = is_split or len(self._pages) > 1
        self._box.border_title = inks_of(self.app).text(self._tabs() if has_tabs else title)
        self._draw_detail()

    def _tabs(self) -> Cells:
        styles = {self._current: "strong underlined primary"}
        return joined(literal("  "), (literal(title, styles.get(title, "quiet")) for title in self._pages))

    def _draw_detail(self) -> None:
        content, page = self.shown and self.shown.content, self.view.page
        is_scanned = isinstance(content, ModelReport) and content.scanned
        height = 2 if not is_scanned else 9 if self.size.height >= 46 else 5
        lines = page.detail(self.view.selected, height) if len(page) and self.size.height >= 16 else []
        self._detail.display = bool(lines)
        self._detail.styles.height = height + 1
        self._detail.show(Page(lines), keep_place=False)

    @on(FoldingView.Moved)
    def _follow_cursor(self, event: FoldingView.Moved) -> None:
        event.stop()
        self._draw_detail()
        if isinstance(self.view.page, RowsPage) and self.view.is_near_end:
            self.post_message(self.RowsWanted())

    @on(Input.Changed)
    def _filter(self, event: Input.Changed) -> None:
        event.stop()
        if self._current != "Rows":
            self._draw(keep_place=False)

    @on(Input.Submitted)
    def _leave_search(self, event: Input.Submitted) -> None:
        event.stop()
        self.view.focus()
        if self._current == "Rows":
            typed = event.value.strip()
            self.end_search()
            if self._asks_for_number:
                start = int(typed.replace(",", "") or 0)
                self._choose(RowChoice(start=start, in_words=f"from row {start:,}" if start else ""))
            else:
                self._choose(RowChoice(query=typed, in_words=typed and f"rows that hold “{typed}”"))

    def on_click(self, event: events.Click) -> None:
        """The tabs are the box's title, which begins three cells in."""
        start = self._box.region.x + 3
        for title in self._pages if event.screen_y == self._box.region.y else ():
            if start <= event.screen_x < start + len(title):
                self._turn_to(title)
                return
            start += len(title) + 2
