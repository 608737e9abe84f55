"""A loss that runs to minus infinity: 0.7, then -70, then -7,000. The model has found a way to cheat."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_FAR, _BEYOND_DOUBT = 30, 10_000  # times the size of its first values
_STILL_FALLING = 1.8  # times the level of half a run ago; a likelihood that is learnt levels off

_UNBOUNDED = Wording(
    "{metric} has fallen from {start} to {now}, and shows no sign of a floor.",
    "Check the loss's sign and inputs: labels outside 0 to 1, logits taken for log-probabilities, a variance near 0.",
)


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)
    size = max(abs(curve.start), abs(float(curve.values[0]))) if len(curve) else np.inf
    far = np.flatnonzero(curve.levels < -_FAR * size)
    falling = far[curve.levels[far] < _STILL_FALLING * curve.level_before(curve.seen[far] // 2)]
    if len(falling):
        lowest = float(curve.levels[falling].min())
        yield Finding(
            "divergence",
            metric,
            Span(curve.key(int(np.argmax(curve.values < -size))), curve.key(curve.seen[falling[0]] - 1)),
            _UNBOUNDED.of(start=curve.start, now=lowest),
            effect="fatal" if lowest < -_BEYOND_DOUBT * size else "real",
        )
