"""A learning rate of zero: the run goes through the motions, and no weight changes."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Floats
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.progress import has_learnt
from trainwatch_core.stability.describe.samples import Samples
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_FEWEST_SAMPLES, _FEWEST_STEPS = 5, 50  # the search for a loss scale holds the schedule at zero for up to 32 steps
_PRINTED_DECIMALS = 6
_REAL_GAIN = 0.05  # of the loss

_NO_RATE = Wording("The learning rate is 0 since {began}, so the weights do not change.")
_LATE_RATE = Wording("The learning rate was logged as 0 at first, but training got going.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    rates, losses = attempt.logged(metric), attempt.curve(attempt.roles.loss)
    for streak in rates.episodes(rates.where("zero", lambda samples: rates.values[samples] == 0), _FEWEST_SAMPLES):
        began = rates.key(streak.first)
        raised = max(streak.raised, 0 if attempt.run.counts_epochs else rates.count_before(began + _FEWEST_STEPS))
        if raised >= streak.stop or _is_rounded(rates, streak.first, losses.before(began, _FEWEST_SAMPLES)):
            continue
        span = rates.span_of(streak._replace(raised=raised))
        if streak.first == 0 and (streak.is_over or has_learnt(losses, rates.key(-1), _REAL_GAIN)):
            yield Finding(
                "zero_learning_rate",
                metric,
                span._replace(ended=span.ended or span.raised),
                _LATE_RATE.of(),
                "harmless",
            )
        else:
            yield Finding("zero_learning_rate", metric, span, _NO_RATE.of())


def _is_rounded(rates: Samples, first: int, losses: Floats) -> bool:
    """A printed `lr 0.0000` that follows many of `lr 0.0001` may be 0.00004."""
    before = rates.values[max(0, first - 2) : first]
    printed = np.r_[before, losses]
    return first > 0 and np.ptp(before) == 0 and bool((printed.round(_PRINTED_DECIMALS) == printed).all())
