"""A loss that grows vastly in size. It is all that can be said of one that may rise, or of one part of a loss."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import Curve
from trainwatch_core.stability.describe.samples import Episode
from trainwatch_core.stability.describe.shifts import ages, rose_at
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Checkup, Finding

_SUSTAINED, _WARM_UP = 6, 20  # samples
_GROWTH, _BEYOND_DOUBT = 10, 10_000  # times its size in the first half of the run

_GREW = Wording("{metric} growing in size since {began} ({best} → {now}).")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)

    def is_large(samples: Ints) -> Mask:
        sizes = np.abs(curve.values[samples])
        found: Mask = (samples >= _WARM_UP) & (sizes > _GROWTH * curve.highest_earlier(samples))
        found[found] = sizes[found] > _GROWTH * _usual(curve, samples[found])
        return found

    def is_calm(episode: Episode, values: Floats) -> Mask:
        return np.abs(values) <= _GROWTH / 2 * _usual(curve, np.array([episode.first]))

    for episode in curve.until_calm(curve.episodes(curve.where("large", is_large), _SUSTAINED), is_calm, _WARM_UP):
        usual, sizes = float(_usual(curve, np.array([episode.first]))[0]), np.abs(curve.values[: episode.stop])
        first = rose_at(sizes, episode.raised, _GROWTH / 2 * usual, episode.raised // 2)
        checkups = tuple(
            Checkup(curve.key(sample), float(sizes[sample - _SUSTAINED : sample].min()) / (_BEYOND_DOUBT * usual))
            for sample in ages(first, episode.raised, episode.stop)
            if attempt.has_lasted(curve, first, sample)
        )
        span, evidence = (
            curve.span_of(episode._replace(first=first)),
            _GREW.of(best=usual, now=float(sizes[episode.raised])),
        )
        yield Finding("divergence", metric, span, evidence, is_shift=True, is_sudden=False, checkups=checkups)


def _usual(curve: Curve, samples: Ints) -> Floats:
    """A policy's loss hovers about zero, so its noise is part of its size."""
    usual = np.fmax(curve.highest_earlier(samples), curve.noise(curve.reading_before(samples // 2)))
    return np.where(usual > 0, usual, np.inf)
