"""The table: a page that is described by its columns. Only the rows that are shown are ever formatted."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

from trainwatch_core.charts.raster import Cells
from trainwatch_tui.drawing.page import LazyPage, PageLayout, Row
from trainwatch_tui.drawing.text import fit, joined, literal, tail, widest

GAP = 2
_LEAST_NAME = 24
_SPARE_NEED = 2  # columns that are needed no more than this go before a long name is cut


@dataclass(frozen=True)
class TableColumn(Generic[Row]):
    title: str
    width: int
    cell: Callable[[Row], Cells | str]  # a string is users' text
    right: bool = True
    need: int = 0  # on a narrow screen the lowest go first


@dataclass(frozen=True)
class Filler(Generic[Row]):
    """A last column, such as a sparkline, that takes the room which the others leave."""

    title: str
    cell: Callable[[int, Row], Cells | str]  # given its width
    most: int = 60
    least: int = 6


class Table(LazyPage[Row]):
    """A name, then as many of the other columns as fit. Where the layout does not clip, all of them are kept."""

    def __init__(
        self,
        rows: Sequence[Row],
        name: TableColumn[Row],
        columns: Sequence[TableColumn[Row]],
        layout: PageLayout,
        filler: Filler[Row] | None = None,
        heading_ink: str = "quiet",
    ) -> None:
        super().__init__(rows, self._row)
        name_width = max(name.width, widest([name.title]))
        if layout.clips:
            columns = _that_fit(columns, name_width, layout.width)
            name_width = max(1, min(name_width, layout.width - _span(columns)))
        self.columns = [replace(name, width=name_width, right=False), *columns]
        if filler and (room := min(filler.most, layout.width - _span(self.columns))) >= filler.least:
            self.columns.append(TableColumn(filler.title, room, partial(filler.cell, room), right=False))
        self.width = _span(self.columns) - GAP
        self.pinned_width = min(name_width + GAP, layout.width // 2)
        self.header = self._joined(literal(column.title, heading_ink) for column in self.columns)

    def column_at(self, x: int) -> TableColumn[Row] | None:
        for column in self.columns:
            x -= column.width + GAP
            if x < 0:
                return column
        return None

    def _row(self, row: Row) -> Cells:
        name, *cells = (column.cell(row) for column in self.columns)
        if isinstance(name, str):
            name = tail(name, self.columns[0].width)
        return self._joined(literal(cell) if isinstance(cell, str) else cell for cell in (name, *cells))

    def _joined(self, cells: Iterable[Cells]) -> Cells:
        pairs = zip(cells, self.columns, strict=True)
        return joined(literal(" " * GAP), (fit(cell, column.width, column.right) for cell, column in pairs))


def _span(columns: Iterable[TableColumn[Row]]) -> int:
    return sum(column.width + GAP for column in columns)


def _that_fit(columns: Sequence[TableColumn[Row]], name_width: int, width: int) -> list[TableColumn[Row]]:
    kept = list(columns)
    while kept:
        least_needed = min(reversed(kept), key=lambda column: column.need)
        owed_to_name = min(name_width, _LEAST_NAME if least_needed.need > _SPARE_NEED else 2 * _LEAST_NAME)
        if owed_to_name + _span(kept) <= width:
            break
        kept.remove(least_needed)
    return kept
