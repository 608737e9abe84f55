"""Steps that fp16 loss scaling skips. Now and then that is normal, and many times over at the start.

They show as a gradient norm that is not finite, as a line from DeepSpeed, or as Megatron's count.
"""

from collections.abc import Iterator

import numpy as np

from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.samples import Samples, Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Effect, Finding

_SCALE_SEARCH_STEPS = 32  # a loss scale starts at up to 2**32, and halves once a step until the gradients fit
_LOST_AFTER_STREAKS = 5
_LONGEST_GAP = 2  # steps, within one streak

_SKIPPED = Wording("{metric} is {value} at {began}: under fp16, a skipped step.")
_TOO_OFTEN = Wording("{metric} is {value} from {began}, too often for skipped steps.")
_ADVICE = "A smaller scale does not help, so look for overflow in the forward pass. Resume from before it in bf16."
_IN_A_ROW = "{count:count} steps in a row were skipped for fp16 overflow from {began}"
_STREAK = Wording(f"{_IN_A_ROW}.", _ADVICE)
_STREAK_WITH_SCALE = Wording(f"{_IN_A_ROW}, and the loss scale fell to {{scale:g}}.", _ADVICE)


def in_gradient_norms(attempt: Attempt, metric: str) -> Iterator[Finding]:
    norms, times = attempt.logged(metric), attempt.thresholds.overflow_streak
    losses = attempt.logged(attempt.roles.loss)
    for skip in norms.episodes(norms.nonfinite):
        began, evidence = norms.key(skip.first), _SKIPPED.of(value=float(norms.values[skip.first]))
        if np.isfinite(losses.before(began + 1, 1)).all():  # a NaN loss makes every gradient NaN
            yield Finding("overflow_skip", metric, norms.span_of(skip), evidence, "harmless")
    search_ends = norms.count_before(norms.key(0) + _SCALE_SEARCH_STEPS) if len(norms) else 0
    later = norms.nonfinite[norms.nonfinite.searchsorted(search_ends - times + 1) :]
    lost = [
        streak.raised
        for streak in norms.episodes(later, _LOST_AFTER_STREAKS * times, 2 * _LOST_AFTER_STREAKS * times, times)
    ]
    for streak in norms.episodes(later, times, 2 * times, times):
        effect: Effect = "fatal" if any(streak.first <= sample < streak.stop for sample in lost) else "real"
        evidence = _TOO_OFTEN.of(value=float(norms.values[streak.first]))
        yield Finding("nonfinite", metric, norms.span_of(streak), evidence, effect)


def as_the_trainer_says(attempt: Attempt, metric: str) -> Iterator[Finding]:
    flags = attempt.logged(metric)

    def were_all_skipped(samples: Ints) -> Mask:
        steps = np.maximum(flags.keys[samples] - flags.keys[samples - 1], 1)
        return flags.values[samples] >= (steps if metric == attempt.roles.skipped_steps else 1)

    skips = flags.where("skipped", were_all_skipped)
    keys = flags.keys[skips]
    # DeepSpeed prints only the steps that it skips. A log that says so of every row may be written less often.
    is_apart = (
        np.diff(keys) > _LONGEST_GAP
        if len(skips) == len(flags) and metric == attempt.roles.overflow
        else np.diff(skips) > 1
    )
    edges = np.flatnonzero(np.r_[True, is_apart, True])
    for place in np.flatnonzero(np.diff(edges) >= attempt.thresholds.overflow_streak).tolist():
        yield from _streak(attempt, metric, keys[edges[place] : edges[place + 1]], attempt.logged(attempt.roles.loss))


def _streak(attempt: Attempt, metric: str, keys: Ints, losses: Samples) -> Iterator[Finding]:
    times = attempt.thresholds.overflow_streak
    is_at_the_start = losses.count_before(int(keys[0])) <= times
    search = int(keys.searchsorted(keys[0] + _SCALE_SEARCH_STEPS)) if is_at_the_start else 0
    if len(keys) < search + times:
        return
    count = max(len(keys), step_of(int(keys[-1])) - step_of(int(keys[0])) + 1)
    scale = attempt.logged(attempt.roles.loss_scale).before(int(keys[-1]) + 1, 1)
    evidence = _STREAK_WITH_SCALE.of(count=count, scale=float(scale[0])) if len(scale) else _STREAK.of(count=count)
    trains_again = losses.count_before(int(keys[-1]) + max(_LONGEST_GAP, int(np.diff(keys).max(initial=0))) + 1)
    ended = losses.key(trains_again) if trains_again < len(losses) else None
    effect: Effect = "fatal" if len(keys) >= search + _LOST_AFTER_STREAKS * times else "real"
    yield Finding("nonfinite", metric, Span(int(keys[0]), int(keys[search + times - 1]), ended), evidence, effect)
