"""Scrolls a sheet, drawing only the lines on screen."""

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from trainwatch_tui.files.sheet import Sheet

_SIDEWAYS = 12


class SheetView(ScrollView, can_focus=True):
    COMPONENT_CLASSES = {"sheet--cursor"}
    DEFAULT_CSS = """
    SheetView {
        overflow: auto auto;
        scrollbar-size: 0 1;
        scrollbar-color: $frame;
        scrollbar-background: $background;
        & > .sheet--cursor { background: $panel; text-style: bold; }
        &:focus > .sheet--cursor { background: $primary; color: $background; }
    }
    """
    BINDINGS = [
        Binding("up,k", "move(-1)", "Up", show=False),
        Binding("down,j", "move(1)", "Down", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("home,g", "page(-1_000_000)", "First line", show=False),
        Binding("end,G", "page(1_000_000)", "Last line", show=False),
        Binding("left,h", "sideways(-1)", "Fold, or scroll left", show=False),
        Binding("right,l", "sideways(1)", "Unfold, or scroll right", show=False),
        Binding("space", "fold", "Fold or unfold", show=False),
    ]

    class Moved(Message):
        """The cursor moved, or the sheet scrolled."""

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.sheet = Sheet()
        self.cursor = 0

    def show(self, sheet: Sheet, keep_place: bool = True) -> None:
        self.sheet = sheet
        self.cursor = max(0, min(self.cursor, len(sheet) - 1)) if keep_place else sheet.first_cursor
        self.virtual_size = Size(sheet.width, len(sheet) + bool(sheet.header))
        if not keep_place:
            self.scroll_to(0, 0, animate=False, immediate=True)
        self.refresh()

    @property
    def is_near_end(self) -> bool:
        return self.scroll_y + 2 * self.size.height >= len(self.sheet)

    def render_line(self, y: int) -> Strip:
        sheet, (left, top) = self.sheet, self.scroll_offset
        index = top + y - bool(sheet.header)
        if sheet.header and y == 0:
            text, index = sheet.header, -1
        elif 0 <= index < len(sheet):
            text = sheet.line(index)
        else:
            return Strip.blank(self.size.width, self.rich_style)
        strip = Strip(text.render(self.app.console)).crop_extend(left, left + self.size.width, None)
        cursor: Style | None = None
        if sheet.selectable and index == self.cursor:
            cursor = self.get_component_rich_style("sheet--cursor", partial=not self.has_focus)
        return Strip(Segment.apply_style(strip, self.rich_style, cursor), strip.cell_length)

    def move_to(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.sheet) - 1))
        self.keep_cursor_in_view()
        self.refresh()
        self.post_message(self.Moved())

    def keep_cursor_in_view(self) -> None:
        if self.sheet.selectable and self.size.height:
            line = Region(0, self.cursor, 1, 1 + bool(self.sheet.header))
            self.scroll_to_region(line, animate=False, immediate=True, force=True)

    def action_move(self, lines: int) -> None:
        if self.sheet.selectable:
            self.move_to(self.cursor + lines)
        else:
            self.scroll_to(y=self.scroll_y + lines, animate=False, immediate=True)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 1))

    def action_sideways(self, direction: int) -> None:
        if self.sheet.selectable:
            self.action_fold(direction > 0)
        else:
            self.scroll_to(x=self.scroll_x + direction * _SIDEWAYS, animate=False, immediate=True, force=True)

    def action_fold(self, wanted_open: bool | None = None) -> None:
        if self.sheet.selectable and len(self.sheet):
            index = self.sheet.fold(self.cursor, wanted_open)
            self.show(self.sheet)
            self.move_to(index)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if not self.sheet.selectable:
            self.post_message(self.Moved())

    def on_click(self, event: events.Click) -> None:
        spot = event.get_content_offset(self)
        if spot is not None and self.sheet.selectable and spot.y >= bool(self.sheet.header):
            index = self.scroll_offset.y + spot.y - bool(self.sheet.header)
            if index < len(self.sheet):
                self.move_to(index)
                self.action_fold()

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()
