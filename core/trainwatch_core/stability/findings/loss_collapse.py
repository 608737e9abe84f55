"""A loss that is suddenly a hundredth of what it was, or zero.

Zero means that the labels are masked, or that a NaN is being logged as 0. Next to nothing means that they leak.
"""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.context.plan import explanation
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES
from trainwatch_core.stability.describe.samples import Episode
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Effect, Finding

_DROP = 50  # so that noise cannot hide a hundredfold drop
_CONVERGED = 1000  # a loss that many times under its start may well be rounded to zero
_LEVEL_AMONG = 4  # samples, within which it had not even halved
_LASTING = 5  # a few batches without labels are no reason to cancel a job

_FELL_TO_ZERO = Wording("Loss fell from {usual} to {now} at {began}.")
_FELL = Wording(
    "Loss fell at once from {usual} to {now} at {began}.",
    "Look for labels that leak into the inputs, a missing causal mask, or data that repeats.",
)


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)

    def is_tiny(samples: Ints) -> Mask:
        levels = curve.level_before(np.maximum(samples - FEWEST_SAMPLES, 0))  # or a short level would follow it down
        return np.abs(curve.values[samples]) * _DROP <= levels

    def is_zero(streak: Episode, count: int) -> bool:
        stop = max(streak.raised + 1, streak.first + count)
        return stop <= len(curve) and not curve.values[streak.first : stop].any()

    def is_a_collapse(streak: Episode) -> bool:
        usual = curve.usual_at(streak.first)
        was_level = streak.first >= _LEVEL_AMONG and curve.usual_at(streak.first - _LEVEL_AMONG) < 2 * usual
        return usual * _CONVERGED > abs(curve.start) and (was_level or is_zero(streak, FEWEST_SAMPLES))

    def is_calm(streak: Episode, values: Floats) -> Mask:
        return np.abs(values) * _DROP > 2 * curve.usual_at(streak.first)

    rewards = attempt.logged(attempt.roles.reward)  # a policy's loss is zero while its rewards are equal
    collapses = filter(is_a_collapse, curve.rare_streaks(curve.where("tiny", is_tiny), FEWEST_SAMPLES))
    for streak in curve.until_calm(collapses, is_calm, FEWEST_SAMPLES):
        figures = {"usual": curve.usual_at(streak.first), "now": float(curve.values[streak.first])}
        if is_zero(streak, FEWEST_SAMPLES):
            effect: Effect = (
                "fatal" if is_zero(streak, _LASTING) and not rewards.count_before(curve.key(streak.raised)) else "real"
            )
            yield Finding("loss_collapse", metric, curve.span_of(streak), _FELL_TO_ZERO.of(**figures), effect)
        else:
            reason = explanation(attempt, curve, streak.first, streak.raised, is_a_wreck=True)
            effect = "harmless" if reason else "real"
            yield Finding("loss_collapse", metric, curve.span_of(streak), _FELL.of(**figures), effect, reason)
