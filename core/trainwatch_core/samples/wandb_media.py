"""The tables, images and histograms of a W&B run."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from trainwatch_core.common import limits
from trainwatch_core.common.lenient_json import value_in
from trainwatch_core.formats.protobuf_schema import decoded
from trainwatch_core.formats.wandb.blocks import records_in
from trainwatch_core.formats.wandb.schema import SAMPLE_TYPES, key_of, messages
from trainwatch_core.samples.items import ImageSample, Sample, SampleSet
from trainwatch_core.samples.rows import text_samples
from trainwatch_core.samples.store import SampleStore, file_inside, naming_failures
from trainwatch_core.samples.tracker_values import OPENING_ROWS, TYPE_MARK, counter_in, histograms_in, whole_number

_PIECE_BYTES = 1 << 19
_KEPT_FIELDS = ("path", "caption", "filenames", "captions")


class WandbSamples(SampleStore[dict[str, Any] | tuple[int, int, int]]):
    """A place is what names a file. For a histogram, which lies in the log, it is a piece of that and a row in it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._files = path.parent / "files"
        self._offset = 0
        self._piece_bytes = _PIECE_BYTES
        self._rows_seen = 0
        self._counter: str | None = None
        self._counted_row = b""  # the latest that has the counter

    def scan(self) -> bool:
        used, rows, is_full = self._piece(self._offset, self._piece_bytes)
        for row in rows[: max(0, OPENING_ROWS - self._rows_seen)]:
            self._counter = counter_in(_fields(row)) if self._counter is None else self._counter
        marks = _marks_of(self._counter) if self._counter else ()
        for number, row in enumerate(rows):
            if any(mark in row for mark in marks):
                self._counted_row = row
            if TYPE_MARK in row:
                self._note_row(_fields(row), (self._offset, used, number))
        self._rows_seen += len(rows)
        self._offset += used
        self._piece_bytes = _PIECE_BYTES if used or not is_full else 2 * self._piece_bytes
        return is_full and self._piece_bytes <= limits.DOCUMENT_BYTES

    def _piece(self, offset: int, size: int) -> tuple[int, list[bytes], bool]:
        """The bytes that were used, the rows in them, and whether the file goes on."""
        with naming_failures(self.path), self.path.open("rb") as file:
            file.seek(offset)
            data = file.read(size)
        framed = records_in(data, offset, final=False)
        records = decoded(messages()["Records"], framed.joined)
        return framed.used, records.history[:] if records else [], len(data) == size

    def _note_row(self, fields: dict[str, Any], in_log: tuple[int, int, int]) -> None:
        """A table is often logged by itself, just after the row that has the trainer's step."""
        counted = _fields(self._counted_row).get(self._counter, 0) if self._counter else fields.get("_step")
        if (step := whole_number(counted)) is None:
            return
        for name, logged in _objects_in(fields).items():
            if kind := SAMPLE_TYPES.get(str(logged["_type"])):
                of_files = {key: logged[key] for key in _KEPT_FIELDS if key in logged}
                self._note(kind, name, step, in_log if kind == "histogram" else of_files)

    def _read(self, of: SampleSet, place: dict[str, Any] | tuple[int, int, int]) -> list[Sample]:
        if isinstance(place, tuple):
            offset, size, number = place
            rows = self._piece(offset, size)[1][number : number + 1]
            return [own for row in rows for own in histograms_in(_objects_in(_fields(row)).get(of.name, {}))]
        return self._table(str(place.get("path"))) if of.kind == "text" else self._images(place)

    def _table(self, path: str) -> list[Sample]:
        data = file_inside(self._files, path)
        with naming_failures(self._files / path):
            table = json.loads(data)
            try:
                columns, rows = list(map(str, table["columns"])), table["data"][-limits.SAMPLES_OF_A_STEP :]
                return text_samples([dict(zip(columns, row, strict=False)) for row in rows])
            except (KeyError, TypeError) as error:
                raise ValueError("not a table of W&B's") from error

    def _images(self, logged: dict[str, Any]) -> list[Sample]:
        paths, captions = logged.get("filenames"), logged.get("captions")
        if not isinstance(paths, list):
            paths, captions = [logged.get("path")], [logged.get("caption")]
        by_slot = dict(enumerate(captions)) if isinstance(captions, list) else {}
        return [
            ImageSample(slot, str(by_slot.get(slot) or ""), partial(file_inside, self._files, str(path)))
            for slot, path in enumerate(paths)
        ]


def _marks_of(key: str) -> set[bytes]:
    """How a row spells the key, be it flat or nested: behind its length, so that `step` is not found in `_step`."""
    spellings = key.encode(), key.rpartition("/")[2].encode()
    return {bytes([len(spelling) % 128]) + spelling for spelling in spellings}


def _fields(row: bytes) -> dict[str, Any]:
    history = decoded(messages()["History"], row)
    return {key_of(item): value_in(item.json) for item in history.items} if history else {}


def _objects_in(fields: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Newer versions give each member of an object an item of its own."""
    objects = {key: value for key, value in fields.items() if isinstance(value, dict) and "_type" in value}
    for key, value in fields.items():
        name, _, member = key.rpartition("/")
        if f"{name}/_type" in fields:
            objects.setdefault(name, {})[member] = value
        elif name.endswith("/packedBins"):
            objects.setdefault(name.removesuffix("/packedBins"), {}).setdefault("packedBins", {})[member] = value
    return {name: logged for name, logged in objects.items() if "_type" in logged}
