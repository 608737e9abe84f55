"""A policy that has stopped exploring. One that earns more grows surer of itself too, but slowly, and not for good."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.progress import has_learnt
from trainwatch_core.stability.describe.samples import Episode
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_IN_A_ROW = 8
_LEFT, _NONE_LEFT = 0.1, 0.02  # of its earlier level
_SUDDEN = 128  # samples

_FELL = Wording("The policy's entropy fell from {usual} to {now} since {began}: it has stopped exploring.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve, rewards = attempt.curve(metric), attempt.curve(attempt.roles.reward)
    times = attempt.fewer_if_sparse(curve, _IN_A_ROW)

    def streaks_under(share: float) -> list[Episode]:
        def is_low(samples: Ints) -> Mask:
            values = curve.values[samples]
            return (samples >= times) & (values >= 0) & (values < share * curve.highest_earlier(samples))

        return curve.episodes(curve.where(("low", share), is_low), times)

    def usual_before(streak: Episode) -> float:
        return float(curve.highest_earlier(np.array(streak.first)))

    def onset_of(streak: Episode) -> int:
        return int(np.flatnonzero(np.abs(curve.values[: streak.first]) > usual_before(streak) / 2)[-1]) + 1

    def is_unearned(streak: Episode) -> bool:
        is_sudden = streak.raised - onset_of(streak) < min(_SUDDEN, onset_of(streak) / 2)
        return is_sudden or not has_learnt(rewards, curve.key(streak.raised), 0)

    streaks = sorted([*filter(is_unearned, streaks_under(_LEFT)), *streaks_under(_NONE_LEFT)])
    for streak in curve.until_calm(streaks, lambda streak, values: values > 2 * _LEFT * usual_before(streak), times):
        evidence = _FELL.of(usual=usual_before(streak), now=float(curve.values[streak.raised]))
        yield Finding("entropy_collapse", metric, curve.span_of(streak._replace(first=onset_of(streak))), evidence)
