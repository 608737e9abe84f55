"""A folder with a file for each step or image: that of TRL, verl, kohya, ai-toolkit or the Recorder."""

import io
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from trainwatch_core.common import limits
from trainwatch_core.common.lenient_json import object_in
from trainwatch_core.samples.folder_layouts import FolderLayout
from trainwatch_core.samples.items import ImageSample, Sample, SampleSet
from trainwatch_core.samples.rows import text_samples
from trainwatch_core.samples.store import SampleStore, file_inside, naming_failures

_SLOTS_OF_A_RANK = 10_000


class SampleFolder(SampleStore[tuple[str, int]]):
    """A place is a file's name and its slot."""

    def __init__(self, path: Path, layout: FolderLayout) -> None:
        super().__init__(path)
        self._layout = layout
        self._seen: set[str] = set()

    def scan(self) -> bool:
        file_names: set[str] = set()
        with suppress(OSError):
            file_names = set(os.listdir(self.path))  # noqa: PTH208 - a Path for each would cost five times as much
        if not file_names >= self._seen:  # the trainer keeps only its latest, or began again
            self._entries, self._seen = {}, set()
        for file_name in sorted(file_names - self._seen):
            self._note_file(file_name)
        self._seen = file_names
        return False

    def _note_file(self, file_name: str) -> None:
        for file in self._layout:
            if match := file.pattern.fullmatch(file_name):
                said = match.groupdict()
                slot = int(said.get("rank") or 0) * _SLOTS_OF_A_RANK + int(said.get("slot") or 0)
                name = said.get("name") or self.path.name
                self._note(file.kind, name, int(said["step"]), (file_name, slot), slot, bool(said.get("epoch")))

    def _read(self, of: SampleSet, place: tuple[str, int]) -> list[Sample]:
        file_name, slot = place
        if of.kind == "images":
            return [ImageSample(slot, "", partial(file_inside, self.path, file_name))]
        data = file_inside(self.path, file_name)
        with naming_failures(self.path / file_name):
            return text_samples(_parquet_rows(data) if file_name.endswith(".parquet") else _json_rows(data))


def _parquet_rows(data: bytes) -> list[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(io.BytesIO(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > limits.SAMPLE_FILE_BYTES:
            raise OverflowError
        batches = file.iter_batches(limits.SAMPLES_OF_A_STEP, use_threads=False)
        return next((batch.to_pylist() for batch in batches), [])
    except OverflowError as error:
        raise ValueError(f"unpacks to more than the limit of {limits.SAMPLE_FILE_BYTES >> 20} MiB") from error
    except (pa.ArrowException, OSError) as error:
        raise ValueError("not a whole Parquet file; it may still be being written") from error


def _json_rows(data: bytes) -> list[dict[str, Any]]:
    lines, rows = data.splitlines(), []
    for number, line in enumerate(lines[: limits.SAMPLES_OF_A_STEP], 1):
        if (row := object_in(line.decode("utf-8-sig", "replace"))) is not None:
            rows.append(row)
        elif line.strip() and number < len(lines):  # the last may be half written
            raise ValueError(f"line {number:,} is not a JSON object")
    if not rows:
        raise ValueError("holds no whole row; it may still be being written")
    return rows
