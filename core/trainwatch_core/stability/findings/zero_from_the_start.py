"""A loss that has never been anything but zero, as when every label is masked."""

from collections.abc import Iterator

from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Effect, Finding

_SAMPLES_TO_GIVE_UP, _STEPS_TO_GIVE_UP = 10, 20

_NO_LOSS = Wording("Loss has been exactly 0 since {began}, the first that was logged.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve, raised = attempt.curve(metric), FEWEST_SAMPLES - 1
    if len(curve) <= raised or curve.values[:FEWEST_SAMPLES].any():
        return
    # A log that begins in mid-run may have too few digits for its loss. And a policy's loss is zero while it trains.
    if step_of(curve.key(0)) > curve.steps_between(0, raised) or attempt.roles.kind in ("rl", "gan"):
        return
    stop = curve.first_calm(raised, lambda values: values != 0, 1)
    last = (len(curve) if stop is None else stop) - 1
    has_lasted = last + 1 >= _SAMPLES_TO_GIVE_UP and curve.steps_between(0, last) >= _STEPS_TO_GIVE_UP
    has_gradients = attempt.curve(attempt.roles.grad_norm).values[:_SAMPLES_TO_GIVE_UP].any()
    effect: Effect = "fatal" if has_lasted and not has_gradients else "real" if stop is None else "harmless"
    ended = None if stop is None else curve.key(stop)
    yield Finding("loss_collapse", metric, Span(curve.key(0), curve.key(raised), ended), _NO_LOSS.of(), effect)
