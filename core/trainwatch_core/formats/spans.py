"""Work on very many short spans of one buffer at once, as the records of a binary log are."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.common.arrays import Ints, Mask

Crc = Callable[[Any, int], int]  # of some bytes, going on from an earlier value, as `zlib.crc32` is
_CRC_BYTES, _ALL_ONES = 4, 0xFFFFFFFF
_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1])


def _at_every_byte(data: bytes | bytearray, dtype: str) -> NDArray[Any]:
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))


def numbers_at(data: bytes, offsets: Ints, dtype: str) -> NDArray[Any]:
    """An offset beyond the end gives the last number."""
    if dtype == "u1":
        return np.frombuffer(data, np.uint8).take(offsets, mode="clip")
    unaligned = _at_every_byte(data, dtype)
    found: NDArray[Any] = unaligned[np.minimum(offsets, len(unaligned) - 1)]
    return found


def joined(data: bytes, starts: Ints, stops: Ints) -> bytes:
    """The spans, which ascend and do not overlap, without what lies between them."""
    edges = np.column_stack((starts, stops)).ravel()
    is_inside = np.tile([False, True], len(starts)).repeat(np.diff(edges, prepend=0))
    kept: NDArray[np.uint8] = np.frombuffer(data, np.uint8, len(is_inside))[is_inside]
    return kept.tobytes()


def digests(data: bytes, starts: Ints, stops: Ints) -> Ints:
    """Equal for spans with equal bytes."""
    lengths, padded = stops - starts, data + bytes(8)
    mixed = lengths.copy()
    for offset in range(0, int(lengths.max(initial=0)), 8):
        mixed ^= numbers_at(padded, starts + offset, "<i8") & _BYTE_MASKS.take(lengths - offset, mode="clip")
        mixed *= 0x2545F4914F6CDD1D
        mixed ^= mixed >> 29
    return mixed


def groups(labels: Ints) -> list[Ints]:
    """The places of each distinct label, in the order of their first appearance."""
    if not len(labels):
        return []
    short = labels.astype(np.uint16)  # NumPy sorts these in two passes, and they seldom collide
    order = np.argsort(short, kind="stable")
    borders = np.flatnonzero(np.diff(labels[order]) != 0)
    if (short[order[borders]] == short[order[borders + 1]]).any():
        order = np.argsort(labels, kind="stable")
        borders = np.flatnonzero(np.diff(labels[order]) != 0)
    return sorted(np.split(order, borders + 1), key=lambda places: places[0])


def match_checksums(data: bytes, starts: Ints, stops: Ints, expected: Ints, crc: Crc, gap_bytes: int) -> Mask:
    """Whether each span has its expected CRC-32. `gap_bytes` of framing, at least four, lie before each span."""
    if not len(starts) or _all_match(data, starts, stops, expected, crc, gap_bytes):
        return np.ones(len(starts), bool)
    found = [crc(data[start:stop], 0) for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    matches: Mask = np.array(found) == expected
    return matches


def _all_match(data: bytes, starts: Ints, stops: Ints, expected: Ints, crc: Crc, gap_bytes: int) -> bool:
    """One call to `crc` for all spans, as a call for each would take longer than all else in reading them.

    A CRC's register starts as all ones, which is the same as starting empty with the first four bytes inverted.
    Feeding it its own contents empties it, and zero bytes leave it empty. So take a copy in which each span opens
    inverted, and is followed by its expected register and then zeros. If all are sound, the register ends empty.
    """
    copy = bytearray(data)
    copy += bytes(_CRC_BYTES)
    gaps, words = _at_every_byte(copy, f"V{gap_bytes}"), _at_every_byte(copy, "<u4")
    gaps[starts[1:] - gap_bytes] = np.void(gap_bytes)
    words[stops] = expected ^ _ALL_ONES
    words[starts] ^= _ALL_ONES
    return crc(np.frombuffer(copy, np.uint8)[starts[0] : stops[-1] + _CRC_BYTES], _ALL_ONES) == _ALL_ONES
