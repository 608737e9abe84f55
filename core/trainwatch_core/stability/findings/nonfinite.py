"""NaN or Inf in a loss, or in what stands in for it in RL.

One such loss may be a batch that was skipped. The weights are gone only if it stays so, or the log ends on it.
"""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.samples import Episode, Samples
from trainwatch_core.stability.evidence import Evidence, Wording
from trainwatch_core.stability.finding import Finding

_LASTING = 5  # samples in a row, as many as end it
_POLICY_STREAK, _POLICY_LASTING = 3, 25

_AT_ONCE = Wording("{metric} is {value} at {began}.")
_AFTER = Wording("{metric} is {value} at {began}, after {before}.")
_FROM_THE_START = Wording(
    "{metric} is {value} at {began}, the first that was logged.",
    "No update can have caused this. Check the precision (fp16 overflows where bf16 does not) and the first batches.",
)
_FROM_THE_RESUME = Wording(
    "{metric} is {value} at {began}, the first after the resume.",
    "Check the checkpoint that was restored, with its optimizer state: trainwatch-tui inspect PATH --stats.",
)
_ONLY_IN_EVALUATION = Wording(
    "{metric} is {value} at {began}, while the training loss is finite.",
    "Check the evaluation data: a batch whose labels are all masked or cut off divides by zero.",
)


def in_training(attempt: Attempt, metric: str) -> Iterator[Finding]:
    logged = attempt.logged(metric)
    lasting = [streak.first for streak in logged.episodes(logged.nonfinite, _LASTING)]
    for episode in logged.episodes(logged.nonfinite, calm=_LASTING):
        is_last = episode.stop == len(logged)
        is_fatal = (is_last and attempt.is_over) or any(episode.first <= first < episode.stop for first in lasting)
        yield Finding(
            "nonfinite",
            metric,
            logged.span_of(episode._replace(is_over=not is_last)),
            _evidence(attempt, logged, episode.first),
            effect="fatal" if is_fatal else "real",
            is_pending=is_last and not is_fatal,
        )


def in_validation(attempt: Attempt, metric: str) -> Iterator[Finding]:
    """Where no training loss is logged any more, a validation loss that was once finite speaks for it."""
    logged, training = attempt.logged(metric), attempt.logged(attempt.roles.loss)
    for episode in logged.episodes(logged.nonfinite, calm=_LASTING):
        began, value = logged.key(episode.first), float(logged.values[episode.first])
        trains_on = len(training) > 0 and np.isfinite(training.before(began + 1, 1)).all()
        is_alone = training.count_before(began) == len(training)
        stays = episode.stop - episode.first >= _LASTING or (attempt.is_over and not len(training))
        is_fatal = is_alone and stays and episode.first > 0 and episode.stop == len(logged)
        evidence = (_ONLY_IN_EVALUATION if trains_on else _AT_ONCE).of(value=value)
        yield Finding(
            "nonfinite",
            metric,
            logged.span_of(episode._replace(is_over=episode.stop < len(logged))),
            evidence,
            "fatal" if is_fatal else "real",
        )


def in_a_policy(attempt: Attempt, metric: str) -> Iterator[Finding]:
    """An RL run's loss may stay at a harmless 0 while its reward, KL or entropy is NaN."""
    logged = attempt.logged(metric)
    for streak in filter(_was_measured_before, logged.episodes(logged.nonfinite, _POLICY_STREAK)):
        yield Finding(
            "nonfinite",
            metric,
            logged.span_of(streak),
            _evidence(attempt, logged, streak.first),
            effect="fatal" if streak.stop - streak.first >= _POLICY_LASTING else "real",
        )


def _was_measured_before(streak: Episode) -> bool:
    """A mean reward is NaN until the first episode ends, and a KL that is not in use may always be."""
    return streak.first > 0


def _evidence(attempt: Attempt, logged: Samples, sample: int) -> Evidence:
    value = float(logged.values[sample])
    if sample:
        return _AFTER.of(value=value, before=float(logged.values[sample - 1]))
    if attempt.is_resumed:
        return _FROM_THE_RESUME.of(value=value)
    return (_FROM_THE_START if step_of(logged.key(0)) <= 1 else _AT_ONCE).of(value=value)
