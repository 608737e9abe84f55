"""Completions that teach nothing: all get one reward, or all are cut off. For a step or two that is chance."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES
from trainwatch_core.stability.describe.samples import Episode
from trainwatch_core.stability.describe.windows import windows_before
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Effect, Finding

_ALL_GROUPS, _ALL_COMPLETIONS = 0.98, 0.95
_STREAK = 10
_AVERAGED, _CALM = 24, 3

_NO_SPREAD = Wording("All completions of a prompt get the same reward since {began}, so nothing is learnt.")
_ALL_CLIPPED = Wording("Completions have hit the length limit since {began}: {share:.0%} are cut off.")


def equally_rewarded(attempt: Attempt, metric: str) -> Iterator[Finding]:
    logged, is_share = attempt.logged(metric), metric == attempt.roles.zero_std_share
    hits = logged.where("equal", lambda at: logged.values[at] >= _ALL_GROUPS if is_share else logged.values[at] == 0)
    for streak in logged.rare_streaks(hits, attempt.fewer_if_sparse(logged, _STREAK)):
        yield Finding("no_reward_spread", metric, logged.span_of(streak), _NO_SPREAD.of(), _effect_of(streak))


def cut_off(attempt: Attempt, metric: str) -> Iterator[Finding]:
    """A streak shows a sudden change. Where most were always cut, no streak is rare, and it takes a long average."""
    logged = attempt.logged(metric)

    def is_all(shares: Floats) -> Mask:
        return (shares >= _ALL_COMPLETIONS) & (shares <= 1)

    def averages(samples: Ints) -> Floats:
        means: Floats = windows_before(logged.values, samples + 1, samples + 1, _AVERAGED).mean(axis=1)
        return means

    hits = logged.where("cut", lambda at: is_all(logged.values[at]))
    lasting = logged.episodes(logged.where("long cut", lambda at: is_all(logged.values[at]) & is_all(averages(at))))
    episodes = [
        *logged.rare_streaks(hits, attempt.fewer_if_sparse(logged, _STREAK)),
        *(own._replace(first=int(hits[hits.searchsorted(own.first + 1 - _AVERAGED)])) for own in lasting),
    ]
    in_order = sorted(episodes, key=lambda episode: episode.raised)
    for episode in logged.until_calm(in_order, lambda _, shares: ~is_all(shares), _CALM):
        evidence = _ALL_CLIPPED.of(share=float(np.mean(logged.values[episode.first : episode.raised + 1])))
        yield Finding("completions_clipped", metric, logged.span_of(episode), evidence, _effect_of(episode))


def _effect_of(episode: Episode) -> Effect:
    """A model may have to learn to stop, or to earn anything at all."""
    return "harmless" if episode.first < FEWEST_SAMPLES and episode.is_over else "real"
