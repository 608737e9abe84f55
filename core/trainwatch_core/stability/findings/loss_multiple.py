"""A training loss that is a steady multiple of the validation loss: it is being summed where it should be averaged."""

from collections.abc import Iterator

import numpy as np

from trainwatch_core import names
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Effect, Finding

_EVALUATIONS = 4
_ALIKE = 0.15  # the share by which the ratios may differ
_LEAST_MULTIPLE = 1.8

_TIMES = "Training loss is {times:rough} times the validation loss throughout"
_MULTIPLE = Wording(
    f"{_TIMES}.", "Nothing, if it has more parts. Otherwise check how it is summed over batches and ranks."
)
_ACCUMULATED = Wording(
    f"{_TIMES}, and there are {{steps:count}} accumulation steps.",
    "Check that the loss is divided by the accumulation steps. If it is not, the gradients are as much too large.",
)


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    validation, training = attempt.curve(metric), attempt.curve(attempt.roles.loss)
    # The first evaluation may be of the untrained model, while the level still lags.
    keys, values = validation.keys[1 : _EVALUATIONS + 1], validation.values[1 : _EVALUATIONS + 1]
    if len(keys) < _EVALUATIONS or not len(training) or training.key(0) >= keys[0]:
        return
    ratios = training.level_before(training.keys.searchsorted(keys)) / values
    times = float(np.median(ratios))
    if not (times > _LEAST_MULTIPLE and values.min() > 0 and np.abs(ratios / times - 1).max() < _ALIKE):
        return
    settings = (
        value for key, value in attempt.config.items() if any(word.startswith("accum") for word in names.words(key))
    )
    steps = next(
        (value for value in settings if isinstance(value, int | float) and abs(value / times - 1) < _ALIKE), None
    )
    evidence = _MULTIPLE.of(times=times) if steps is None else _ACCUMULATED.of(times=times, steps=steps)
    effect: Effect = "harmless" if steps is None else "real"
    yield Finding("loss_multiple", attempt.roles.loss, Span(training.key(0), int(keys[-1])), evidence, effect)
