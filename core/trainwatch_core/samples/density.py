"""Histograms of many steps on one scale, for a heat map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trainwatch_core.common.arrays import Floats
from trainwatch_core.samples.items import Histogram

_TAIL = 0.002  # of each histogram; so little does not get to stretch the scale


@dataclass(frozen=True, eq=False)
class Density:
    low: float
    high: float
    shares: Floats  # a column for each histogram, the highest values first; 1 is the column's fullest cell


def quantiles_of(histogram: Histogram | None, shares: Sequence[float]) -> Floats | None:
    """None if it is empty, or holds what is no number."""
    below = _shares_below(histogram)
    return None if histogram is None or below is None else np.interp(shares, below, histogram.edges)


def density_of(histograms: Sequence[Histogram | None], rows: int) -> Density | None:
    ends = [own for histogram in histograms if (own := quantiles_of(histogram, (_TAIL, 1 - _TAIL))) is not None]
    if not ends:
        return None
    low, high = float(np.min(ends)), float(np.max(ends))
    margin = (high - low) * 1e-3 or max(abs(low), 1) / 2
    borders = np.linspace(low - margin, high + margin, rows + 1)
    shares = np.zeros((rows, len(histograms)))
    for column, histogram in enumerate(histograms):
        if histogram is not None and (below := _shares_below(histogram)) is not None:
            within = np.diff(np.interp(borders, histogram.edges, below, left=0, right=1))
            shares[::-1, column] = within / (within.max() or 1)
    return Density(low, high, shares)


def _shares_below(histogram: Histogram | None) -> Floats | None:
    if histogram is None or not (np.isfinite(histogram.edges).all() and 0 < histogram.counts.sum() < np.inf):
        return None
    below: Floats = np.r_[0, np.cumsum(histogram.counts)] / histogram.counts.sum()
    return below
