"""A reward that rises while the task is not learnt: its part for the task stays down, or a held-out score falls.

A format is often learnt first, with correctness following. So the rule waits, and what follows late is only a note.
"""

from collections.abc import Iterator

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats
from trainwatch_core.names.rewards import part_purpose
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import Curve, doubt
from trainwatch_core.stability.describe.progress import clear_change
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_FEWEST_SAMPLES = 12
_FLOORS = {"task": 0.3, "unknown": 0.05}  # guessing among four answers earns 0.25
_LEAST_RISE = 0.03  # of the part at its floor; less is a lucky answer or two
_LEAST_GAIN = 0.1  # of the reward's size
# How long the task may lag: so many steps, and so many times as long as half of the gain took.
_PATIENCE, _PATIENCE_WITH_A_FORMAT = (50, 1.5), (100, 2)
_MOST_OF_THE_RUN = 0.75
_EVALUATIONS, _LOST_SHARE, _SIGMAS = 3, 0.15, 3
_SIGMAS_IN_A_BEND = 1.65  # the median size of a second difference of normal noise

_ONE_PART = Wording(
    "The reward's gain comes from {part} ({before} → {now}), while {stuck} stays at {floor:g}.",
    "Read the completions. If they game {part}, cap it, or pay it only where {stuck} is earned.",
)
_HELD_OUT = Wording("{metric} fell from {best} to {now} since {began}, while {part} rose from {before} to {after}.")


def in_one_part(attempt: Attempt, metric: str) -> Iterator[Finding]:
    reward, parts = attempt.curve(metric), names.reward_parts(attempt.run.series, metric)
    for stuck in parts:
        if part_purpose(stuck) in _FLOORS:
            yield from _beside(attempt, reward, stuck, [part for part in parts if part != stuck])


def _beside(attempt: Attempt, reward: Curve, stuck: str, others: list[str]) -> Iterator[Finding]:
    def before(part: str, sample: int) -> Floats:
        return _values_before(attempt, part, reward.key(sample))

    def gainer_at(sample: int) -> str | None:
        if not _is_at_its_floor(before(stuck, sample), stuck) or not _has_gained(-reward.values[:sample]):
            return None
        gains = {part: _gain(before(part, sample)) for part in others}
        if any(gain > 0 and part_purpose(part) == "task" for part, gain in gains.items()):
            return None
        part = max(gains, key=gains.__getitem__, default=None)
        return part if part and gains[part] > 0 and _has_waited(attempt, reward, sample, part) else None

    def has_followed(sample: int) -> bool:
        values = before(stuck, sample)
        return _rise(values[reward.count_before(began) :] if has_fallen else values) > _LEAST_RISE

    raised = reward.first_review(("one part", stuck), lambda sample: bool(gainer_at(sample)), _FEWEST_SAMPLES)
    if raised is None or (part := gainer_at(raised)) is None:
        return
    began = reward.key(_reached(-reward.values[:raised], share=0.2))
    has_fallen = _gain(before(stuck, raised)) < 0
    ended = reward.first_review(("followed", stuck), has_followed, raised)
    evidence = _ONE_PART.of(
        part=names.reward_part(part),
        before=float(_opening(before(part, raised)).mean()),
        now=float(_latest(before(part, raised)).mean()),
        stuck=names.reward_part(stuck),
        floor=round(float(_latest(before(stuck, raised)).mean()), 2),
    )
    span = Span(began, reward.key(raised), None if ended is None else reward.key(ended))
    yield Finding("reward_hacking", stuck, span, evidence, "real" if ended is None else "harmless")


def _is_at_its_floor(values: Floats, part: str) -> bool:
    if len(values) < _FEWEST_SAMPLES or _rise(values) > _LEAST_RISE:
        return False
    level = float(_latest(values).mean())
    if part_purpose(part) == "task":
        return level <= _FLOORS["task"] or _gain(values) < -_LOST_SHARE * level
    return 0 <= level <= _FLOORS["unknown"] and bool(values.min() >= 0)  # a penalty is at its best at 0


def _has_waited(attempt: Attempt, reward: Curve, sample: int, gainer: str) -> bool:
    halfway, step = _reached(-reward.values[:sample], share=0.5), step_of(reward.key(sample))
    steps, times = _PATIENCE_WITH_A_FORMAT if part_purpose(gainer) == "format" else _PATIENCE
    is_late = step >= _MOST_OF_THE_RUN * (attempt.run.total_steps or np.inf)
    return is_late or (step >= steps and sample >= times * halfway)


def against_held_out(attempt: Attempt, metric: str) -> Iterator[Finding]:
    """`metric` is a held-out score. Its best is a mean of two, as the best single one is partly luck."""
    score, reward = attempt.curve(metric), attempt.roles.reward or ""
    if not attempt.is_held_out(metric) or attempt.is_held_out(reward):
        return

    def best_before(sample: int) -> tuple[int, float]:
        earlier = score.values[: sample + 1 - _EVALUATIONS]
        pairs = (earlier[1:] + earlier[:-1]) / 2
        return int(pairs.argmin()) + 1, float(pairs.min())

    def rewards_between(name: str, first: int, last: int) -> Floats:
        skipped = len(_values_before(attempt, name, score.key(first)))
        return _values_before(attempt, name, score.key(last))[skipped:]

    def has_parted(sample: int) -> bool:
        (peak, best), latest = best_before(sample), score.values[sample + 1 - _EVALUATIONS : sample + 1]
        noise = float(np.median(np.abs(np.diff(score.values[: sample + 1], 2)))) / _SIGMAS_IN_A_BEND
        has_fallen = latest.min() - best > max(_LOST_SHARE * abs(best), _SIGMAS * np.sqrt(doubt(sample)) * noise)
        return bool(has_fallen) and _has_gained(rewards_between(reward, peak - 1, sample))

    if (raised := score.first_review("parted", has_parted, _EVALUATIONS)) is None:
        return
    peak, best = best_before(raised)
    candidates = names.reward_parts(attempt.run.series, reward) or [reward]
    part = max(candidates, key=lambda name: _gain(rewards_between(name, peak - 1, raised)))
    part = part if _gain(rewards_between(part, peak - 1, raised)) > 0 else reward
    rewards = rewards_between(part, peak - 1, raised)
    evidence = _HELD_OUT.of(
        best=score.orientation.shown(best),
        now=score.orientation.shown(float(score.values[raised])),
        part=names.reward_part(part) or part,
        before=float(_opening(rewards).mean()),
        after=float(_latest(rewards).mean()),
    )
    ended = score.first_calm(raised, lambda values: values - best < _LOST_SHARE / 2 * abs(best), 2)
    span = Span(score.key(peak + 1), score.key(raised), None if ended is None else score.key(ended))
    yield Finding("reward_hacking", metric, span, evidence, "real" if ended is None else "harmless")


def _values_before(attempt: Attempt, metric: str, key: int) -> Floats:
    """Higher is better. The row at `key` may not have been read whole yet."""
    curve = attempt.curve(metric)
    values = curve.values[: curve.count_before(key)]
    return -values if curve.orientation.higher_is_better else values


def _opening(values: Floats) -> Floats:
    return values[: max(4, len(values) // 16)]


def _latest(values: Floats) -> Floats:
    return values[-max(4, len(values) // 4) :]


def _gain(values: Floats) -> float:
    return clear_change(_opening(values), _latest(values)) if len(values) >= _FEWEST_SAMPLES else 0.0


def _has_gained(values: Floats) -> bool:
    return (gain := _gain(values)) > 0 and gain > _LEAST_GAIN * abs(float(_latest(values).mean()))


def _rise(values: Floats) -> float:
    """Against the first half, which sees a smaller change than the opening does."""
    return max(_gain(values), clear_change(values[: len(values) // 2], _latest(values)))


def _reached(values: Floats, share: float) -> int:
    """About the sample at which they had made that share of their gain."""
    line = _opening(values).mean() + share * _gain(values)
    return int(np.argmin(np.cumsum(values - line)))
