"""A training loss that never had a good level: it rose from its first value, as under a learning rate far too high.

A moving average climbs from zero too, a running mean from one lucky batch, and a value loss with its values. So the
rise is doubtful unless it is plainly none of those.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES, OPENING
from trainwatch_core.stability.describe.shifts import shifts_at
from trainwatch_core.stability.describe.windows import centre
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.shift_findings import finding_of

_OPENING = 256  # samples, each of which has a reading
_LEAP = 3  # times the sample before
_VAST = 1000  # times the first value
_SIGMAS = 8

_ROSE = Wording("Loss diverging from its first value ({best} → {now}).")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)
    if attempt.is_resumed or len(curve) <= FEWEST_SAMPLES or not (first := float(curve.values[0])) > 0:
        return
    levels, large = curve.levels[:_OPENING], first * attempt.thresholds.divergence_share / 0.6
    high = np.flatnonzero(levels > first + large)
    shift = next(shifts_at(curve, high, np.zeros_like(high), np.full(len(high), large)), None)
    if shift is None or shift.first >= OPENING:
        return
    readings = np.arange(shift.raised, min(len(levels), shift.stop or _OPENING))
    values = curve.values[:_OPENING]
    has_leapt = (np.maximum.accumulate(np.r_[0, values[1:] / values[:-1]]) > _LEAP)[readings]
    is_exploding = (levels[readings] > _VAST * first) & (levels[readings] > _LEAP**2 * levels[readings // 2])
    # Memory is assumed of the opening, so this is true once as many readings again have shown none.
    looks_independent = np.cumsum(curve.has_memory(np.arange(len(levels))))[readings] < 0.45 * readings
    is_no_average = has_leapt if attempt.is_sparse(curve) else looks_independent
    before = values[: max(1, shift.first)]
    error = curve.noise(readings) / levels[readings] / min(len(before), 2 * FEWEST_SAMPLES) ** 0.5
    is_clear = (np.log(levels[readings] / centre(before)) > _SIGMAS * error) | (levels[readings] > _VAST * curve.start)
    is_plain = is_exploding | (is_no_average & is_clear)

    finding = finding_of(attempt, metric, shift, "divergence", _ROSE, large)
    if is_plain.any():
        raised = curve.key(readings[is_plain.argmax()])
        checkups = (checkup if checkup.key >= raised else checkup._replace(harm=0) for checkup in finding.checkups)
        yield replace(finding, span=finding.span._replace(raised=raised), checkups=tuple(checkups))
    else:
        early = (checkup for checkup in finding.checkups if checkup.key <= curve.keys[:_OPENING][-1])
        yield replace(finding, effect="doubtful", checkups=tuple(checkup._replace(harm=0) for checkup in early))
