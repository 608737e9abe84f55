"""Parquet: the summary comes from the footer, and values stream a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainwatch_core.inspection.files import stamp_of_content
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.tables.chunks import ArrowChunk, Chunk, validated
from trainwatch_core.inspection.tables.parquet_footers import FooterReader, Leaf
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

_BYTES_OF_A_VALUE = 8


def read_parquet(path: Path, glance: bool, progress: Progress) -> TableReport:
    with closing(FooterReader()) as footers:
        return read_parquet_with(footers, path)


def read_parquet_with(footers: FooterReader, path: Path) -> TableReport:
    stamp = stamp_of_content(path)
    with reading_table(path, "Parquet"), path.open("rb") as file:
        parquet = pq.ParquetFile(file)
        footer, schema, writer = parquet.metadata, parquet.schema_arrow, parquet.metadata.created_by
        check_width(path, len(schema))
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        leaves = _leaves_by_column(schema)
        stored = footers.leaves(path)
        columns = keyed(
            _column(index, field, [stored[leaf] for leaf in leaves[index]]) for index, field in enumerate(schema)
        )
    rows = sum(group.num_rows for group in groups)  # the footer's own total is sometimes a wrong zero
    decoded_bytes = _BYTES_OF_A_VALUE * sum(leaf.values for leaf in stored)  # a mask is stored in next to none
    batch_rows = rows_in_a_chunk(max(sum(group.total_byte_size for group in groups), decoded_bytes) // max(rows, 1))

    def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
        ordered, keys = sorted(positions), [columns[position].key for position in positions]
        with reading_table(path, "Parquet"), path.open("rb") as file:
            reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True).reader
            wanted = [leaf for position in ordered for leaf in leaves[position]]  # by position: names may repeat
            for group in range(len(groups)):
                for batch in reader.iter_batches(batch_rows, [group], wanted, use_threads=False):
                    arrays = dict(zip(ordered, batch.columns, strict=True))
                    yield ArrowChunk(keys, [validated(arrays[position]) for position in positions])

    codecs = sorted({column.storage["compression"] for column in columns} - {""})
    facts = {"Row groups": f"{len(groups):,}", "Compression": ", ".join(codecs), "Written by": writer}
    return TableReport(
        path=path,
        format="Parquet",
        size_bytes=stamp.size,
        facts=tuple((label, value) for label, value in facts.items() if value),
        rows=rows,
        columns=columns,
        chunks=chunks,
        row_groups=tuple(group.num_rows for group in groups),
    )


def _leaves_by_column(schema: Any) -> dict[int, range]:
    """Parquet stores a nested column as several leaves, in order."""
    leaves = {}
    start = 0
    for position, field in enumerate(schema):
        leaves[position] = range(start, start + _leaf_count(field.type))
        start = leaves[position].stop
    return leaves


def _leaf_count(arrow_type: Any) -> int:
    stored = getattr(arrow_type, "storage_type", arrow_type)
    return sum(_leaf_count(stored.field(index).type) for index in range(stored.num_fields)) or 1


def _column(position: int, field: Any, leaves: list[Leaf]) -> DataColumn:
    is_nested = pa.types.is_nested(getattr(field.type, "storage_type", field.type))  # its leaves count inner nulls too
    storage = {
        "compression": "/".join(sorted({codec for leaf in leaves for codec in leaf.codecs})),
        "size_bytes": sum(leaf.size_bytes for leaf in leaves),
    }
    nulls, kinds = None if is_nested else leaves[0].nulls, field_kinds(field.name, field.type)
    return DataColumn(position, field.name, dtype_name(field.type), nulls, storage, kinds)
