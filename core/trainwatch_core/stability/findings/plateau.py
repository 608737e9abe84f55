"""After real progress, the later half of a long run has brought none."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import Curve
from trainwatch_core.stability.describe.progress import has_learnt
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_FEWEST_SAMPLES = 1000
_SAME_LEVEL, _REAL_PROGRESS = 0.01, 0.1  # of the level

_LEVELLED_OFF = Wording("Loss has stayed near {level} since {began}.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)

    def is_level(sample: int) -> bool:
        then, now = _level(curve, sample // 2), _level(curve, sample)
        return abs(then - now) < _SAME_LEVEL * abs(now) and has_learnt(curve, curve.key(sample), _REAL_PROGRESS)

    if (raised := curve.first_review("level", is_level, after=_FEWEST_SAMPLES)) is None:
        return
    level = _level(curve, raised)
    stop = curve.first_review("falls", lambda at: level - _level(curve, at) > 3 * _SAME_LEVEL * abs(level), raised)
    ended = None if stop is None else curve.key(stop)
    yield Finding(
        "plateau",
        metric,
        Span(curve.key(raised // 2), curve.key(raised), ended),
        _LEVELLED_OFF.of(level=level),
        "harmless",
    )


def _level(curve: Curve, sample: int) -> float:
    """Over the last eighth of the samples up to there, which is finer than one reading."""
    first, last = curve.reading_before(np.array([sample * 7 // 8, sample]))
    return float(curve.levels[first : last + 1].mean())
