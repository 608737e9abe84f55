"""A policy that leaves its reference. KL grows in every healthy run, so only vast growth counts."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.shifts import rose_at
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_GROWTH = 20  # times its size in the first half of the run
_LEAST = 0.3  # nats; below it the policy is still close to its reference, however fast it moves
_TIMES, _WITHIN = 5, 8

_GREW = Wording("{metric} grew from {usual} to {now} since {began}: the policy is leaving its reference.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)

    def lines(samples: Ints) -> Floats:
        return np.maximum(_GROWTH * curve.highest_earlier(samples), _LEAST)

    def is_high(samples: Ints) -> Mask:
        return (samples >= attempt.fewer_if_sparse(curve, 2 * _WITHIN)) & (curve.values[samples] > lines(samples))

    episodes = curve.episodes(curve.where("high", is_high), _TIMES, _WITHIN, _WITHIN)
    for episode in curve.until_calm(episodes, lambda episode, kls: kls < lines(np.array(episode.first)) / 2, _TIMES):
        at = np.array(episode.raised)
        first = rose_at(curve.values, episode.raised, float(lines(at)) / 4, episode.raised // 2)
        evidence = _GREW.of(usual=float(curve.highest_earlier(at)), now=float(curve.values[at]))
        yield Finding("kl_blowup", metric, curve.span_of(episode._replace(first=first)), evidence)
