"""A training loss that never had a good level: it rose from its first value, as under a learning rate far too high.

A moving average climbs from zero too, a running mean from one lucky batch, and a value loss with its values. So the
rise is doubtful unless it is plainly none of those.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES, OPENING
from trainwatch_core.stability.describe.shifts import Shift, shifts_at
from trainwatch_core.stability.describe.windows import centre
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.shift_findings import finding_of

_WATCHED = 256  # samples, each of which has a reading of its own
_RISE = 1.7  # of the first value, in units of `divergence_share`
_LEAP = 3  # times the sample before
_VAST = 1000  # times the first value
_SIGMAS = 8

_ROSE = Wording("Loss diverging from its first value ({best} → {now}).")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)
    if attempt.is_resumed or len(curve) <= FEWEST_SAMPLES or not curve.values[0] > 0:
        return
    first = float(curve.values[0])
    large = first * _RISE * attempt.thresholds.divergence_share
    high = np.flatnonzero(curve.levels[:_WATCHED] > first + large)
    shift = next(shifts_at(curve, high, np.zeros_like(high), np.full(len(high), large)), None)
    if shift is None or shift.first >= OPENING:
        return
    finding = replace(finding_of(attempt, metric, shift, "divergence", _ROSE, large), number=1)
    samples = np.arange(shift.raised, min(len(curve), shift.stop or _WATCHED, _WATCHED))
    if len(plain := samples[_is_plain(attempt, shift, samples)]):
        raised = curve.key(plain[0])
        checkups = (checkup if checkup.key >= raised else checkup._replace(harm=0) for checkup in finding.checkups)
        yield replace(finding, span=finding.span._replace(raised=raised), checkups=tuple(checkups))
    else:
        early = (checkup for checkup in finding.checkups if checkup.key <= curve.keys[:_WATCHED][-1])
        yield replace(finding, effect="doubtful", checkups=tuple(checkup._replace(harm=0) for checkup in early))


def _is_plain(attempt: Attempt, shift: Shift, samples: Ints) -> Mask:
    """Whether by each sample the rise is clear of the noise, and is not how an average begins."""
    curve, values = shift.curve, shift.curve.values[:_WATCHED]
    levels, before = curve.levels[samples], values[: max(1, shift.first)]
    if attempt.is_sparse(curve):
        is_no_average = np.maximum.accumulate(np.r_[0, values[1:] / values[:-1]])[samples] > _LEAP
    else:
        # The opening counts as having memory, so this takes as many readings again that show none.
        looks_independent = np.cumsum(curve.has_memory(np.arange(len(values))))[samples] < 0.45 * samples
        is_no_average = looks_independent | (samples >= _stepped_up_by(shift))
    error = curve.noise(samples) / levels / min(len(before), 2 * FEWEST_SAMPLES) ** 0.5
    is_clear = (np.log(levels / centre(before)) > _SIGMAS * error) | (levels > _VAST * curve.start)
    is_exploding = (levels > _VAST * values[0]) & (levels > _LEAP**2 * curve.levels[samples // 2])
    plain: Mask = is_exploding | (is_no_average & is_clear)
    return plain


def _stepped_up_by(shift: Shift) -> float:
    """When it had left a level at a stroke and stayed. An average that one huge batch has lifted would have faded."""
    sample, values = shift.first + OPENING, shift.curve.values
    if shift.first < OPENING // 4 or sample >= len(values) or not shift.is_sudden_at(sample):
        return np.inf
    is_high = shift.level_at(sample) > 2 * centre(values[: shift.first])
    return sample if is_high and not shift.has_eased_at(sample) else np.inf
