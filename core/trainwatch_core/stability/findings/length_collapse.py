"""Completions that shrink to a fraction of their length, as when a policy drops its reasoning."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.progress import clear_change
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_IN_A_ROW = 8
_LEFT, _NEXT_TO_NONE = 0.25, 0.1  # of the longest that they have usually been
_STILL_USUAL = 0.75
_SHORTEST_USUAL, _EMPTY = 16, 3  # tokens
_COMPARED = 32  # samples
_MOSTLY_CUT = 0.5

_FELL = Wording("Completions shrank from {usual:count} to {now:count} tokens since {began}.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)
    rewards, cut = attempt.logged(attempt.roles.reward), attempt.logged(attempt.roles.clipped_share)
    times = attempt.fewer_if_sparse(curve, _IN_A_ROW)

    def longest(samples: Ints) -> Floats:
        return np.maximum.accumulate(curve.levels)[curve.reading_before(samples)]

    def is_short(samples: Ints) -> Mask:
        usual = longest(samples)
        return (samples >= times) & (usual >= _SHORTEST_USUAL) & (curve.values[samples] < _LEFT * usual)

    streaks = curve.episodes(curve.where("short", is_short), times)
    for streak in curve.until_calm(streaks, lambda own, values: values > longest(np.array(own.first)) / 2, times):
        usual = float(longest(np.array(streak.first)))
        onset = int(np.flatnonzero(curve.values[: streak.first] > _STILL_USUAL * usual)[-1]) + 1
        now = float(curve.values[streak.first : streak.stop][-times:].mean())
        began, raised = curve.key(onset), curve.key(streak.raised)
        # A model that learns to stop, or to be brief, earns more for it and still says something.
        is_rewarded = clear_change(rewards.before(began, _COMPARED), rewards.before(raised, _IN_A_ROW)) > 0
        were_cut = cut.before(began, _COMPARED)
        has_learnt_to_stop = len(were_cut) and were_cut.mean() >= _MOSTLY_CUT
        is_sound = now > _EMPTY and (has_learnt_to_stop or (is_rewarded and now > _NEXT_TO_NONE * usual))
        span = curve.span_of(streak._replace(first=onset))
        evidence = _FELL.of(usual=usual, now=now)
        yield Finding("length_collapse", metric, span, evidence, "harmless" if is_sound else "real")
