"""A loss that repeats one exact number, though it is logged with the digits to show any change."""

from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import Curve
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_REPEATS, _REPEATS_IN_VALIDATION = 8, 4
_LAST_DIGITS = 20  # by which it must have been moving; a loss that converges comes to rest a digit at a time

_ONE_NUMBER = Wording("Loss has been exactly {level} since {began}.")
_SAME_EVALUATION = Wording(
    "{metric} has been exactly {level} since {began}, so each evaluation sees the same model.",
    "Check that evaluation uses the weights that are being trained, and that its result is not cached.",
)


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve, is_held_out = attempt.curve(metric), attempt.is_held_out(metric)

    def repeats(samples: Ints) -> Mask:
        values = curve.values[samples]
        same: Mask = (values == curve.values[samples - 1]) & (values != 0) & (samples > 0)
        return same

    for streak in curve.rare_streaks(
        curve.where("repeats", repeats), _REPEATS_IN_VALIDATION if is_held_out else _REPEATS
    ):
        first = streak.first - 1
        if not _would_show_a_change(curve, first):
            continue
        gradients = attempt.curve(attempt.roles.grad_norm).before(curve.key(streak.raised), _REPEATS - 1)
        has_no_gradient = len(gradients) > 0 and not gradients.any()
        is_dead = not is_held_out and has_no_gradient and attempt.has_lasted(curve, first, streak.stop - 1)
        evidence = (_SAME_EVALUATION if is_held_out else _ONE_NUMBER).of(level=float(curve.values[first]))
        span = curve.span_of(streak._replace(first=first))
        was_a_slow_start = first == 0 and streak.is_over  # a warm-up's first rates may be too small to show
        yield Finding(
            "stagnation", metric, span, evidence, "fatal" if is_dead else "harmless" if was_a_slow_start else "real"
        )


def _would_show_a_change(curve: Curve, first: int) -> bool:
    values = curve.values[max(0, first - 3) : first + 1]
    # With nothing before it, a change of a percent must show.
    change = float(np.median(np.abs(np.diff(values)))) if first else abs(float(values[0])) / 100
    return change >= _LAST_DIGITS * _last_digit(values)


def _last_digit(values: Floats) -> float:
    exponents = (int(Decimal(repr(value)).as_tuple().exponent) for value in values.tolist())
    return float(10.0 ** min(exponents))
