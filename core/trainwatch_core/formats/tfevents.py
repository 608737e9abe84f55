"""TensorBoard event files: length-prefixed, checksummed protocol buffers, read without TensorFlow."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from google_crc32c import value as crc32c

from trainwatch_core import limits
from trainwatch_core.arrays import Floats, Ints
from trainwatch_core.formats.base import Format, ReadOptions
from trainwatch_core.formats.batch import Batch, Column

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_POSSIBLE_HEADER = re.compile(rb"(?=[^\0].{3}\0{4}|\0[^\0].{2}\0{4})", re.DOTALL)

# Field numbers in event.proto, summary.proto and tensor.proto.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_VALUE = _TAG = _DTYPE = 1
_SIMPLE_VALUE, _TENSOR = 2, 8
_CONTENT, _FLOAT_VALUES, _DOUBLE_VALUES = 4, 5, 6
_TENSOR_TYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 19: "<f2"}


class _Scalar(NamedTuple):
    tag: str
    dtype: str
    offset: int


def _masked_crc(data: bytes) -> int:
    crc: int = crc32c(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _length_at(data: bytes, position: int) -> int | None:
    """The length of the record that starts here, if its header is whole and sound."""
    if position + _HEADER.size > len(data):
        return None
    length, checksum = _HEADER.unpack_from(data, position)
    return length if checksum == _masked_crc(data[position : position + 8]) else None


class EventFile(Format):
    name = "tfevents"
    hole = b"\0" * 64
    longest_unit = limits.DOCUMENT_BYTES

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._lengths: dict[bytes, int] = {}
        self._layouts: dict[bytes, _Scalar] = {}

    @classmethod
    def evidence_at(cls, head: bytes, options: ReadOptions) -> int | None:
        return None if _length_at(head, 0) is None else -1

    def parse(self, data: bytes, final: bool) -> tuple[int, list[Batch]]:
        places: dict[tuple[str, str], list[int]] = defaultdict(list)
        starts: list[int] = []
        steps: list[int] = []
        position, known_lengths, layouts = 0, self._lengths, self._layouts
        step, step_field = 0, b"\xff"
        while position + 16 <= len(data):
            start = position + 12
            length = known_lengths.get(data[position:start]) or self._learn_length(data, position)
            if length is not None and start + length + 4 > len(data):
                break
            record = data[start : start + (length or 0)]
            if length is None or _CHECKSUM.unpack_from(data, start + length)[0] != _masked_crc(record):
                resumed = _next_record(data, position + 1)
                if resumed is None and len(data) < limits.LINE_BYTES:
                    break  # the bytes may yet be filled in
                self.skipped += 1
                position = resumed or len(data)
                continue
            position = start + length + 4
            # Records of one tag differ only in time, step and value, so the layout of each tag is decoded once.
            summary = 9 + len(step_field)
            if record[9:summary] != step_field:
                step, summary = _step_of(record)
                step_field = record[9:summary] or b"\xff"
            opening = record[summary : summary + 6 + record[summary + 5]] if length > summary + 5 else b""
            if known := layouts.get(opening):
                places[known[:2]].append(start + summary + known[2])
            elif scalars := self._decode(record, summary, opening):
                for scalar in scalars:
                    places[scalar[:2]].append(start + scalar.offset)
            else:
                continue
            starts.append(start)
            steps.append(step)
        if final and position < len(data):
            self.skipped += 1
            position = len(data)
        return position, [_gather(data, np.array(starts, np.int64), steps, places)] if starts else []

    def _learn_length(self, data: bytes, position: int) -> int | None:
        length = _length_at(data, position)
        if length is not None and length < 4096:
            self._lengths[data[position : position + 12]] = length
        return length

    def _decode(self, record: bytes, summary: int, opening: bytes) -> list[_Scalar]:
        try:
            scalars = list(_scalars(record)) if record[0] == _WALL_TIME << 3 | 1 else []
        except (IndexError, ValueError):
            self.skipped += 1
            return []
        usual = len(opening) > 6 and opening[0] == _SUMMARY << 3 | 2 and opening[1] == len(record) - summary - 2 < 128
        if len(scalars) == 1 and usual and opening[3] == opening[1] - 2 and len(self._layouts) < limits.METRICS:
            self._layouts[opening] = scalars[0]._replace(offset=scalars[0].offset - summary)
        return scalars


def _next_record(data: bytes, position: int) -> int | None:
    candidates = (match.start() for match in _POSSIBLE_HEADER.finditer(data, position))
    return next((start for start in candidates if _length_at(data, start) is not None), None)


def _step_of(record: bytes) -> tuple[int, int]:
    """An event's step, which follows its time unless it is 0, and where the next field starts."""
    if record[9:10] != bytes([_STEP << 3]):
        return 0, 9
    try:
        step, end = _varint(record, 10)
    except (IndexError, ValueError):
        return 0, 9
    return step - (1 << 64) if step >> 63 else step, end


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


def _gather(data: bytes, starts: Ints, steps: list[int], places: dict[tuple[str, str], list[int]]) -> Batch:
    def values_at(offsets: Ints, dtype: str) -> Floats:
        unaligned = np.ndarray(len(data) - int(dtype[2]) + 1, dtype, data, strides=(1,))
        with np.errstate(invalid="ignore"):
            values: Floats = unaligned[offsets].astype(np.float64)
        return values

    every_row = np.arange(len(starts))
    batch = Batch(len(starts))
    batch.add("step", Column(every_row, np.array(steps, np.float64)))
    batch.add("time", Column(every_row, values_at(starts + 1, "<f8")))
    for (tag, dtype), found in places.items():
        offsets = np.array(found, np.int64)
        name = f"{tag} (tag)" if tag in ("step", "time", "rank") else tag
        batch.add(name, Column(np.searchsorted(starts, offsets) - 1, values_at(offsets, dtype)))
    return batch
