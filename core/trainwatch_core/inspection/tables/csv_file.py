"""CSV and TSV, as people save them."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from trainwatch_core.common.delimited import Dialect, sniff
from trainwatch_core.common.text import plural
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tables.chunks import ArrowChunk, Chunk, Record, read_ahead
from trainwatch_core.inspection.tables.csv_rows import CellColumns, CsvRows
from trainwatch_core.inspection.tables.csv_types import CsvColumn
from trainwatch_core.inspection.tables.table import DataColumn, TableReport, dtype_name, keyed
from trainwatch_core.inspection.tables.text_stream import TextFile

_MOST_LEFT_OUT = 0.1  # of the rows; with more, the header or the delimiter is likelier to be at fault
_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab"}
_TOTALS = re.compile(r"\s*(grand )?(totals?|sum):?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class _TypedColumn:
    key: str
    index: int
    type: CsvColumn
    is_text: bool


@dataclass(frozen=True)
class _CsvChunk:
    cells: CellColumns
    wanted: list[_TypedColumn]

    def __len__(self) -> int:
        return len(self.cells[0])

    @cached_property
    def arrays(self) -> list[Any]:
        return [column.type.typed(self.cells[column.index]).to_arrow() for column in self.wanted]

    @cached_property
    def exact_arrays(self) -> list[Any]:
        """Text is given as it stands: an empty reply, or the reply "N/A", is no null."""
        return [
            self.cells[column.index].str.strip_chars().to_arrow() if column.is_text else self.arrays[place]
            for place, column in enumerate(self.wanted)
        ]

    def records(self, start: int = 0) -> Iterator[Record]:
        return ArrowChunk([column.key for column in self.wanted], self.exact_arrays).records(start)


def read_csv(path: Path, glance: bool, progress: Progress) -> TableReport:
    file = TextFile(path)
    dialect = sniff(file.head, str(path))
    count, totals, last_label = 0, 0, ""
    with file.open() as stream:
        rows = CsvRows(stream, dialect)
        types = [CsvColumn(dialect.decimal_comma) for _ in rows.header]
        for cells in read_ahead(stream.surveyed(rows.chunks(), glance, progress)):
            for column, its_cells in zip(types, cells, strict=True):
                column.add(its_cells)
            count, last_label = count + len(cells[0]), cells[0][-1]
            totals += int(cells[0].str.contains(f"(?i)^{_TOTALS.pattern}$").sum())
    is_partial = stream.share_read < 1
    # An unnamed, empty column is a spreadsheet's margin.
    indices = [index for index, name in enumerate(rows.header) if name or types[index].filled]
    columns = keyed(
        DataColumn(
            position,
            rows.header[index] or f"column_{index + 1}",
            dtype_name(types[index].typed(pl.Series(dtype=pl.String)).to_arrow().type),
            None if is_partial else count - types[index].filled,
        )
        for position, index in enumerate(indices)
    )
    # Types that were judged on a part might not fit the rest, so a glance gives text.
    described = [
        _TypedColumn(column.key, index, types[index], is_text=is_partial or column.dtype == "String")
        for column, index in zip(columns, indices, strict=True)
    ]

    def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
        wanted = [described[position] for position in positions]
        left = sys.maxsize if is_partial else count  # rows that were appended since have had no say in the types
        with file.open() as again:
            for cells in CsvRows(again, dialect).chunks():
                if left <= 0:
                    return
                yield _CsvChunk([column.head(min(left, len(column))) for column in cells], wanted)
                left -= len(cells[0])

    problems = list(_uneven_rows(rows, count, path))
    problems += [Problem("warning", "mixed_types", each.key, each.type.doubt) for each in described if each.type.doubt]
    if totals == 1 and _TOTALS.fullmatch(last_label) and not is_partial:
        problems.append(Problem("warning", "total_row", path.name, "ends with a row of totals, which counts as data"))
    return TableReport(
        path=path,
        format="TSV" if dialect.delimiter == "\t" else "CSV",
        size_bytes=file.size_bytes,
        problems=tuple(problems),
        facts=(*_facts(dialect), *file.facts),
        rows=round(count / stream.share_read),
        is_partial=is_partial,
        columns=columns,
        chunks=chunks,
    )


def _uneven_rows(rows: CsvRows, kept: int, path: Path) -> Iterator[Problem]:
    if rows.long.count > kept * _MOST_LEFT_OUT:
        raise FileError(path, rows.long.first)
    yield from rows.long.left_out(path)
    if rows.short.count:
        message = f"has {plural(rows.short.count, 'row')} with too few fields, filled with nulls"
        message += f"; first on line {rows.short.numbers[0]}"
        yield Problem("warning", "short_rows", path.name, message, rows.short.count, lines=tuple(rows.short.numbers))


def _facts(dialect: Dialect) -> tuple[tuple[str, str], ...]:
    facts = [("Delimiter", _DELIMITER_NAMES.get(dialect.delimiter, dialect.delimiter))]
    if dialect.decimal_comma:
        facts.append(("Decimals", "comma"))
    if dialect.header_line or not dialect.has_header:
        facts.append(("Header", f"line {dialect.header_line + 1}" if dialect.has_header else "none"))
    return tuple(facts)
