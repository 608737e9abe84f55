"""The framing of event files: a length and its checksum, then a record and its checksum."""

import re
import struct
from typing import TypeVar

import numpy as np
from google_crc32c import value as crc32c

from trainwatch_core.common import limits
from trainwatch_core.common.arrays import Ints
from trainwatch_core.formats.spans import checksums, numbers_at

_HEADER = struct.Struct("<QI")
HEADER_BYTES, FRAME_BYTES = _HEADER.size, _HEADER.size + 4  # the latter with the checksum after the record
_POSSIBLE_HEADER = re.compile(rb"(?=[^\0].{3}\0{4}|\0[^\0].{2}\0{4})", re.DOTALL)
_MASK_DELTA, _WORD = 0xA282EAD8, 0xFFFFFFFF
Checksum = TypeVar("Checksum", int, Ints)


def _masked(crc: Checksum) -> Checksum:
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & _WORD


_SHORT_HEADER_CHECKSUMS = np.array([_masked(crc32c(length.to_bytes(8, "little"))) for length in range(256)])


def sound_records(data: bytes, final: bool) -> tuple[int, Ints, Ints, int]:
    """The bytes used, the start and end of each record that its checksum confirms, and the count of the rest."""
    used, starts, damaged = _split(data) if len(data) >= _HEADER.size + 4 else (0, np.empty(0, np.int64), 0)
    stops = starts
    if len(starts):
        stops = starts + numbers_at(data, starts - _HEADER.size, "<i8")
        sound = _masked(checksums(data, starts, stops, crc32c)) == numbers_at(data, stops, "<u4")
        damaged += int((~sound).sum())
        if not sound[-1] and not final:  # its bytes may yet be filled in
            used, damaged = int(starts[-1]) - _HEADER.size, damaged - 1
        starts, stops = starts[sound], stops[sound]
    return (len(data), starts, stops, damaged + 1) if final and used < len(data) else (used, starts, stops, damaged)


def length_at(data: bytes, position: int) -> int | None:
    """The length of the record that starts here, if its header is whole and sound."""
    if position + _HEADER.size > len(data):
        return None
    length, checksum = _HEADER.unpack_from(data, position)
    return length if checksum == _masked(crc32c(data[position : position + 8])) else None


def is_sound(record: bytes, checksum: bytes) -> bool:
    return _masked(int(crc32c(record))) == int.from_bytes(checksum, "little")


def short_records_end(data: bytes, shorter_than: int) -> int:
    """Where the whole records at the start of `data` give way to a longer one, or to none. No checksum is tested."""
    position, last_header = 0, len(data) - FRAME_BYTES
    while position <= last_header:
        length = _HEADER.unpack_from(data, position)[0]
        if not 0 < length < shorter_than or position + length > last_header:
            break
        position += length + FRAME_BYTES
    return position


def _split(data: bytes) -> tuple[int, Ints, int]:
    """Where the last whole record ends, where each starts, and how many stretches of junk lay between."""
    headers, ends = _short_records(data)
    breaks = np.append(np.flatnonzero(ends[:-1] != headers[1:]), len(headers) - 1)
    found, position, junk = [headers[:0]], 0, 0
    while position + _HEADER.size + 4 <= len(data):
        first = int(np.searchsorted(headers, position))
        if first < len(headers) and headers[first] == position:  # take the whole chain that starts here
            last = breaks[np.searchsorted(breaks, first)]
            found.append(headers[first : last + 1])
            position = int(ends[last])
        elif (length := length_at(data, position)) is None:
            resumed = next_record(data, position + 1)
            if resumed is None and len(data) < limits.LINE_BYTES:
                break
            junk += 1
            position = resumed or len(data)
        elif (end := position + _HEADER.size + length + 4) <= len(data):
            found.append(np.array([position]))
            position = end
        else:
            break
    return position, np.concatenate(found) + _HEADER.size, junk


def _short_records(data: bytes) -> tuple[Ints, Ints]:
    """Where every sound header of a record under 256 bytes lies, and where that record ends. Scalars are that short."""
    codes = np.frombuffer(data, np.uint8)
    zeros = codes == 0
    for reach in (1, 2, 3):
        zeros = zeros[:-reach] & zeros[reach:]
    headers = np.flatnonzero(zeros[1:])  # seven zero bytes follow
    lengths = codes[headers]
    ends = headers + lengths + _HEADER.size + 4
    sound = (ends <= len(data)) & (numbers_at(data, headers + 8, "<u4") == _SHORT_HEADER_CHECKSUMS[lengths])
    return headers[sound], ends[sound]


def next_record(data: bytes, position: int) -> int | None:
    candidates = (match.start() for match in _POSSIBLE_HEADER.finditer(data, position))
    return next((start for start in candidates if length_at(data, start) is not None), None)
