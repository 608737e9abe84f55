"""Questions about a whole history. They are asked each time it has grown by a tenth, which keeps their cost linear."""

import numpy as np

from trainwatch_core.common.arrays import Floats, Mask

_REVIEWS = np.geomspace(8, 1e12, 270).astype(np.int64)
_LEAST_NOISE = 1e-4  # of the level
MAY_HAVE_MOVED_SIGMAS, MOVED_SIGMAS = 3, 4.5


def at_reviews(start: int, stop: int) -> Mask:
    due = np.zeros(stop - start, bool)
    due[_REVIEWS[(start <= _REVIEWS) & (stop > _REVIEWS)] - start] = True
    return due


def strongest_change(values: Floats) -> tuple[float, float]:
    """How far the later half lies from the opening samples, in standard errors, and the error of the best estimate."""
    later = values[len(values) // 2 :]
    sizes = 2 ** np.arange(int(np.log2(len(values) // 2)) + 1)
    openings = np.cumsum(values[: sizes[-1]])[sizes - 1] / sizes
    level = later.mean()
    errors = np.maximum(later.std(ddof=1), _LEAST_NOISE * abs(level)) * np.sqrt(1 / sizes + 1 / len(later))
    return float(np.fmax.reduce(np.abs(openings - level) / errors, initial=0)), float(errors[-1])
