"""Lines that are drawn only when asked for, so 100,000 rows cost no more than the 40 on screen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from trainwatch_core.charts.raster import Cells

Row = TypeVar("Row")


@dataclass(frozen=True)
class PageLayout:
    """What a page may assume about the place where it is shown."""

    width: int
    query: str = ""  # what the user is searching for
    clips: bool = True  # false where no name or column may be left out: in a pipe, or when scrolling sideways
    has_few_colours: bool = False

    def matches(self, name: str) -> bool:
        """Commas separate alternatives, and spaces the words that must all occur."""
        folded = name.casefold()
        alternatives = [words for part in self.query.casefold().split(",") if (words := part.split())]
        return not alternatives or any(all(word in folded for word in words) for words in alternatives)


class Page:
    header: Cells | None = None  # stays in place while the lines scroll
    width = 0  # when wider than the screen
    pinned_width = 0  # the cells at the left that stay in place while the rest scrolls sideways
    selectable = False
    has_branches = False  # that fold and unfold
    first_cursor = 0

    def __init__(self, lines: Sequence[Cells] = ()) -> None:
        self._lines = lines

    def __len__(self) -> int:
        return len(self._lines)

    def line(self, index: int) -> Cells:
        return self._lines[index]

    def detail(self, index: int, height: int) -> list[Cells]:
        """More about the line under the cursor."""
        return []

    def fold(self, index: int, wanted_open: bool | None) -> int:
        """Opens, closes or (None) toggles a branch, and says where the cursor belongs."""
        return index

    def lines(self) -> Iterator[Cells]:
        if self.header:
            yield self.header
        yield from map(self.line, range(len(self)))


class LazyPage(Page, Generic[Row]):
    def __init__(self, rows: Sequence[Row], draw: Callable[[Row], Cells], width: int = 0) -> None:
        self.rows, self._draw, self.width = rows, draw, width

    def __len__(self) -> int:
        return len(self.rows)

    def line(self, index: int) -> Cells:
        return self._draw(self.rows[index])


class SectionedPage(Page, Generic[Row]):
    """Rows that can be selected, among lines that cannot, such as headings."""

    def __init__(self) -> None:
        self.rows: list[Row | None] = []  # one for each line
        self._drawn: list[Cells | Callable[[], Cells]] = []

    def add_row(self, row: Row, line: Cells | Callable[[], Cells]) -> None:
        self.rows.append(row)
        self._drawn.append(line)

    def add_lines(self, lines: Iterable[Cells]) -> None:
        for line in lines:
            self.rows.append(None)
            self._drawn.append(line)

    def __len__(self) -> int:
        return len(self.rows)

    def line(self, index: int) -> Cells:
        line = self._drawn[index]
        return line() if callable(line) else line
