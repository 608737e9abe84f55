"""The Files tab's view of a page, whose lines may be the branches of a tree."""

from textual.binding import Binding
from textual.message import Message

from trainwatch_core.charts.raster import Cells
from trainwatch_tui.drawing.text import inked
from trainwatch_tui.widgets.page_view import PageView


class FoldingView(PageView):
    BINDINGS = [
        Binding("home,g", "page(-1_000_000)", "First line", show=False),
        Binding("end,G", "page(1_000_000)", "Last line", show=False),
        Binding("left,h", "sideways(-1)", "Fold, or scroll left", show=False),
        Binding("right,l", "sideways(1)", "Unfold, or scroll right", show=False),
        Binding("space", "fold", "Fold or unfold", show=False),
    ]
    has_scrollbar = True

    class Moved(Message):
        """The cursor moved, or the page scrolled."""

    class Chosen(Message):
        """The line under the cursor was clicked."""

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.call_after_refresh(self.redraw, restyled=True))

    @property
    def is_near_end(self) -> bool:
        return self.top + 2 * self.size.height >= len(self.page)

    def highlighted(self, index: int, cells: Cells, width: int) -> Cells:
        if index != self.selected or not self.selectable:
            return cells
        return inked(cells, "focused" if self.screen.focused is self else "noted strong", width)

    def moved(self) -> None:
        self.redraw()
        self.post_message(self.Moved())

    def move_to(self, index: int) -> None:
        self.action_move(index - self.selected)

    def row_clicked(self, row: int) -> None:
        if row == self.selected and not self.page.has_branches:
            self.post_message(self.Chosen())
        self.move_to(row)
        self.action_fold()

    def action_sideways(self, direction: int) -> None:
        if self.page.has_branches:
            self.action_fold(direction > 0)
        else:
            super().action_sideways(direction)

    def action_fold(self, wanted_open: bool | None = None) -> None:
        if self.page.has_branches and len(self.page):
            index = self.page.fold(self.selected, wanted_open)
            self.show(self.page)
            self.move_to(index)

    def on_focus(self) -> None:
        self.redraw()

    def on_blur(self) -> None:
        self.redraw()
