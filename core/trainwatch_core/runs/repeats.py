"""Drops the rows that a rewritten or replaced file says again."""

import numpy as np

from trainwatch_core import names
from trainwatch_core.arrays import Growing
from trainwatch_core.formats.batch import LINE, Batch


class RepeatFilter:
    """Remembers a digest of each row. After a rewind, rows are dropped for as long as they match the old ones."""

    def __init__(self) -> None:
        self._digests = Growing(np.uint64)
        self._expected: int | None = None
        self._searching = False
        self.repeated = False  # whether the last rewind began with rows that were known

    def rewind(self) -> None:
        self._expected, self._searching, self.repeated = None, True, False

    def new_rows(self, batch: Batch) -> Batch:
        digests = _digests(batch)
        known = self._digests.items
        if self._searching:
            matches = np.flatnonzero(known == digests[0])
            self._searching, self.repeated = False, bool(len(matches))
            self._expected = int(matches[0]) if len(matches) else None
            if self._expected is None:
                self._digests.keep_first(0)
        repeats = 0
        if self._expected is not None:
            expected = known[self._expected : self._expected + batch.size]
            different = np.flatnonzero(expected != digests[: len(expected)])
            repeats = int(different[0]) if len(different) else len(expected)
            self._expected += repeats
            if repeats < batch.size:
                self._digests.keep_first(self._expected)
                self._expected = None
        self._digests.extend(digests[repeats:])
        return batch.take(np.arange(batch.size) >= repeats) if repeats else batch


def _digests(batch: Batch) -> "np.typing.NDArray[np.uint64]":
    digests = np.zeros(batch.size, np.uint64)
    for name, (rows, values) in batch.columns.items():
        if name != LINE and names.plain(name) not in names.TOTAL_KEYS:  # a resume may raise the total
            salt = np.uint64(hash(name) % (1 << 64) | 1)
            mixed = (values.view(np.uint64) ^ salt) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * salt
            digests[slice(None) if len(rows) == batch.size else rows] += mixed
    return digests
