"""Drops the rows that a rewritten or replaced file says again."""

import numpy as np
from numpy.typing import NDArray

from trainwatch_core import names
from trainwatch_core.common.arrays import Growing, Ints
from trainwatch_core.formats.batch import LINE, Batch

Digests = NDArray[np.uint64]

_OPENING_ROWS = 2


class RepeatFilter:
    """Remembers a digest of each row. After a rewind, rows are dropped for as long as they match the old ones."""

    def __init__(self) -> None:
        self._digests = Growing(np.uint64)
        self._expected: int | None = None
        self._searches_left = 0
        self.repeated = False  # whether the last rewind began with rows that were known

    def rewind(self) -> None:
        self._expected, self._searches_left, self.repeated = None, _OPENING_ROWS, False

    @property
    def expects_repeats(self) -> bool:
        return bool(self._searches_left) or self._expected is not None

    def remember(self, digests: Digests) -> None:
        """In place of `new_rows`, unless it `expects_repeats`."""
        self._digests.extend(digests)

    def new_rows(self, batch: Batch) -> Batch:
        digests = digests_of(batch)
        known = self._digests.items
        first = 0
        if self._searches_left:  # the new file may open with a row or two that the old one lacked
            tried = digests[: self._searches_left]
            found = next((place for place, digest in enumerate(tried) if (known == digest).any()), None)
            self._searches_left = self._searches_left - len(tried) if found is None else 0
            if found is not None:
                first, self._expected, self.repeated = found, int(np.argmax(known == tried[found])), True
        repeats = 0
        if self._expected is not None:
            expected = known[self._expected : self._expected + batch.size - first]
            different = np.flatnonzero(expected != digests[first : first + len(expected)])
            repeats = int(different[0]) if len(different) else len(expected)
            self._expected += repeats
            if first + repeats < batch.size:
                self._digests.keep_first(self._expected)
                self._expected = None
        is_new = np.ones(batch.size, bool)
        is_new[first : first + repeats] = False
        self._digests.extend(digests[first + repeats :] if repeats else digests)
        return batch.take(is_new)


def digests_of(batch: Batch) -> Digests:
    sums: dict[int, tuple[Ints, Digests]] = {}  # columns that are logged together share their rows
    for name, (rows, values) in batch.columns.items():
        if name != LINE and names.plain(name) not in names.TOTAL_KEYS:  # a resume may raise the total
            salt = np.uint64(hash(name) % (1 << 64) | 1)
            mixed = values.view(np.uint64) ^ salt
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
            mixed *= salt
            if id(rows) in sums:
                mixed += sums[id(rows)][1]
            sums[id(rows)] = rows, mixed
    digests = np.zeros(batch.size, np.uint64)
    for rows, mixed in sums.values():
        digests[slice(None) if len(rows) == batch.size else rows] += mixed
    return digests
