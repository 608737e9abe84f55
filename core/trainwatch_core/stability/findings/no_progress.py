"""A loss or a score that has never left where it began: 11.0 to 10.9 in 14,000 steps, or an accuracy at chance."""

from collections.abc import Iterator

from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.context.schedule import is_warming_up
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.progress import has_learnt, progress_of
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_FEWEST_SAMPLES, _FEWEST_REWARDS = 8, 32
_LEAST_GAIN = 0.03  # of a loss's level, or of all that a share can be
_LEAST_GAIN_ELSEWHERE = 0.01  # of its level, for a metric that shows that the run learns after all

_NOT_LEARNING = Wording("{metric} has not improved on {level} in {steps:count} steps: the run is not learning.")
_SLOW_START = Wording("{metric} was slow to move, until {key:step}.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve = attempt.curve(metric)
    if attempt.is_resumed:
        return
    percent_since = attempt.percent_since(metric) if attempt.is_held_out(metric) else None
    known = 0 if percent_since is None else curve.count_before(percent_since) - 1

    def has_moved(sample: int) -> bool:
        return _has_moved(attempt, metric, sample)

    def is_decided(sample: int) -> bool:
        return _is_long_enough(attempt, metric, sample) and (has_moved(sample) or _could_tell(attempt, metric, sample))

    raised = curve.first_review("decided", is_decided, known)
    # Most runs have plainly moved by then, and only the others need a look at their whole past.
    if raised is None or curve.first_review(("moved", known), has_moved, raised - 1) == raised:
        return
    moved = curve.first_review(("ever moved", percent_since), has_moved)
    if moved is not None and moved <= raised:
        return
    began = curve.key(0)
    if moved is None:
        level, steps = (
            curve.orientation.shown(float(curve.levels[-1])),
            curve.steps_between(0, int(curve.seen[-1]) - 1) + 1,
        )
        yield Finding("stagnation", metric, Span(began, curve.key(raised)), _NOT_LEARNING.of(level=level, steps=steps))
    else:
        ended = curve.key(moved)
        yield Finding(
            "stagnation", metric, Span(began, curve.key(raised), ended), _SLOW_START.of(key=ended), "harmless"
        )


def _is_long_enough(attempt: Attempt, metric: str, sample: int) -> bool:
    curve = attempt.curve(metric)
    steps = curve.steps_between(0, sample)
    is_long = steps >= attempt.thresholds.stagnation_steps or attempt.is_by_epoch
    has_joined_late = step_of(curve.key(0)) > steps
    is_like_a_reward = attempt.is_reward(metric) or not (attempt.roles.loss or attempt.is_held_out(metric))
    fewest = _FEWEST_REWARDS if is_like_a_reward else _FEWEST_SAMPLES
    return sample + 1 >= fewest and is_long and not (has_joined_late or is_warming_up(attempt, curve.key(sample)))


def _could_tell(attempt: Attempt, metric: str, sample: int) -> bool:
    """The batches of a diffusion loss differ by more than it will ever gain."""
    progress = progress_of(attempt.curve(metric), sample)
    return not attempt.is_loss(metric) or 3 * progress.error < _LEAST_GAIN * abs(progress.level)


def _has_moved(attempt: Attempt, metric: str, sample: int) -> bool:
    curve = attempt.curve(metric)
    progress = progress_of(curve, sample)
    if attempt.is_loss(metric):
        has_moved = abs(progress.gain) > _LEAST_GAIN * abs(progress.level)
    elif attempt.shows_no_skill(
        metric, progress.level
    ):  # it stands alone: the loss may fall though nothing of use is learnt
        whole = 100 if attempt.percent_since(metric) else 1
        return progress.gain > _LEAST_GAIN * whole and curve.orientation.higher_is_better
    else:
        has_moved = progress.gain > max(progress.spread / 2, _LEAST_GAIN_ELSEWHERE * abs(progress.level))
        # A late leap passes for noise among the later half.
        has_moved |= curve.usual_at(sample + 1) < progress.level - 2 * progress.spread
    return has_moved or _others_have_learnt(attempt, metric, curve.key(sample) - 1)


def _others_have_learnt(attempt: Attempt, metric: str, key: int) -> bool:
    roles = attempt.roles
    losses = () if attempt.is_reward(metric) else (roles.val_loss, roles.loss)
    others = [name for name in (*losses, *roles.scores) if name and name != metric]
    if metric == roles.loss:  # its own perplexity is no other witness
        others = [name for name in others if attempt.is_held_out(name) or not attempt.is_loss(name)]
    return any(has_learnt(attempt.curve(name), key, _LEAST_GAIN_ELSEWHERE) for name in others)
