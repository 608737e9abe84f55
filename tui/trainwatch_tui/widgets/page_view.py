"""Shows a page, such as a table: its header stays, and only the lines on screen are drawn."""

from textual import events
from textual.binding import Binding

from trainwatch_core.charts.raster import Cells
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.text import cropped, width_of
from trainwatch_tui.widgets.row_list import RowList

_SIDEWAYS = 12


class PageView(RowList):
    """Either override `build`, which is asked at every redraw, or hand it a finished page with `show`."""

    BINDINGS = [
        Binding("left", "sideways(-1)", "Scroll left", show=False),
        Binding("right", "sideways(1)", "Scroll right", show=False),
    ]
    page = Page()
    has_scrollbar = False  # for a view without a frame of its own to say which rows are shown
    shift = 0  # cells scrolled sideways
    _drags_scrollbar = False

    def build(self, layout: PageLayout) -> Page:
        return self.page

    def drawn(self, shown: range) -> None:
        """Called after each draw, to set the frame."""

    def show(self, page: Page, keep_place: bool = True) -> None:
        self.page, self.selectable, self.row_count = page, page.selectable, len(page)
        if keep_place:
            self.selected = max(0, min(self.selected, len(page) - 1))
        else:
            self.selected, self.top, self.shift = page.first_cursor, 0, 0
        self.redraw()

    def draw(self, width: int, height: int) -> list[Cells]:
        self.page = page = self.build(PageLayout(width, has_few_colours=self.inks.has_few_colours))
        self.heading_rows = 1 if page.header else 0
        shown = self.window(len(page), height - self.heading_rows)
        with_scrollbar = self.has_scrollbar and len(shown) < len(page)
        width -= with_scrollbar
        self.shift = max(0, min(self.shift, page.width - width))
        rows = [self._shifted(page.header, width)] if page.header else []
        rows += [self.highlighted(index, self._shifted(page.line(index), width), width) for index in shown]
        self.drawn(shown)
        return self._with_scrollbar(rows, shown, width) if with_scrollbar else rows

    def _shifted(self, line: Cells, width: int) -> Cells:
        if not self.shift:
            return cropped(line, 0, width)
        pinned = self.page.pinned_width
        return cropped(line, 0, pinned) + cropped(line, pinned + self.shift, width + self.shift)

    def _with_scrollbar(self, rows: list[Cells], shown: range, width: int) -> list[Cells]:
        length = max(1, len(rows) * len(shown) // self.row_count)
        start = round((len(rows) - length) * shown.start / (self.row_count - len(shown)))
        return [
            [*row, (" " * (width - width_of(row)), ""), ("█" if start <= y < start + length else " ", "frame")]
            for y, row in enumerate(rows)
        ]

    def action_sideways(self, direction: int) -> None:
        self.shift += direction * _SIDEWAYS
        self.redraw()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        place = event.get_content_offset(self)
        scrolls = self.has_scrollbar and self.row_count > self.size.height - self.heading_rows
        self._drags_scrollbar = bool(scrolls and place and place.x == self.size.width - 1)
        if self._drags_scrollbar:
            self.capture_mouse()
            self.on_mouse_move(event)

    def on_mouse_move(self, event: events.MouseEvent) -> None:
        if self._drags_scrollbar and self.app.mouse_captured is self:
            share = event.get_content_offset_capture(self).y / max(1, self.size.height - 1)
            self.action_move(round(share * self.row_count) - (self.selected if self.selectable else self.top))

    def on_mouse_up(self) -> None:
        self.release_mouse()

    def on_click(self, event: events.Click) -> None:
        if self._drags_scrollbar:
            event.prevent_default()
