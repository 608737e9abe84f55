"""Robust statistics of the samples that lie just before each of many places."""

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints

_SIGMAS_IN_A_BEND = 1.72  # the typical size of a second difference of normal noise


def windows_before(values: Floats, ends: Ints, widths: Ints, widest: int) -> Floats:
    """A row for each end, with the latest value first. A narrower window is filled up with NaN."""
    back = np.arange(widest)
    windows: Floats = values.take(ends[:, None] - 1 - back, mode="clip")
    if widths.min(initial=widest) < widest:
        windows[back >= widths[:, None]] = np.nan
    return windows


def centres(windows: Floats) -> Floats:
    """The mean of the middle half of each row.

    Like a median it ignores outliers. Unlike one, it does not flip between 0 and 1 on a reward of only those.
    """
    ordered = np.sort(windows, axis=1)  # NaN sorts last
    counts = (~np.isnan(ordered)).sum(axis=1)
    return _means_between(ordered, (counts + 1) // 4, counts - (counts + 1) // 4)


def _means_between(rows: Floats, starts: Ints, stops: Ints) -> Floats:
    places = np.arange(rows.shape[1])
    is_kept = (places >= starts[:, None]) & (places < stops[:, None])
    means: Floats = np.where(is_kept, rows, 0).sum(axis=1) / (stops - starts)
    return means


def centre(values: Floats) -> float:
    dropped = (len(values) + 1) // 4
    return float(np.sort(values)[dropped : len(values) - dropped].mean()) if len(values) else np.nan


def jitters(windows: Floats) -> Floats:
    """The standard deviation of each row's noise from one sample to the next. Neither a trend nor a step adds to it."""
    return centres(np.abs(np.diff(windows, 2))) / _SIGMAS_IN_A_BEND


def growths(windows: Floats, lag: int) -> Floats:
    """How many times larger each row's noise is over `lag` samples than over one.

    A learning curve bends upwards all by itself, so only the bends the other way are taken for noise.
    """

    def downward_bend(lag: int) -> Floats:
        changes = windows[:, lag:] - windows[:, :-lag]
        bends = np.sort(changes[:, lag:] - changes[:, :-lag], axis=1)
        counts = (~np.isnan(bends)).sum(axis=1)
        return -_means_between(bends, counts // 10, counts // 3)  # the very lowest may be one step's

    return np.maximum(downward_bend(lag), 0) / np.abs(downward_bend(1))
