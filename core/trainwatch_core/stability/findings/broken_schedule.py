"""A learning rate's schedule that starts over at a resume, or runs out long before the run does."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.context.schedule import RATE_RISE, single_decay
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_SPENT = 0.02  # of its peak; a cosine gets there after nine tenths of the run
_EARLY = 0.75  # of the run

_STARTED_OVER = Wording(
    "The learning rate's schedule started over at the resume: from {before} it went to {first}, and then to {high}.",
    "Save the scheduler's state with the checkpoint, and restore it.",
)
_ADVICE = (
    "Check the scheduler's total steps, and that it is stepped once an update, and not once a rank or a micro-batch."
)
_RAN_OUT = Wording("The learning rate's {schedule} schedule had run out by {began}, of {total:count} steps.", _ADVICE)
_CAME_BACK = Wording("The learning rate's {schedule} schedule ran out at {began}, and then climbed back.", _ADVICE)


def at_a_resume(attempt: Attempt, metric: str) -> Iterator[Finding]:
    rates, earlier = attempt.logged(metric), attempt.before_resume(metric)[1]
    if not (attempt.is_resumed and len(earlier) > 1 and len(rates)):
        return
    before, first = float(earlier[-1]), float(rates.values[0])
    was_decaying = before < earlier[-2] or RATE_RISE * before < earlier.max()
    has_jumped = not before / RATE_RISE < first < before * RATE_RISE
    # A resume with a lower rate is what we advise ourselves, so only a higher one counts.
    high = rates.where("high", lambda samples: rates.values[samples] > 1.2 * before)
    if was_decaying and has_jumped and len(high):
        evidence = _STARTED_OVER.of(before=before, first=first, high=float(rates.values.max()))
        yield Finding("schedule", metric, Span(rates.key(0), rates.key(high[0])), evidence)


def too_short(attempt: Attempt, metric: str) -> Iterator[Finding]:
    if (schedule := single_decay(attempt)) is None:
        return
    rates, total = attempt.logged(metric), attempt.run.total_steps
    peaks = np.maximum.accumulate(rates.values)
    if not len(spent := np.flatnonzero(rates.values < _SPENT * peaks)):
        return
    began = rates.key(spent[0])
    back = spent[0] + np.flatnonzero(rates.values[spent[0] :] > peaks[spent[0]] / 2)
    if total and step_of(began) < _EARLY * total:
        yield Finding("schedule", metric, Span(began, began), _RAN_OUT.of(schedule=schedule, total=total))
    elif len(back):
        yield Finding("schedule", metric, Span(began, rates.key(back[0])), _CAME_BACK.of(schedule=schedule))
