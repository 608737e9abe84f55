"""TensorBoard event files: length-prefixed, checksummed protocol buffers, read without TensorFlow."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from trainwatch_core import limits, names
from trainwatch_core.arrays import Ints
from trainwatch_core.formats.base import Format, ReadOptions
from trainwatch_core.formats.batch import Batch, Column, rows_with

_HEADER = struct.Struct("<QI")
_TIME_BYTES = 9
_POSSIBLE_HEADER = re.compile(rb"(?=[^\0].{3}\0{4}|\0[^\0].{2}\0{4})", re.DOTALL)

# Field numbers in event.proto, summary.proto and tensor.proto.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_VALUE = _TAG = _DTYPE = 1
_SIMPLE_VALUE, _TENSOR = 2, 8
_CONTENT, _FLOAT_VALUES, _DOUBLE_VALUES = 4, 5, 6
_TENSOR_TYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 19: "<f2"}

Checksums = TypeVar("Checksums", int, Ints)


class _Scalar(NamedTuple):
    tag: str
    dtype: str
    offset: int


def _masked(crc: Checksums) -> Checksums:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _length_at(data: bytes, position: int) -> int | None:
    """The length of the record that starts here, if its header is whole and sound."""
    if position + _HEADER.size > len(data):
        return None
    length, checksum = _HEADER.unpack_from(data, position)
    return length if checksum == _masked(crc32c(data[position : position + 8])) else None


class EventFile(Format):
    name = "tfevents"
    hole = b"\0" * 64
    longest_unit = limits.DOCUMENT_BYTES

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._lengths: dict[bytes, int] = {}

    @classmethod
    def evidence_at(cls, head: bytes, options: ReadOptions) -> int | None:
        return None if _length_at(head, 0) is None else -1

    def parse(self, data: bytes, final: bool) -> tuple[int, list[Batch]]:
        used, starts, records = self._split(data)
        batches = []
        if records:
            stops = starts + np.fromiter(map(len, records), np.int64, len(records))
            checksums = _masked(np.fromiter(map(crc32c, records), np.int64, len(records)))
            sound = checksums == _numbers_at(data, stops, "<u4")
            if not sound[-1] and not final:  # its bytes may yet be filled in
                used, starts, stops, sound = int(starts[-1]) - _HEADER.size, starts[:-1], stops[:-1], sound[:-1]
            self.skipped += int((~sound).sum())
            timed = sound & (stops - starts > _TIME_BYTES) & (_numbers_at(data, starts, "u1") == _WALL_TIME << 3 | 1)
            batches = [self._batch(data, starts[timed], stops[timed])] if timed.any() else []
        if final and used < len(data):
            self.skipped += 1
            used = len(data)
        return used, batches

    def _split(self, data: bytes) -> tuple[int, Ints, list[bytes]]:
        """The whole records, where each starts, and where the last ends."""
        starts, records = [], []
        position, size, known_length = 0, len(data), self._lengths.get
        while (start := position + 12) + 4 <= size:
            length = known_length(data[position:start]) or self._learn_length(data, position)
            if length is None:
                resumed = _next_record(data, position + 1)
                if resumed is None and size < limits.LINE_BYTES:
                    break
                self.skipped += 1
                position = resumed or size
            elif start + length + 4 <= size:
                position = start + length + 4
                starts.append(start)
                records.append(data[start : position - 4])
            else:
                break
        return position, np.array(starts, np.int64), records

    def _batch(self, data: bytes, starts: Ints, stops: Ints) -> Batch:
        """Records of one tag differ only in time, step and value, so each tag's layout is decoded just once."""
        steps, summaries = _steps(data, starts)
        tag_ends = np.minimum(summaries + 6 + _numbers_at(data, summaries + 5, "u1"), stops)
        rows_by_opening: dict[bytes, list[int]] = defaultdict(list)
        for row, opening in enumerate(map(data.__getitem__, map(slice, summaries.tolist(), tag_ends.tolist()))):
            rows_by_opening[opening].append(row)
        places: dict[tuple[str, str], list[Ints]] = defaultdict(list)
        for opening, listed in rows_by_opening.items():
            rows = np.array(listed)
            scalars = self._decode(data[starts[rows[0]] : stops[rows[0]]])
            if len(scalars) == 1 and _is_one_short_value(opening, stops[rows] - summaries[rows]):
                places[scalars[0][:2]].append(summaries[rows] + scalars[0].offset - (summaries - starts)[rows[0]])
                continue
            for row in listed:
                for scalar in scalars if row == listed[0] else self._decode(data[starts[row] : stops[row]]):
                    places[scalar[:2]].append(starts[row : row + 1] + scalar.offset)
        batch, every_row = Batch(len(starts)), np.arange(len(starts))
        batch.add("step", Column(every_row, steps.astype(np.float64)))
        batch.add("time", Column(every_row, _numbers_at(data, starts + 1, "<f8")))
        for (tag, dtype), found in places.items():
            offsets = np.sort(np.concatenate(found))
            with np.errstate(invalid="ignore"):
                values = _numbers_at(data, offsets, dtype).astype(np.float64)
            name = f"{tag} (tag)" if names.plain(tag) in ("step", "time", *names.RANK_KEYS) else tag
            batch.add(name, Column(np.searchsorted(starts, offsets) - 1, values))
        return batch.take(rows_with(batch, [name for name in batch.columns if name not in ("step", "time")]))

    def _learn_length(self, data: bytes, position: int) -> int | None:
        length = _length_at(data, position)
        if length is not None and length < 4096:
            self._lengths[data[position : position + 12]] = length
        return length

    def _decode(self, record: bytes) -> list[_Scalar]:
        try:
            return list(_scalars(record))
        except (IndexError, ValueError):
            self.skipped += 1
            return []


def _is_one_short_value(opening: bytes, sizes: Ints) -> bool:
    """Whether these records are a summary of one value, whose lengths and tag the opening holds in full."""
    keys = _SUMMARY << 3 | 2, _VALUE << 3 | 2, _TAG << 3 | 2
    is_summary = len(opening) > 6 and tuple(opening[0:6:2]) == keys and opening[3] == opening[1] - 2 < 126
    return is_summary and bool((sizes == opening[1] + 2).all())


def _numbers_at(data: bytes, offsets: Ints, dtype: str) -> NDArray[Any]:
    unaligned: NDArray[Any] = np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))
    found: NDArray[Any] = unaligned[np.minimum(offsets, len(unaligned) - 1)]
    return found


def _next_record(data: bytes, position: int) -> int | None:
    candidates = (match.start() for match in _POSSIBLE_HEADER.finditer(data, position))
    return next((start for start in candidates if _length_at(data, start) is not None), None)


def _steps(data: bytes, starts: Ints) -> tuple[Ints, Ints]:
    """Each event's step, a varint that follows its time unless it is 0, and where its next field starts."""
    going = _numbers_at(data, starts + _TIME_BYTES, "u1") == _STEP << 3
    steps, positions = np.zeros(len(starts), np.int64), starts + _TIME_BYTES + going
    for shift in range(0, 64, 7):
        if not going.any():
            break
        septets = _numbers_at(data, positions, "u1").astype(np.int64) * going
        steps |= (septets & 0x7F) << shift
        positions, going = positions + going, septets >= 0x80
    return steps, positions


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("endless varint")


def _fields(data: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and end of each field of a message."""
    while position < end:
        key, start = _varint(data, position)
        if key & 7 == 0:
            position = _varint(data, start)[1]
        elif key & 7 == 2:
            length, start = _varint(data, start)
            position = start + length
        elif key & 7 in (1, 5):
            position = start + (8 if key & 7 == 1 else 4)
        else:
            raise ValueError("unknown wire type")
        if position > end:
            raise ValueError("a field overruns its message")
        yield key >> 3, start, position


def _scalars(record: bytes) -> Iterator[_Scalar]:
    for number, *summary in _fields(record, 0, len(record)):
        for inner, *value in _fields(record, *summary) if number == _SUMMARY else ():
            spans = {field: (start, end) for field, start, end in _fields(record, *value)} if inner == _VALUE else {}
            if _TAG not in spans:
                continue
            tag = record[slice(*spans[_TAG])].decode(errors="replace")
            dtype, span = "<f4", spans.get(_SIMPLE_VALUE)
            if _TENSOR in spans:
                tensor = {field: (start, end) for field, start, end in _fields(record, *spans[_TENSOR])}
                dtype = _TENSOR_TYPES.get(record[tensor[_DTYPE][0]], "") if _DTYPE in tensor else ""
                span = tensor.get(_CONTENT) or tensor.get(_FLOAT_VALUES) or tensor.get(_DOUBLE_VALUES)
            if dtype and span and span[1] - span[0] == int(dtype[2]):
                yield _Scalar(tag, dtype, span[0])
