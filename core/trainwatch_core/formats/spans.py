"""Work on very many short spans of one buffer at once, as the records of a binary log are."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.common.arrays import Ints

_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1])


def numbers_at(data: bytes, offsets: Ints, dtype: str) -> NDArray[Any]:
    """An offset beyond the end gives the last number."""
    if dtype == "u1":
        return np.frombuffer(data, np.uint8).take(offsets, mode="clip")
    unaligned = np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))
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
    order = np.argsort(labels, kind="stable")
    borders = np.flatnonzero(np.diff(labels[order]) != 0)
    return sorted(np.split(order, borders + 1), key=lambda places: places[0])


def checksums(data: bytes, starts: Ints, stops: Ints, crc: Callable[[bytes], int]) -> Ints:
    spans = zip(starts.data, stops.data, strict=True)  # yields plain integers, with no list of them
    return np.fromiter((crc(data[start:stop]) for start, stop in spans), np.int64, len(starts))
