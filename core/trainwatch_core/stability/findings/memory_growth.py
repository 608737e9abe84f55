"""Memory that climbs at a steady pace, as opposed to caches that fill and then hold."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import Curve
from trainwatch_core.stability.describe.samples import Episode
from trainwatch_core.stability.describe.windows import centre
from trainwatch_core.stability.evidence import Evidence, Wording
from trainwatch_core.stability.finding import Finding

_FEWEST_SAMPLES, _FEWEST_STEPS = 24, 100
_STRETCHES = (0.8, 0.3)  # the latest shares of the run that are looked at
_PARTS = 8
_LEAST_GROWTH = 0.05
_STEADY_SHARE = 0.75  # of the pace of the first half, which the second must keep; a high-water mark keeps under half
_SETTLED_SHARE = 0.2  # of the pace that it had
_THINNED_TO = 2048

_GROWS = "{metric} has climbed steadily from {before} to {now} since {began}"
_GROWING = Wording(f"{_GROWS}, by {{pace:rough}} every 1,000 steps.")
_RUNS_OUT = Wording(f"{_GROWS}. At this pace it reaches {{capacity}} near step {{full:count}}.")
_SETTLED = Wording("{metric} climbed from {began}, and had settled by {key:step}.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    memory, after = attempt.curve(metric), 0
    while (
        raised := memory.first_review("climbs", lambda at: _onset(attempt, memory, at) is not None, after)
    ) is not None:
        first = _onset(attempt, memory, raised) or 0
        settled = _settled_at(memory, first, raised)
        span = memory.span_of(Episode(first, raised, settled or 0, settled is not None))
        if settled is None:
            yield Finding("memory_growth", metric, span, _evidence(memory, first, _capacity(attempt, metric)))
            return
        yield Finding("memory_growth", metric, span, _SETTLED.of(key=memory.key(settled)), "harmless")
        after = settled


def _onset(attempt: Attempt, memory: Curve, sample: int) -> int | None:
    for first in (int(sample * (1 - share)) for share in _STRETCHES):
        is_long = attempt.run.counts_epochs or memory.steps_between(first, sample) >= _FEWEST_STEPS
        if is_long and sample - first >= _FEWEST_SAMPLES and _is_steady_climb(_thinned(memory, first, sample)):
            return first
    return None


def _settled_at(memory: Curve, first: int, raised: int) -> int | None:
    slow = _SETTLED_SHARE * _pace(memory, first, raised)
    return memory.first_review("settled", lambda sample: _pace(memory, sample * 3 // 4, sample) < slow, raised)


def _thinned(memory: Curve, first: int, last: int) -> Floats:
    return memory.values[first : last + 1 : 1 + (last - first) // _THINNED_TO]


def _is_steady_climb(values: Floats) -> bool:
    parts = np.sort(values[len(values) % _PARTS :].reshape(_PARTS, -1))
    levels = parts[:, parts.shape[1] // 2]
    growth, gains = levels[-1] - levels[0], np.diff(levels)
    if not growth > _LEAST_GROWTH * levels[0] > 0:
        return False
    is_clear = growth > 3 * np.median(np.abs(np.diff(values, 2)))
    earlier, later = gains[: len(gains) // 2].sum(), gains[-(len(gains) // 2) :].sum()
    keeps_rising = (gains > 0).sum() >= len(gains) - 1
    return bool(is_clear and keeps_rising and later >= _STEADY_SHARE * earlier > 0)


def _pace(memory: Curve, first: int, last: int) -> float:
    """The growth in a step."""
    early, late = map(centre, np.array_split(_thinned(memory, first, last), 2))
    return 2 * (late - early) / max(1, memory.steps_between(first, last))


def _capacity(attempt: Attempt, metric: str) -> float:
    """As the user gave it, or as the Recorder did. A percentage ends at 100."""
    if attempt.thresholds.memory_capacity < np.inf:
        return attempt.thresholds.memory_capacity
    if "%" in metric or {"pct", "percent"} & set(names.words(metric)):
        return 100.0
    stated = (note.fields.get("capacity") for note in attempt.run.notes if note.kind == "memory")
    return next((float(capacity) for capacity in stated if isinstance(capacity, int | float)), np.inf)


def _evidence(memory: Curve, first: int, capacity: float) -> Evidence:
    last = len(memory) - 1
    before, now, pace = float(memory.values[first]), float(memory.values[last]), _pace(memory, first, last)
    if not (now <= capacity < np.inf and pace > 0):
        return _GROWING.of(before=before, now=now, pace=1000 * pace)
    full = step_of(memory.key(last)) + (capacity - now) / pace
    return _RUNS_OUT.of(before=before, now=now, capacity=capacity, full=full)
