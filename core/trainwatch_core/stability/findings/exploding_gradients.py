"""Gradient norms far above their own past. Their absolute size depends on the model, and says nothing.

A lone large norm is everyday training. A burst is not, nor leaps that come again and again, nor vast slow growth.
"""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.context.plan import explanation
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES, WIDEST_WINDOW, Curve
from trainwatch_core.stability.describe.samples import Episode
from trainwatch_core.stability.describe.shifts import rose_at
from trainwatch_core.stability.describe.tails import chance_ratios
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_TIMES, _BURST_WITHIN, _LEAPS_WITHIN = 3, 5, 512  # samples

_GREW = Wording("Gradient norm up {factor:rough}× since {began} ({usual} → {now}).")
_LEAPT = Wording("Gradient norm has leapt {count:count} times since {began}, from {usual} to as much as {peak}.")


def growth(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve, factor = attempt.curve(metric), attempt.thresholds.gradient_growth

    def is_vast(samples: Ints) -> Mask:
        earlier = curve.highest_earlier(samples)
        return (samples >= WIDEST_WINDOW) & (earlier > 0) & (curve.level_before(samples) > factor**2 * earlier)

    def usual_before(episode: Episode) -> float:
        first = np.array(episode.first)
        recent, earlier = float(curve.level_before(_a_while_before(first))), float(curve.highest_earlier(first))
        return earlier if recent > factor**2 * earlier > 0 else recent

    def is_calm(episode: Episode, values: Floats) -> Mask:
        return values <= usual_before(episode) * factor / 3

    bursts = curve.episodes(_above(curve, factor, sigmas=3), _TIMES, _BURST_WITHIN, _BURST_WITHIN)
    drifts = curve.episodes(curve.where("vast", is_vast))
    episodes = [episode for episode in bursts + drifts if not _is_taking_off(attempt, curve, episode.raised)]
    for episode in curve.until_calm(sorted(episodes), is_calm, _BURST_WITHIN):
        usual, now = usual_before(episode), float(curve.values[episode.first : episode.raised + 1].max())
        first = rose_at(curve.values, episode.raised, 2 * usual, episode.raised // 2 - _TIMES)
        reason = explanation(attempt, curve, first, episode.raised, is_a_wreck=now > factor**2 * usual)
        span, evidence = (
            curve.span_of(episode._replace(first=first)),
            _GREW.of(factor=now / usual, usual=usual, now=now),
        )
        yield Finding("exploding_gradients", metric, span, evidence, "harmless" if reason else "real", reason)


def leaps(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)
    high = _above(curve, attempt.thresholds.gradient_growth**2, sigmas=5)
    starts = high[(np.diff(high, prepend=-_BURST_WITHIN) >= _BURST_WITHIN)]
    for episode in curve.episodes(starts, _TIMES, _LEAPS_WITHIN, _LEAPS_WITHIN):
        count = int(np.diff(starts.searchsorted([episode.first, episode.stop]))[0])
        usual, peak = curve.usual_at(episode.first), float(curve.values[episode.first : episode.stop].max())
        evidence = _LEAPT.of(count=count, usual=usual, peak=peak)
        yield Finding("exploding_gradients", metric, curve.span_of(episode), evidence, number=1)


def _a_while_before(samples: Ints) -> Ints:
    """Norms that grow by a tenth a step drag their own level along."""
    return np.maximum(samples - np.clip(samples // 4, _BURST_WITHIN, WIDEST_WINDOW), 0)


def _above(curve: Curve, factor: float, sigmas: float) -> Ints:
    def is_above(samples: Ints) -> Mask:
        ratios = curve.values[samples] / curve.level_before(_a_while_before(samples))
        found: Mask = (samples > 0) & np.isfinite(ratios) & (ratios > factor)
        if found.any():
            found[found] = ratios[found] > chance_ratios(curve, _a_while_before(samples[found]), sigmas)
        return found

    return curve.where(("above", factor), is_above)


def _is_taking_off(attempt: Attempt, curve: Curve, sample: int) -> bool:
    """Gradients grow as a new model leaves its first plateau, and then the loss is not rising."""
    losses = attempt.curve(attempt.roles.loss).before(curve.key(sample), WIDEST_WINDOW)
    return sample < WIDEST_WINDOW and len(losses) > 1 and bool(losses[1:][-FEWEST_SAMPLES:].min() <= losses[0])
