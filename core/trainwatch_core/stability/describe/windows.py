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
    counts = (~np.isnan(ordered)).sum(axis=1, keepdims=True)
    dropped, places = (counts + 1) // 4, np.arange(windows.shape[1])
    is_kept = (places >= dropped) & (places < counts - dropped)
    means: Floats = np.where(is_kept, ordered, 0).sum(axis=1) / (counts - 2 * dropped)[:, 0]
    return means


def centre(values: Floats) -> float:
    dropped = (len(values) + 1) // 4
    return float(np.sort(values)[dropped : len(values) - dropped].mean()) if len(values) else np.nan


def jitters(windows: Floats, lag: int = 1) -> Floats:
    """The standard deviation of each row's noise over `lag` samples. Neither a trend nor a step adds to it."""
    changes = windows[:, lag:] - windows[:, :-lag]
    return centres(np.abs(changes[:, lag:] - changes[:, :-lag])) / _SIGMAS_IN_A_BEND
