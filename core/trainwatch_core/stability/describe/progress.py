"""Whether a curve has left the place where it began."""

from typing import NamedTuple

import numpy as np

from trainwatch_core.common.arrays import Floats
from trainwatch_core.stability.describe.curve import Curve

_CLEAR_SIGMAS = 4.5
_THINNED_TO = 4096


class Gain(NamedTuple):
    level: float  # of the later half
    spread: float  # of its samples
    gain: float  # from the opening to the later half, or 0 if noise could explain it
    error: float  # of the best measure of that gain


def progress_of(curve: Curve, sample: int) -> Gain:
    """Openings of every length are tried, as a short one sees a quick gain and a long one a small gain."""
    values = curve.values[: sample + 1 : 1 + sample // _THINNED_TO]
    later = values[len(values) // 2 :]
    sizes = 2 ** np.arange(int(np.log2(len(values) // 2)) + 1)
    level, spread = float(later.mean()), float(later.std(ddof=1))
    gains = np.cumsum(values[: sizes[-1]])[sizes - 1] / sizes - level
    errors = spread * np.sqrt(1 / sizes + 1 / len(later))
    clear = np.where(np.abs(gains) > _CLEAR_SIGMAS * errors, gains, 0)
    return Gain(level, spread, float(clear.max() or clear.min()), float(errors[-1]))


def clear_change(earlier: Floats, later: Floats) -> float:
    """From the one mean to the other, or 0 if noise could explain it. A trend within them is no noise."""
    if min(len(earlier), len(later)) < 3:
        return 0.0
    noise = np.sqrt(np.mean(np.r_[np.diff(earlier), np.diff(later)] ** 2) / 2)
    change = float(later.mean() - earlier.mean())
    return change if abs(change) > _CLEAR_SIGMAS * noise * np.sqrt(1 / len(earlier) + 1 / len(later)) else 0.0


def has_learnt(curve: Curve, key: int, least_share: float) -> bool:
    """Whether by then its level had improved on its first value by that share, and by more than its noise."""
    count = curve.count_before(key + 1)
    if count < 2:
        return False
    reading = curve.reading_before(np.array([count]))
    level = float(curve.levels[reading[0]]) if count > 4 else float(curve.values[count - 1])
    opening = curve.start if curve.inherited else max(curve.start, float(curve.values[0]))
    if not opening - level > least_share * abs(opening):
        return False
    return count <= 4 or not opening - level <= 3 * curve.noise(reading)[0]
