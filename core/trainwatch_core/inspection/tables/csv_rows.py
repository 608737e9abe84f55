"""The cells of a CSV file, as text.

Arrow reads each block whose quotes are regular and whose rows are even. The csv module reads the others: it takes
stray quotes, and knows the line of an odd row.
"""

import csv
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv

from trainwatch_core.common.delimited import Dialect
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.tables.bad_lines import BadLines
from trainwatch_core.inspection.tables.table import check_width
from trainwatch_core.inspection.tables.text_stream import ARROW_TASK_BYTES, MOST_LINE_BYTES, TextStream

CellColumns = list[pl.Series]
_MOST_LINES_OF_AN_OPEN_CELL = 2_000  # beyond them, an odd quote is likelier to be a stray one


class CsvRows:
    """The rows below the header, each as wide as it."""

    def __init__(self, stream: TextStream, dialect: Dialect) -> None:
        self._stream, self._dialect, self._path = stream, dialect, stream.file.path
        self.short, self.long = BadLines(), BadLines()
        for _ in range(dialect.header_line):
            stream.line()
        first = self._first_row()
        check_width(self._path, len(first))
        self.header = [cell.strip() if dialect.has_header else "" for cell in first]
        self._first = [] if dialect.has_header else [first]

    def _first_row(self) -> list[str]:
        while line := self._stream.line():
            for _, cells in self._parsed([line], self._stream.lines_given):
                if any(map(str.strip, cells)):
                    return cells
        raise FileError(self._path, "has only empty rows", "empty_file")

    def chunks(self) -> Iterator[CellColumns]:
        if self._first:
            yield self._columns_of(self._first)
        while block := self._stream.block(len(self.header)):
            content = self._to_the_closing_quote(block.content)
            columns = self._read_by_arrow(content)
            if columns is None:
                columns = self._columns_of(list(self._even_rows(content, block.first_line)))
            columns = self._without_fillers(columns)
            if len(columns[0]):
                yield columns

    def _to_the_closing_quote(self, content: bytes) -> bytes:
        """A block may end inside a cell of several lines."""
        parts = [content]
        quotes = content.count(b'"') if b'"' in content else 0
        size = len(content)
        while quotes % 2 and len(parts) < _MOST_LINES_OF_AN_OPEN_CELL and size < MOST_LINE_BYTES:
            parts.append(self._stream.line())
            quotes += parts[-1].count(b'"')
            size += len(parts[-1])
        return b"".join(parts)

    def _read_by_arrow(self, content: bytes) -> CellColumns | None:
        has_quotes = b'"' in content
        names = [str(index) for index in range(len(self.header))]
        try:
            if has_quotes and not _is_quoted_regularly(content, self._dialect.delimiter):
                return None
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names, block_size=ARROW_TASK_BYTES),
                pyarrow.csv.ParseOptions(delimiter=self._dialect.delimiter, newlines_in_values=has_quotes),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except ValueError:
            return None
        return [pl.Series(column) for column in table.columns]

    def _even_rows(self, content: bytes, first_line: int) -> Iterator[list[str]]:
        width = len(self.header)
        named = max((index + 1 for index, name in enumerate(self.header) if name), default=width)
        for line, cells in self._parsed(content.splitlines(keepends=True), first_line):
            if len(cells) == width:
                yield cells
            elif any(map(str.strip, cells[width:])):
                self.long.add(line, f"has {len(cells)} fields, but the header has {width}; is a value unquoted?")
            elif any(map(str.strip, cells)):
                if len(cells) < named:
                    self.short.add(line, "has too few fields")
                yield (cells + [""] * width)[:width]

    def _parsed(self, lines: list[bytes], first_line: int) -> Iterator[tuple[int, list[str]]]:
        """The rows that begin in these lines, each with its line's number. The last may run on in the stream."""
        csv.field_size_limit(MOST_LINE_BYTES)
        texts = map(bytes.decode, itertools.chain(lines, iter(self._stream.line, b"")))
        reader = csv.reader(texts, delimiter=self._dialect.delimiter, skipinitialspace=True, strict=True)
        while reader.line_num < len(lines):
            line = first_line + reader.line_num
            try:
                yield line, next(reader)
            except UnicodeDecodeError:
                cause = f"begins as UTF-8, but has another encoding in line {line:,}; save all of it as UTF-8"
                raise FileError(self._path, cause) from None
            except csv.Error as error:
                is_open = "end of data" in str(error) or "field limit" in str(error)
                cause = "a quote is never closed" if is_open else f"broken quoting ({error})"
                raise FileError(self._path, f"line {line}: {cause}") from error

    def _columns_of(self, rows: list[list[str]]) -> CellColumns:
        return [pl.Series([row[index] for row in rows], dtype=pl.String) for index in range(len(self.header))]

    def _without_fillers(self, columns: CellColumns) -> CellColumns:
        """Empty rows, and the header that files joined end to end repeat. In a file of one column, both are values."""
        if len(columns) == 1:
            return columns
        suspects = columns[0].str.strip_chars().is_in(["", self.header[0]]).arg_true()
        fillers = pl.concat([_equal_to(cells, columns, suspects) for cells in ([""] * len(columns), self.header)])
        if fillers.is_empty():
            return columns
        is_kept = pl.repeat(True, len(columns[0]), eager=True).scatter(fillers, False)
        return [column.filter(is_kept) for column in columns]


def _equal_to(cells: list[str], columns: CellColumns, rows: pl.Series) -> pl.Series:
    """Those of the rows that hold just these cells."""
    for column, cell in zip(columns, cells, strict=True):
        if rows.is_empty():
            break
        rows = rows.filter(column.gather(rows).str.strip_chars() == cell)
    return rows


def _is_quoted_regularly(content: bytes, delimiter: str) -> Any:
    """Quotes stand only around whole cells. Arrow would pass over any other in silence."""
    return pl.Series([content.decode()]).str.contains(_regular_rows(delimiter)).item()


@functools.cache
def _regular_rows(delimiter: str) -> str:
    ends = re.escape(delimiter) + r"\r\n"
    cell = f'(?:"(?:[^"]|"")*"|[^"{ends}]*)'
    return rf"\A(?:{cell}[{ends}])*{cell}\z"
