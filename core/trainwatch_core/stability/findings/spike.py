"""One loss that is both surprising and large, as from a junk batch: 6.8 where 2.2 ± 0.3 is normal."""

import itertools
from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.context.plan import explanation
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES, OPENING, WIDEST_WINDOW, Curve, doubt
from trainwatch_core.stability.describe.samples import Episode, next_place
from trainwatch_core.stability.describe.tails import chance_ratios
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import TOTAL_HARM, Finding
from trainwatch_core.stability.shift_findings import harm_of

_LEAST_RISE = 0.25  # of the level, for a run that has no progress to give back
_ALWAYS_LARGE = 100  # times the level, however small beside a huge first loss
_ONE_BATCH, _FIRST_BATCHES, _ROUGHNESS_TO_BATCH = 8, 10, 25  # times the level at most; samples; a factor
_TAIL_KNOWN_AT = 1024  # samples
_CALM_SAMPLES = 5

_SPIKED = "Loss spiked to {first} at {began} (normally {usual} ± {spread:rough})"
_SPIKE, _SPIKE_AND_PEAK = Wording(f"{_SPIKED}."), Wording(f"{_SPIKED}, and peaked at {{peak}}.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)
    spikes = curve.where(("spike", attempt.is_sparse(curve)), lambda samples: _are_spikes(attempt, curve, samples))
    place = int(spikes.searchsorted(curve.inherited))
    for found in itertools.count():
        place = next_place(place, found, len(spikes))
        if place == len(spikes):
            return
        finding, stop = _finding(attempt, metric, int(spikes[place]))
        if not finding.explanation:  # a planned step up is noted where its level shows
            yield finding
        place = int(spikes.searchsorted(stop))


def _least_rises(attempt: Attempt, curve: Curve, levels: Floats) -> Floats:
    by_progress = attempt.thresholds.spike_share * (curve.start - levels)
    by_progress = np.where(
        levels > 0, np.minimum(by_progress, _ALWAYS_LARGE * levels + by_progress / _ALWAYS_LARGE), by_progress
    )
    return np.maximum(by_progress, _LEAST_RISE * np.abs(levels))


def _are_spikes(attempt: Attempt, curve: Curve, samples: Ints) -> Mask:
    readings = curve.reading_before(samples)
    levels = curve.levels[readings]
    rises = curve.values[samples] - levels
    # The opening says little of the noise, but where a sample stands for many batches no luck is this large.
    is_vast = (samples < OPENING) & (levels > 0) & (rises > _ALWAYS_LARGE / 2 * levels) & attempt.is_sparse(curve)
    found: Mask = (samples >= FEWEST_SAMPLES) & (rises > _least_rises(attempt, curve, levels))
    if not found.any():
        return is_vast
    samples, readings, levels, rises = samples[found], readings[found], levels[found], rises[found]
    sigmas = attempt.thresholds.spike_sigmas
    is_surprising = rises > sigmas * doubt(samples) * curve.noise(readings)
    may_be_averaged = curve.has_memory(readings)
    # An average that starts afresh is one batch's loss, and its own opening showed how much those differ.
    opening = np.minimum(readings, _FIRST_BATCHES)
    one_batch = np.fmin(1 + _ROUGHNESS_TO_BATCH * curve.roughness(opening) / curve.levels[opening], 2 * _ONE_BATCH)
    reach = chance_ratios(curve, samples, sigmas)
    reach = np.where(
        readings < _FIRST_BATCHES, _ONE_BATCH * reach, np.fmax(reach, np.where(may_be_averaged, one_batch, 1))
    )
    found[found] = is_surprising & ((levels <= 0) | (levels + rises > reach * levels))
    return found | is_vast


def _has_proved_usual(attempt: Attempt, curve: Curve, sample: int, ratio: float) -> bool:
    """An early jump was judged on few samples, which may not have shown a long tail."""
    if not sample < _TAIL_KNOWN_AT <= len(curve):
        return False
    return bool(1 < ratio < chance_ratios(curve, np.array([_TAIL_KNOWN_AT]), attempt.thresholds.spike_sigmas)[0])


def _finding(attempt: Attempt, metric: str, sample: int) -> tuple[Finding, int]:
    """And the sample from which the next spike may be looked for."""
    curve = attempt.curve(metric)
    reading = curve.reading_before(np.array([sample]))
    level, value, noise = float(curve.levels[reading[0]]), float(curve.values[sample]), float(curve.noise(reading)[0])
    noise = float(np.nan_to_num(noise))  # unknown among the first samples
    calm_below = level + max(float(_least_rises(attempt, curve, curve.levels[reading])[0]) / 2, 3 * noise)
    stop = curve.first_calm(sample, lambda values: values <= calm_below, _CALM_SAMPLES)
    peak = float(curve.values[sample:stop].max())
    wording = _SPIKE_AND_PEAK if peak > value else _SPIKE
    finding = Finding(
        "loss_spike",
        metric,
        curve.span_of(Episode(sample, sample, stop or 0, stop is not None)),
        wording.of(first=value, peak=peak, usual=level, spread=2 * noise),
        "harmless" if stop and _has_proved_usual(attempt, curve, sample, float(np.divide(peak, level))) else "real",
        explanation=explanation(attempt, curve, sample, sample, harm_of(attempt, metric, level, value) >= TOTAL_HARM),
        is_shift=True,
    )
    # By then the level has followed a loss that stays up.
    return finding, min(sample + 2 * WIDEST_WINDOW, len(curve) if stop is None else stop)
