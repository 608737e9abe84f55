"""Turns a shift of a curve into a finding, with its harm, its checkups and any reason that the log gives."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from trainwatch_core.stability.context.plan import explanation
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import OPENING
from trainwatch_core.stability.describe.samples import MOST_EPISODES, Episode
from trainwatch_core.stability.describe.shifts import Shift
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import FAR_BEYOND_UNTRAINED, TOTAL_HARM, Checkup, Finding

_MENDING, _MENDING_FROM_NOTHING = 0.03, 0.1  # a model that has lost it all learns a little again, and is no less lost
_BEYOND_LUCK = 4  # times the level before
_VAST_HARM = 1000


def harm_of(attempt: Attempt, metric: str, base: float, level: float) -> float:
    """A model that began well has learnt little, and must lose much of its level for the harm to be total."""
    curve = attempt.curve(metric)
    gain = 0.0 if base == curve.values[0] else curve.start - base
    stake = max(gain, 2.5 * abs(base) - 1.5 * max(gain, 0) if attempt.is_loss(metric) else 0.75 * abs(base))
    return (level - base) / stake if stake else 0.0


def _checkup(attempt: Attempt, metric: str, shift: Shift, sample: int) -> Checkup | None:
    level, is_sudden = shift.level_at(sample), shift.is_sudden_at(sample)
    harm = harm_of(attempt, metric, shift.usual if attempt.is_loss(metric) else shift.base, level)
    if harm >= TOTAL_HARM:
        is_mending = shift.is_mending_at(sample, _MENDING_FROM_NOTHING)
    else:
        is_mending = shift.is_mending_at(sample, _MENDING) or shift.has_eased_at(sample)
    if is_mending or not shift.is_clear_at(sample):
        return None
    is_sure = not attempt.is_loss(metric) or _is_a_fall_from_a_level(attempt, shift, sample, harm)
    return Checkup(shift.curve.key(sample), harm if is_sure else min(harm, TOTAL_HARM / 2), is_sudden)


def _is_a_fall_from_a_level(attempt: Attempt, shift: Shift, sample: int, harm: float) -> bool:
    curve, is_early = shift.curve, shift.first < 4 * OPENING
    # The first values of an average are luck, and one huge batch lifts it for a long time.
    if is_early and not attempt.is_sparse(curve) and curve.has_memory_between(shift.first, sample):
        return shift.level_at(sample) > _BEYOND_LUCK * max(shift.usual, curve.start / 2)
    had_a_level = not is_early or min(curve.start, curve.values[0]) - shift.usual > abs(shift.usual) / 2
    # A loss that creeps up from the start, as a value loss does, has had nothing to lose.
    return bool(had_a_level) or harm > _VAST_HARM or (shift.is_sudden_at(sample) and not shift.is_climbing_at(sample))


def finding_of(attempt: Attempt, metric: str, shift: Shift, kind: str, wording: Wording, large: float) -> Finding:
    """A rise of `large` or more is looked at again while it lasts. The wording may use `best` and `now`."""
    curve, ages = shift.curve, list(shift.ages()) or [shift.raised]

    def look_at(sample: int) -> tuple[float, Checkup | None]:
        level = shift.level_at(sample)
        has_lasted = sample - shift.first >= 2 and attempt.has_lasted(curve, shift.first, sample)
        return level, _checkup(attempt, metric, shift, sample) if has_lasted and level - shift.base >= large else None

    looks = [curve.once((shift.origin, shift.first, large, sample), partial(look_at, sample)) for sample in ages]
    levels = [level for level, _ in looks]
    now = levels[-1] if shift.stop is None else max(levels)
    harm = harm_of(attempt, metric, shift.base, shift.level)
    was_brief = shift.stop is not None and not attempt.has_lasted(curve, shift.first, shift.stop)
    is_a_wreck = harm > FAR_BEYOND_UNTRAINED or (harm >= TOTAL_HARM and shift.is_sudden_at(shift.raised))
    reason = explanation(attempt, curve, shift.first, shift.raised, is_a_wreck)
    # A plan may scale a loss at will, but so far above the untrained model's it is worth a look.
    is_harmless = harm <= FAR_BEYOND_UNTRAINED if reason else was_brief
    return Finding(
        kind,
        metric,
        curve.span_of(Episode(shift.first, shift.raised, shift.stop or 0, shift.stop is not None)),
        wording.of(best=curve.orientation.shown(shift.base), now=curve.orientation.shown(now)),
        "harmless" if is_harmless else "real",
        explanation=reason,
        is_shift=True,
        is_sudden=shift.is_sudden_at(ages[-1]),
        checkups=tuple(checkup for _, checkup in looks if checkup),
    )


def afresh_where_explained(
    attempt: Attempt, metric: str, find: Callable[[int], Iterator[Finding]]
) -> Iterator[Finding]:
    """`find` looks from a sample on. After a planned change, later rises are measured from the new level."""
    since = 0
    for _ in range(MOST_EPISODES):
        for finding in find(since):
            if finding.explanation:
                yield replace(finding, span=finding.span._replace(ended=finding.span.raised), checkups=())
                since = attempt.curve(metric).count_before(finding.span.raised + 1)
                break
            yield finding
        else:
            return
