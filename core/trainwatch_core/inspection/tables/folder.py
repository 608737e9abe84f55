"""A folder of shards, or one that Hugging Face's `save_to_disk` wrote, as one data set."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.files import Stamp
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tables.chunks import Chunk, Record
from trainwatch_core.inspection.tables.parquet_file import read_parquet_with
from trainwatch_core.inspection.tables.parquet_footers import FooterReader
from trainwatch_core.inspection.tables.rows import as_text
from trainwatch_core.inspection.tables.shard_columns import check_alike, differences
from trainwatch_core.inspection.tables.table import DataColumn, TableReport, check_width, is_numeric

Reader = Callable[[Path, bool, Progress], TableReport]
_SHARDS_GLANCED_AT, _FOOTERS_GLANCED_AT = 2, 200
_SHARDS_LISTED = 6
_NUMBERED = re.compile(r"(.+)-\d+-of-(\d{1,9})(?!\d)")


@dataclass(frozen=True)
class _ShardChunk:
    """A shard's chunk, with the columns of the whole set."""

    chunk: Chunk
    own_keys: list[str]
    columns: list[DataColumn]
    mixed: set[str]

    def __len__(self) -> int:
        return len(self.chunk)

    @cached_property
    def arrays(self) -> list[Any]:
        own = dict(zip(self.own_keys, self.chunk.arrays, strict=True))
        for key in self.mixed & own.keys():
            values = (record.get(key) for record in self.records())
            own[key] = pa.array([None if value is None else as_text(value) for value in values], pa.string())
        return self._in_order(own)

    @property
    def exact_arrays(self) -> list[Any] | None:
        own = self.chunk.exact_arrays
        return own and self._in_order(dict(zip(self.own_keys, own, strict=True)))

    def _in_order(self, own: dict[str, Any]) -> list[Any]:
        return [own.get(column.key, pa.nulls(len(self))) for column in self.columns]

    def records(self, start: int = 0) -> Iterator[Record]:
        return self.chunk.records(start)


def read_data_set(folder: Path, files: list[Path], read: Reader, glance: bool, progress: Progress) -> TableReport:
    sizes = [Stamp.of(file).size for file in files]
    progress.begin(sum(sizes))
    shards: list[TableReport] = []
    is_parquet = files[0].suffix.lower() in (".parquet", ".pq")
    most = None if not glance else _FOOTERS_GLANCED_AT if is_parquet else _SHARDS_GLANCED_AT
    with closing(FooterReader()) as footers:
        for file, size in zip(files[:most], sizes, strict=False):
            if is_parquet:
                shards.append(read_parquet_with(footers, file))
                progress.advance(size)
            else:
                shards.append(read(file, glance, progress.part(size)))
            check_alike(folder, shards[0], shards[-1])
    is_partial = len(shards) < len(files) or any(shard.is_partial for shard in shards)
    columns, mixed = _joined_columns(shards, is_partial)
    check_width(folder, len(columns))

    def chunks(positions: Sequence[int]) -> Iterator[Chunk]:
        wanted = [columns[position] for position in positions]
        keys = {column.key for column in wanted}
        for index, file in enumerate(files):
            shard = shards[index] if index < len(shards) else read(file, True, Progress())
            own = [column for column in shard.columns if column.key in keys] or list(shard.columns[:1])
            for chunk in shard.chunks([column.position for column in own]):
                yield _ShardChunk(chunk, [column.key for column in own], wanted, mixed)

    rows = sum(shard.rows for shard in shards)
    return TableReport(
        path=folder,
        format=f"{shards[0].format} data set",
        size_bytes=sum(sizes),
        problems=(
            *dict.fromkeys(problem for shard in shards for problem in shard.problems),
            *_missing_shards(folder, files),
            *differences(shards),
        ),
        facts=(("Files", _listed(folder, files, [] if is_partial else shards)),),
        rows=round(rows * sum(sizes) / sum(sizes[: len(shards)])),
        is_partial=is_partial,
        columns=columns,
        chunks=chunks,
    )


def _missing_shards(folder: Path, files: list[Path]) -> Iterator[Problem]:
    """Going by names such as train-00001-of-00004."""
    found = Counter((match[1], int(match[2])) for file in files if (match := _NUMBERED.match(file.name)))
    for (split, promised), present in found.items():
        if present < promised:
            message = f"has only {present:,} of the {promised:,} shards of {split}"
            yield Problem("warning", "missing_shard", folder.name, message)


def _joined_columns(shards: list[TableReport], is_partial: bool) -> tuple[tuple[DataColumn, ...], set[str]]:
    """With the keys of those whose types cannot be reconciled."""
    parts: dict[str, list[tuple[DataColumn, int]]] = {}
    for shard in shards:
        for column in shard.columns:
            parts.setdefault(column.key, []).append((column, shard.rows))
    total = sum(shard.rows for shard in shards)
    columns: list[DataColumn] = []
    mixed = set()
    for key, found in parts.items():
        dtypes = list(dict.fromkeys(column.dtype for column, rows in found if column.nulls != rows))
        dtype = dtypes[0] if dtypes else found[0][0].dtype
        if len(dtypes) > 1 and all(map(is_numeric, dtypes)):
            dtype = "Float64"
        elif len({name.partition("(")[0] for name in dtypes}) > 1:
            dtype = "String"
            mixed.add(key)
        is_counted = not is_partial and all(column.nulls is not None for column, _ in found)
        nulls = total - sum(rows - (column.nulls or 0) for column, rows in found) if is_counted else None
        columns.append(replace(found[0][0], position=len(columns), dtype=dtype, nulls=nulls, storage={}))
    return tuple(columns), mixed


def _listed(folder: Path, files: list[Path], counted: list[TableReport]) -> str:
    if not counted or len(files) > _SHARDS_LISTED:
        return f"{len(files):,}, from {files[0].relative_to(folder)} to {files[-1].relative_to(folder)}"
    return ", ".join(f"{shard.path.relative_to(folder)} ({plural(shard.rows, 'row')})" for shard in counted)
