"""Arrow IPC, as a file (Feather) or as a stream (what Hugging Face datasets saves)."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from trainwatch_core.inspection.files import stamp_of_content
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.tables.chunks import ArrowChunk, Chunk, validated
from trainwatch_core.inspection.tables.table import (
    DataColumn,
    TableReport,
    check_width,
    dtype_name,
    field_kinds,
    keyed,
    reading_table,
    rows_in_a_chunk,
)

_GLANCE_BYTES = 100_000_000


def read_arrow(path: Path, glance: bool, progress: Progress) -> TableReport:
    """Nothing states the number of rows, so all are counted."""
    stamp = stamp_of_content(path)
    progress.begin(stamp.size)
    with reading_table(path, "Arrow"), path.open("rb") as file:
        layout, schema, stored = _open(file)
        check_width(path, len(schema))
        rows, nulls, position, is_partial = 0, [0] * len(schema), 0, False
        for batch in stored:
            batch.validate()
            rows += batch.num_rows
            nulls = [total + array.null_count for total, array in zip(nulls, batch.columns, strict=True)]
            progress.advance(max(0, file.tell() - position))
            position = file.tell()
            if is_partial := glance and position > _GLANCE_BYTES:
                break
        columns = keyed(
            DataColumn(
                index,
                field.name,
                dtype_name(field.type),
                None if is_partial else nulls[index],
                field_kinds=field_kinds(field.name, field.type),
            )
            for index, field in enumerate(schema)
        )

    def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
        keys = [columns[position].key for position in positions]
        with reading_table(path, "Arrow"), path.open("rb") as file:
            for batch in _open(file)[2]:
                arrays = [validated(batch.column(position)) for position in positions]
                most = rows_in_a_chunk(batch.get_total_buffer_size() // max(1, batch.num_rows))
                for start in range(0, batch.num_rows, most):
                    yield ArrowChunk(keys, [array.slice(start, most) for array in arrays])

    return TableReport(
        path=path,
        format=f"Arrow {layout}",
        size_bytes=stamp.size,
        rows=rows * stamp.size // position if is_partial else rows,
        is_partial=is_partial,
        columns=columns,
        chunks=chunks,
    )


def _open(file: BinaryIO) -> tuple[str, Any, Iterator[Any]]:
    is_file = file.read(6) == b"ARROW1"
    file.seek(0)
    if is_file:
        reader = pa.ipc.open_file(file)
        return "file", reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    reader = pa.ipc.open_stream(file)
    return "stream", reader.schema, iter(reader)
