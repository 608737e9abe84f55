"""Validation loss climbs from its best while training loss goes on falling. A gap between the two is normal."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.rises import rises_from_best
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Effect, Finding
from trainwatch_core.stability.shift_findings import afresh_where_explained, finding_of

_TRAINING_GAIN = 0.05

_OVERFITS = Wording(
    "Validation loss rose from {best} at {began} to {latest} while training loss fell from {then} to {now}."
)


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve, training = attempt.curve(metric), attempt.curve(attempt.roles.loss)

    def least_rise(origins: Ints, readings: Ints) -> Floats:
        return attempt.thresholds.overfit_rise * curve.size_at_stake(origins, readings)

    def find_since(since: int) -> Iterator[Finding]:
        for shift in rises_from_best(curve, least_rise, since) if len(training) else ():
            best = since + int(np.argmin(curve.values[since : shift.raised]))
            finding = finding_of(attempt, metric, shift, "overfitting", _OVERFITS, np.inf)
            counts = training.keys.searchsorted([curve.key(best), finding.span.raised], "right")
            then, now = training.level_before(counts).tolist()
            if now != 0 and now < then - _TRAINING_GAIN * abs(then):
                evidence = _OVERFITS.of(best=float(curve.values[best]), latest=shift.level, then=then, now=now)
                effect: Effect = "real" if shift.stop is None else "harmless"
                yield replace(
                    finding,
                    span=finding.span._replace(began=curve.key(best)),
                    evidence=evidence,
                    effect=effect,
                    is_shift=False,
                )

    return afresh_where_explained(attempt, metric, find_since)
