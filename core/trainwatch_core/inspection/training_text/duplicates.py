"""Rows that are the same, found through a 64-bit hash of each: 8 bytes a row, and 8 more while they are sorted."""

import re
from array import array

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.report import FIRST_FEW

_IDENTIFIER = re.compile(r"(.*[_ ])?(id|uid|uuid|idx|index)|__index_level_\d+__|unnamed: 0|column_1", re.IGNORECASE)
_BLOCK = 1 << 20


def is_identifier(column: str) -> bool:
    """Two rows that differ only in such a column teach the same."""
    return bool(_IDENTIFIER.fullmatch(column))


class Duplicates:
    def __init__(self) -> None:
        self._hashes = array("q")

    def add(self, row_hashes: NDArray[np.uint64]) -> None:
        self._hashes.frombytes(row_hashes.tobytes())

    def found(self) -> tuple[int, list[int]]:
        """How many rows repeat an earlier one, and the first few of them."""
        hashes = np.frombuffer(self._hashes, np.int64)
        ordered = np.sort(hashes)
        starts = range(0, len(ordered), _BLOCK)
        count = sum(int(np.count_nonzero(np.diff(ordered[start : start + _BLOCK + 1]) == 0)) for start in starts)
        rows: list[int] = []
        seen = np.zeros(len(ordered) // 8 + 1, np.uint8)  # a bit for each place in `ordered`
        for start in starts if count else ():
            block = hashes[start : start + _BLOCK]
            places = np.searchsorted(ordered, block)
            is_repeat = np.ones(len(block), bool)
            is_repeat[np.unique(places, return_index=True)[1]] = False
            bits = (1 << places % 8).astype(np.uint8)
            is_repeat |= seen[places // 8] & bits > 0
            np.bitwise_or.at(seen, places // 8, bits)
            rows += (start + np.flatnonzero(is_repeat)[:FIRST_FEW]).tolist()
            if len(rows) >= min(count, FIRST_FEW):
                break
        return count, rows[:FIRST_FEW]
