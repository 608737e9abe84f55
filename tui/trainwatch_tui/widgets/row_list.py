"""The scrolling of every list and table."""

from collections.abc import Hashable, Sequence
from itertools import chain

from textual import events
from textual.binding import Binding

from trainwatch_core.charts.raster import Cells
from trainwatch_tui.drawing.text import inked
from trainwatch_tui.widgets.canvas import Canvas, StateChanged

_WHEEL_ROWS = 3


class RowList(Canvas, can_focus=True):
    """Any number of rows, one of them selected. `draw` asks `window` which of them are on screen."""

    BINDINGS = [
        Binding("up,k", "move(-1)", "Up", show=False),
        Binding("down,j", "move(1)", "Down", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("home", "move(-1_000_000_000)", "First", show=False),
        Binding("end", "move(1_000_000_000)", "Last", show=False),
    ]
    selectable = True  # otherwise the keys scroll
    selected = 0
    top = 0  # the first row on screen
    row_count = 0
    heading_rows = 0
    rows_each = 1
    _row_keys: Sequence[Hashable] = ()

    def can_select(self, row: int) -> bool:
        """False of a heading among the rows."""
        return True

    def selectable_from(self, row: int, direction: int = 1) -> int:
        """The first that can be selected in that direction, or else in the other."""
        row = max(0, min(row, self.row_count - 1))
        forward, back = range(row, self.row_count), range(row, -1, -1)
        rows = chain(forward, back) if direction > 0 else chain(back, forward)
        return next(filter(self.can_select, rows), 0) if self.row_count else 0

    def window(self, count: int, room: int) -> range:
        """The rows to draw: as many as fit, among them the selected one."""
        room = max(1, room // self.rows_each)
        self.row_count = count
        self.selected = first = last = self.selectable_from(self.selected)
        if self.selectable:
            # The lines around it come into view with it, or no key would ever reach those at either end.
            while first > 0 and not self.can_select(first - 1):
                first -= 1
            while last < count - 1 and not self.can_select(last + 1):
                last += 1
            self.top = max(min(self.top, first), min(self.selected, last - room + 1))
        self.top = max(0, min(self.top, count - room))
        return range(self.top, min(count, self.top + room))

    def keep_selection(self, keys: Sequence[Hashable]) -> None:
        """Given a key for each row, the selection stays with its row when rows come, go or are sorted."""
        if self.selected < len(self._row_keys) and (chosen := self._row_keys[self.selected]) in keys:
            self.selected = keys.index(chosen)
        self._row_keys = keys

    def position(self, shown: range) -> Cells:
        """For the frame: which rows are on screen, unless all are."""
        if len(shown) == self.row_count:
            return []
        return [(f"{shown.start + 1:,}–{shown.stop:,} of {self.row_count:,}", "quiet")]

    def highlighted(self, index: int, cells: Cells, width: int) -> Cells:
        if index != self.selected or not self.selectable:
            return cells
        if self.inks.has_few_colours:  # reverse video would turn a sparkline upside down
            return [*inked(cells[:2], "selected"), *cells[2:]]
        return inked(cells, "selected", width)

    def action_move(self, rows: int) -> None:
        if self.selectable:
            self.selected = self.selectable_from(self.selected + rows, rows)
        else:
            self.top += rows
        self.moved()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - self.heading_rows - 1))

    def moved(self) -> None:
        self.post_message(StateChanged())

    def action_open(self) -> None:
        """What Enter, or a click on the selected row, does."""

    def heading_clicked(self, x: int, row: int = -1) -> None:
        """What a click on the heading does, or on a `row` that cannot be selected."""

    def row_clicked(self, row: int) -> None:
        if row == self.selected:
            self.action_open()
        else:
            self.action_move(row - self.selected)

    def on_click(self, event: events.Click) -> None:
        place = event.get_content_offset(self)
        if place is None:
            return
        row = self.top + (place.y - self.heading_rows) // self.rows_each
        if place.y < self.heading_rows:
            self.heading_clicked(place.x)
        elif not self.can_select(row):
            self.heading_clicked(place.x, row)
        elif self.selectable and row < self.row_count:
            self.row_clicked(row)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_WHEEL_ROWS)
