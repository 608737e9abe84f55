"""A loss that is higher after a resume than before it, and stays so: something was not restored."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES, WIDEST_WINDOW
from trainwatch_core.stability.describe.rises import chance_rise
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.describe.shifts import Shift
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_LASTING_STEPS = 50  # a fresh optimizer's bump is over by then
_LEAST_JUMP = 0.05  # of the level
_MENDING = 0.15

_JUMPED = Wording("Loss jumped from {before} to {now} when the run resumed at {began}, and stays there.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)
    first = curve.inherited
    if not FEWEST_SAMPLES < first < len(curve) - FEWEST_SAMPLES:
        return
    origin = curve.reading_before(np.array([first]))
    base = float(curve.levels[origin[0]])
    is_dense = not attempt.is_sparse(curve)
    line = base + max(_LEAST_JUMP * abs(base), float(chance_rise(curve, origin, origin, is_dense, is_dense)[0]))
    shift = Shift(
        curve, int(origin[0]), base, first, first + FEWEST_SAMPLES, min(len(curve), first + 2 * WIDEST_WINDOW)
    )
    for sample in shift.ages():
        if not (attempt.run.counts_epochs or curve.steps_between(first, sample) >= _LASTING_STEPS):
            continue
        now = shift.level_at(sample)
        if min(now, shift.level) > line and not shift.is_mending_at(sample, _MENDING):
            healed = np.flatnonzero((curve.seen > sample) & (curve.levels < base + (now - base) / 3))
            ended = curve.key(curve.seen[healed[0]] - 1) if len(healed) else None
            yield Finding(
                "resume_jump",
                metric,
                Span(curve.key(first), curve.key(sample), ended),
                _JUMPED.of(before=base, now=now),
            )
            return
