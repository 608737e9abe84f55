"""Completions that teach nothing: all get one reward, or all are cut off. For a step or two that is chance."""

from collections.abc import Iterator

from trainwatch_core.common.arrays import Ints
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Effect, Finding

_ALL_GROUPS, _ALL_COMPLETIONS = 0.98, 0.95
_STREAK = 10

_NO_SPREAD = Wording("All completions of a prompt get the same reward since {began}, so nothing is learnt.")
_ALL_CLIPPED = Wording("Completions have hit the length limit since {began}: {share:.0%} are cut off.")


def equally_rewarded(attempt: Attempt, metric: str) -> Iterator[Finding]:
    logged, is_share = attempt.logged(metric), metric == attempt.roles.zero_std_share
    hits = logged.where("equal", lambda at: logged.values[at] >= _ALL_GROUPS if is_share else logged.values[at] == 0)
    return _streaks(attempt, metric, hits, "no_reward_spread", _NO_SPREAD)


def cut_off(attempt: Attempt, metric: str) -> Iterator[Finding]:
    logged = attempt.logged(metric)
    hits = logged.where("cut", lambda at: (logged.values[at] >= _ALL_COMPLETIONS) & (logged.values[at] <= 1))
    return _streaks(attempt, metric, hits, "completions_clipped", _ALL_CLIPPED)


def _streaks(attempt: Attempt, metric: str, hits: Ints, kind: str, wording: Wording) -> Iterator[Finding]:
    logged = attempt.logged(metric)
    for streak in logged.rare_streaks(hits, attempt.fewer_if_sparse(logged, _STREAK)):
        # A model may have to learn to stop, or to earn anything at all.
        effect: Effect = "harmless" if streak.first < FEWEST_SAMPLES and streak.is_over else "real"
        yield Finding(
            kind, metric, logged.span_of(streak), wording.of(share=float(logged.values[streak.raised])), effect
        )
