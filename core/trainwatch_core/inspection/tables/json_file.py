"""One JSON object a line, or one array of objects.

Python's parsers learn the types, and Arrow reads each block of lines that fits them. Left to itself, Arrow would
refuse a file for one NaN or a torn last line, and take text for dates.
"""

import itertools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tables.bad_lines import BadLines
from trainwatch_core.inspection.tables.chunks import Chunk, Record, storable
from trainwatch_core.inspection.tables.json_records import records_of_array, records_of_lines
from trainwatch_core.inspection.tables.json_types import JsonField
from trainwatch_core.inspection.tables.row_tally import RowTally
from trainwatch_core.inspection.tables.table import DataColumn, TableReport, check_width, field_kinds
from trainwatch_core.inspection.tables.text_stream import ARROW_TASK_BYTES, BLOCK_BYTES, LineBlock, TextFile, TextStream

_CHUNK_ROWS, _CHUNK_CELLS = 20_000, 2_000_000
_ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_TWO_LINES_OF_OBJECTS = re.compile(r"\s*\{.*\}\s*[\r\n]\{")
_DOCUMENT_NAME = re.compile(r"\.json(\.gz|\.zst)?$", re.IGNORECASE)
_BRACE, *_LINE_ENDS = b"{\r\n"


@dataclass(frozen=True)
class _ParsedLines:
    """Lines that Arrow has read."""

    block: LineBlock
    table: Any

    def __len__(self) -> int:
        return int(self.table.num_rows)


_Rows = _ParsedLines | list[Record]


class _Survey:
    """What the first reading learns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.rows = 0
        self.fields: dict[str, JsonField] = {}
        self.filled: Counter[str] = Counter()
        self.field_count = 0  # with the nested ones
        self.unsurprising_schema = pa.schema([])
        self._changed_rows: defaultdict[JsonField, RowTally] = defaultdict(RowTally)

    def add(self, rows: _Rows) -> None:
        if isinstance(rows, _ParsedLines):
            for key, column in zip(self.fields, rows.table.columns, strict=True):
                self.filled[key] += len(column) - column.null_count
        else:
            self._learn_from(rows)
        self.rows += len(rows)

    def _learn_from(self, records: list[Record]) -> None:
        check_width(self._path, len(self.fields.keys() | set(itertools.chain.from_iterable(records))))
        values_by_key = defaultdict(list)
        for record in records:
            for key, value in record.items():
                values_by_key[key].append(value)
        for key, values in values_by_key.items():
            self.fields.setdefault(key, JsonField((key,))).add(values)
            self.filled[key] += len(values) - values.count(None)
        every_field = [inner for field in self.fields.values() for inner in field.with_inner_fields()]
        for field in every_field:
            if len(field.kinds_in_words) > 1:
                rows = [row for row, record in enumerate(records, self.rows) if field.changes_type_in(record)]
                self._changed_rows[field].add(rows)
        self.field_count = len(every_field)
        self.unsurprising_schema = pa.schema(
            (storable(key), field.unsurprising_type) for key, field in self.fields.items()
        )

    def problems(self) -> Iterator[Problem]:
        for field, rows in self._changed_rows.items():
            if not field.is_mixed:  # numbers, with "nan" among them
                continue
            first, *others = field.kinds_in_words
            message = f"changes its type: it begins as {first}, but is {' or '.join(others)} in {rows.in_words}"
            yield rows.problem("mixed_types", field.path, message)


@dataclass(frozen=True)
class _JsonChunk:
    rows: _Rows
    length: int
    fields: dict[str, JsonField]

    def __len__(self) -> int:
        return self.length

    @cached_property
    def exact_arrays(self) -> list[Any] | None:
        if not isinstance(self.rows, _ParsedLines):
            return None
        return [self.rows.table[storable(key)].combine_chunks()[: self.length] for key in self.fields]

    @cached_property
    def arrays(self) -> list[Any]:
        return self.exact_arrays or [
            field.array([record.get(key) for record in self.records()]) for key, field in self.fields.items()
        ]

    def records(self, start: int = 0) -> Iterator[Record]:
        records = records_of_lines(self.rows.block, BadLines()) if isinstance(self.rows, _ParsedLines) else self.rows
        return itertools.islice(records, start, self.length)


def read_json(path: Path, glance: bool, progress: Progress) -> TableReport:
    file = TextFile(path)
    is_array = bool(_ARRAY_OF_OBJECTS.match(file.head))
    if _DOCUMENT_NAME.search(path.name) and not is_array and not _TWO_LINES_OF_OBJECTS.match(file.head):
        cause = "unsupported format: this JSON is neither an array of objects nor lines of them"
        raise FileError(path, cause, "unsupported")
    survey, bad = _Survey(path), BadLines()

    def rows_of(stream: TextStream, bad: BadLines, schema: Callable[[], Any]) -> Iterator[_Rows]:
        return _items(stream, bad, survey) if is_array else _lines(stream, bad, survey, schema)

    with file.open() as stream:
        for rows in stream.surveyed(rows_of(stream, bad, lambda: survey.unsurprising_schema), glance, progress):
            survey.add(rows)
    if not survey.rows:
        raise FileError(path, f"is not JSONL: {bad.first}" if bad.count else "has only empty lines")
    is_partial, known = stream.share_read < 1, list(survey.fields.items())
    schema = pa.schema((storable(key), field.arrow_type) for key, field in known)

    def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
        wanted = dict(known[position] for position in positions)
        left = sys.maxsize if is_partial else survey.rows  # rows that were appended since have had no say in the types
        with file.open() as again:
            for rows in rows_of(again, BadLines(), lambda: schema):
                if left <= 0:
                    return
                yield _JsonChunk(rows, min(left, len(rows)), wanted)
                left -= len(rows)

    return TableReport(
        path=path,
        format="JSON" if is_array else "JSONL",
        size_bytes=file.size_bytes,
        problems=(*bad.left_out(path), *survey.problems()),
        facts=file.facts,
        rows=round(survey.rows / stream.share_read),
        is_partial=is_partial,
        columns=tuple(
            DataColumn(
                position,
                key,
                field.dtype,
                None if is_partial else survey.rows - survey.filled[key],
                field_kinds=field_kinds(key, field.arrow_type),
            )
            for position, (key, field) in enumerate(known)
        ),
        chunks=chunks,
    )


def _lines(stream: TextStream, bad: BadLines, survey: _Survey, schema: Callable[[], Any]) -> Iterator[_Rows]:
    while block := stream.block(survey.field_count):
        if rows := _read_by_arrow(block, schema()) or list(records_of_lines(block, bad)):
            yield rows


def _read_by_arrow(block: LineBlock, schema: Any) -> _ParsedLines | None:
    """Arrow does not mind where lines end, so it counts only if it finds an object for each line that is not empty."""
    first_bytes = np.frombuffer(block.content, np.uint8)[block.line_starts]
    first_bytes = first_bytes[~np.isin(first_bytes, _LINE_ENDS)]
    if not schema or (first_bytes != _BRACE).any():
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block.content),
            pyarrow.json.ReadOptions(block_size=ARROW_TASK_BYTES),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)  # older versions let bytes through that are not UTF-8
    except pa.ArrowException:
        return None
    return _ParsedLines(block, table) if table.num_rows == first_bytes.size else None


def _items(stream: TextStream, bad: BadLines, survey: _Survey) -> Iterator[list[Record]]:
    records: list[Record] = []
    began_at = 0
    for record in records_of_array(stream, bad):
        records.append(record)
        is_bulky = stream.bytes_read - began_at >= BLOCK_BYTES or len(records) * survey.field_count >= _CHUNK_CELLS
        if is_bulky or len(records) >= _CHUNK_ROWS:
            yield records
            records, began_at = [], stream.bytes_read
    if records:
        yield records
