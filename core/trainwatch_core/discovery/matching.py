"""Tells from their losses whether two logs are of one job."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from trainwatch_core.discovery.openings import Opening

_LOSSES_COMPARED = 8
_FEWEST_EQUAL = 3
_SHARE_EQUAL = 0.75
_FLOAT32_ERROR = 2e-7
_MOST_DECIMALS = 7
_TELLING_TOLERANCE = 1e-4  # a value this exact is evidence at any step; a rounder one only at the same step
_CONTRADICTING_RATIO = 1.5


class LossIndex:
    """The opening losses of many logs, in the order of their values."""

    def __init__(self, openings: Sequence[Opening]) -> None:
        values = np.concatenate([np.empty(0), *(opening.losses for opening in openings)])
        steps = np.concatenate([np.empty(0), *(opening.steps[: len(opening.losses)] for opening in openings)])
        owners = np.repeat(np.arange(len(openings)), [len(opening.losses) for opening in openings])
        order = np.argsort(values)
        self._values, self._steps, self._owners = values[order], steps[order], owners[order]

    def matches(self, opening: Opening) -> dict[int, int]:
        """The logs that hold this opening's first losses, by their place in the index, each with how many it holds."""
        reach = self._steps.max(initial=0) + 1
        first_steps = dict(zip(opening.losses[::-1].tolist(), opening.steps[: len(opening.losses)][::-1], strict=True))
        points = sorted((step, value) for value, step in first_steps.items() if np.isfinite(value))[:_LOSSES_COMPARED]
        equal: Counter[int] = Counter()
        for step, value in points:
            tolerance = _tolerance(value)
            near = slice(*np.searchsorted(self._values, (value - tolerance, value + tolerance)))
            is_placed = (np.abs(self._steps[near] - step) <= 1) | (tolerance <= _TELLING_TOLERANCE)
            equal.update(set(self._owners[near][is_placed].tolist()))
        needed = max(_FEWEST_EQUAL, _SHARE_EQUAL * sum(step <= reach for step, _ in points))
        return {owner: count for owner, count in equal.items() if count >= needed}


def _tolerance(value: float) -> float:
    """Half of the last digit that was printed."""
    decimals = next((count for count in range(_MOST_DECIMALS) if round(value, count) == value), _MOST_DECIMALS)
    return max(0.51 * 10.0**-decimals, _FLOAT32_ERROR * abs(value))


def contradict(one: Opening, other: Opening) -> bool:
    """Whether their losses over the same steps are too far apart for one to be a mean or one rank of the other."""
    if not (len(one.losses) and len(other.losses)):
        return False
    first, last = max(one.steps.min(), other.steps.min()), min(one.steps.max(), other.steps.max())
    shared = [
        side.losses[(side.steps >= first) & (side.steps <= last) & np.isfinite(side.losses)] for side in (one, other)
    ]
    if min(map(len, shared)) < _FEWEST_EQUAL:
        return False
    smaller, larger = sorted(float(np.median(np.abs(losses))) for losses in shared)
    return larger > _CONTRADICTING_RATIO * smaller
