"""A loss scale that runs down. A healthy one halves and doubles about one level, and trainers die at their minimum."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Effect, Finding

_FALL = 256

_RAN_DOWN = Wording("The loss scale has run down from {best:g} to {now:g} since {began}: overflows keep coming.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)

    def is_low(samples: Ints) -> Mask:
        scales = curve.values[samples]
        return (
            (scales > 0)
            & (scales <= 1)
            & (scales * _FALL <= np.maximum.accumulate(curve.levels)[curve.reading_before(samples)])
        )

    for episode in curve.episodes(curve.where("low", is_low), calm=16):
        best = float(curve.levels[: curve.reading_before(np.array(episode.first)) + 1].max())
        first = int(np.flatnonzero(curve.values[: episode.first] >= best / 4).max(initial=-1)) + 1
        evidence = _RAN_DOWN.of(best=best, now=float(curve.values[episode.first : episode.stop].min()))
        effect: Effect = "harmless" if episode.is_over else "real"
        yield Finding("loss_scale", metric, curve.span_of(episode._replace(first=first)), evidence, effect)
