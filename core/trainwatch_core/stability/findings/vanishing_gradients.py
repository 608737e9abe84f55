"""Gradient norms that have fallen to next to nothing, though the loss has not: dead units, or a detached graph."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.samples import Episode
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_IN_A_ROW = 5
_CONVERGED = 0.02  # of the first loss
_RECOVERED = 10  # times the line

_VANISHED = Wording("Gradient norm is {now} since {began}, from {usual}.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve, losses, decay = attempt.curve(metric), attempt.curve(attempt.roles.loss), attempt.thresholds.gradient_decay

    def is_tiny(samples: Ints) -> Mask:
        return np.abs(curve.values[samples]) < decay * curve.level_before(samples // 2)

    def has_a_loss(streak: Episode) -> bool:
        """A loss of next to nothing has no gradient. If it collapsed, that is a finding of its own."""
        recent = np.abs(losses.before(curve.key(streak.raised), _IN_A_ROW - 1))
        return not len(recent) or bool(np.median(recent) > _CONVERGED * abs(losses.start))

    def is_calm(streak: Episode, values: Floats) -> Mask:
        return values > _RECOVERED * decay * curve.usual_at(streak.first // 2)

    streaks = filter(has_a_loss, curve.rare_streaks(curve.where("tiny", is_tiny), _IN_A_ROW))
    for streak in curve.until_calm(streaks, is_calm, _IN_A_ROW):
        evidence = _VANISHED.of(now=float(curve.values[streak.raised]), usual=curve.usual_at(streak.first // 2))
        yield Finding("vanishing_gradients", metric, curve.span_of(streak), evidence)
