"""Rows that are far longer than the rest."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

_KEPT = 100_000
_LEAST_LENGTH = 1_000  # characters; no shorter row troubles any model
_TIMES_MEDIAN, _TIMES_P95 = 10, 4
_QUARTILE_SPANS = 3  # Tukey's far fence, taken on a log scale since lengths of text have a long tail


def bound_of(quantiles: Mapping[str, float]) -> float:
    spread = quantiles["p75"] / max(1.0, quantiles["p25"])
    fence = quantiles["p75"] * spread**_QUARTILE_SPANS
    return max(_LEAST_LENGTH, _TIMES_MEDIAN * quantiles["p50"], _TIMES_P95 * quantiles["p95"], fence)


class LongRows:
    """Keeps the longest rows, since what is too long is known only at the end."""

    def __init__(self) -> None:
        self._rows = self._lengths = np.empty(0, np.int64)

    def add(self, first_row: int, lengths: NDArray[np.int64]) -> None:
        places = np.flatnonzero(lengths > _LEAST_LENGTH)
        self._rows = np.concatenate([self._rows, first_row + places])
        self._lengths = np.concatenate([self._lengths, lengths[places]])
        if self._rows.size > 2 * _KEPT:
            longest = np.argpartition(self._lengths, -_KEPT)[-_KEPT:]
            self._rows, self._lengths = self._rows[longest], self._lengths[longest]

    def beyond(self, bound: float) -> NDArray[np.int64]:
        return np.sort(self._rows[self._lengths > bound])
