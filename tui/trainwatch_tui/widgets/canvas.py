"""The base of every widget that draws its own lines."""

from collections.abc import Iterable, Sequence

from rich.segment import Segment
from rich.style import Style
from textual.filter import LineFilter
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import printable
from trainwatch_tui.drawing.styles import Inks, inks_of
from trainwatch_tui.widgets.layout import Unscrolled


class StateChanged(Message):
    """The user changed what is shown, so the tab in front is drawn again."""


class Canvas(Unscrolled):
    """Text goes to the screen as segments, never through markup, so it is always shown literally."""

    DEFAULT_CSS = """
    Canvas.framed {
        border: round $frame;
        border-title-color: $foreground;
        border-subtitle-color: $quiet;
        &:focus { border: round $primary; }
    }
    """
    ALLOW_SELECT = False

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._rows: Sequence[Cells] = ()
        self._strips: dict[int, Strip] = {}
        self._styles: dict[str, Style] = {}
        self._frame: object = None
        self._drawn_size = 0, 0

    @property
    def inks(self) -> Inks:
        return inks_of(self.app)

    def draw(self, width: int, height: int) -> Sequence[Cells]:
        """The lines that are on screen."""
        raise NotImplementedError

    def redraw(self, restyled: bool = False) -> None:
        """Only the rows that have changed are painted again."""
        width, height = self.size
        before, self._rows = self._rows, self.draw(width, height) if width and height else ()
        resized, self._drawn_size = self._drawn_size != (width, height), (width, height)
        if restyled or resized:
            self._strips.clear()
            self._styles.clear()
            self.refresh()
            return
        changed = [y for y in range(max(len(before), len(self._rows))) if before[y : y + 1] != self._rows[y : y + 1]]
        for y in changed:
            self._strips.pop(y, None)
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def on_resize(self) -> None:
        if self._drawn_size != self.size:
            self.redraw()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual paints once before it tells of a new size. Drawing now spares a second paint."""
        if self._drawn_size != self.size:
            self._drawn_size = width, height = self.size
            self._rows = self.draw(width, height) if width and height else ()
            self._strips.clear()
        return super().render_lines(crop)

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Textual's filters only translate the terminal's own colours, and cost a tenth of each paint."""
        return super().get_line_filters() if self.inks.has_few_colours else ()

    def on_show(self) -> None:
        self.redraw(restyled=True)

    def render_line(self, y: int) -> Strip:
        if y not in self._strips:
            segments = [Segment(text, self._style(ink)) for text, ink in (self._rows[y] if y < len(self._rows) else ())]
            self._strips[y] = Strip(segments).adjust_cell_length(self._drawn_size[0], self._style(""))
        return self._strips[y]

    def _style(self, ink: str) -> Style:
        if ink not in self._styles:
            self._styles[ink] = self._style("") + self.inks[ink] if ink else self.rich_style
        return self._styles[ink]

    def frame(self, title: Iterable[tuple[str, str]], subtitle: Iterable[tuple[str, str]] = ()) -> None:
        """Sets the words on the border. They may be users' text."""
        top, bottom = ([(printable(text), ink) for text, ink in cells] for cells in (title, subtitle))
        if (top, bottom, self.inks) != self._frame:
            self._frame = top, bottom, self.inks
            self.border_title, self.border_subtitle = self.inks.text(top), self.inks.text(bottom)
