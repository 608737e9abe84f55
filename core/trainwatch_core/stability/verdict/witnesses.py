"""What the other metrics of a run say of one that got worse. They agree, they speak against it, or they do not know."""

from dataclasses import dataclass, replace

import numpy as np

from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES, WIDEST_WINDOW, Curve
from trainwatch_core.stability.describe.progress import has_learnt
from trainwatch_core.stability.describe.windows import centre
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.shift_findings import harm_of

_WORSE_LOSS, _WORSE_SCORE = 0.1, 0.2  # of the level
_LEARNT = 0.02  # of its level
_SIGMAS = 3
_OTHER_GRADIENTS = 3  # times the norm before, either way
_MOST_OF_IT = 0.6  # harm
_OVERDUE = 1.5  # times the gap between evaluations


@dataclass(frozen=True)
class Statement:
    metric: str
    before: float
    now: float
    is_strong: bool = False  # the gradients changed, or a result has lost most of its worth


@dataclass(frozen=True)
class Testimony:
    agreeing: Statement | None = None
    disputing: Statement | None = None
    may_be_a_value_loss: bool = False  # it crept up beside a reward that has not fallen
    is_awaited: bool = False  # an evaluation is due that will tell


def testimony(attempt: Attempt, finding: Finding, key: int, is_sudden: bool) -> Testimony:
    """Of what was logged up to `key`."""
    roles, accused, began = attempt.roles, finding.metric or "", finding.span.began
    losses = [name for name in (roles.loss, roles.val_loss) if name and not attempt.may_rise(name)]
    witnesses = [name for name in (*roles.scores, *losses) if _signal(attempt, name) != _signal(attempt, accused)]
    worse, holding, is_awaited, has_a_steady_reward = [], [], False, False
    for name in witnesses:
        curve = attempt.curve(name)
        if (change := _change(curve, began, key)) is None:
            is_awaited |= attempt.is_held_out(name) and _is_due(curve, key)
            continue
        statement = Statement(name, curve.orientation.shown(change[0]), curve.orientation.shown(change[1]))
        if _is_worse(attempt, name, began, *change):
            is_strong = _is_a_result(attempt, name) and harm_of(attempt, name, *change) >= _MOST_OF_IT
            worse.append(replace(statement, is_strong=is_strong))
        elif _speaks_against(attempt, name, finding, key, *change):
            holding.append(statement)
        elif attempt.is_reward(name):
            has_a_steady_reward = True
    # A held-out score is what the model is for. While those hold, a loss that has risen is no loss of skill.
    if any(_is_a_result(attempt, statement.metric) for statement in worse):
        holding = []
    worse += filter(None, [_of_gradients(attempt, accused, began, key)])
    agreeing = max(worse, key=lambda statement: statement.is_strong, default=None)
    return Testimony(
        agreeing,
        disputing=next(iter(holding), None),
        may_be_a_value_loss=has_a_steady_reward and not is_sudden,
        is_awaited=is_awaited and not attempt.is_held_out(accused),
    )


def _signal(attempt: Attempt, metric: str) -> tuple[bool, bool]:
    """Metrics that are alike in this tell one story, as a loss and its perplexity do, or top-1 and top-5 accuracy."""
    return attempt.is_held_out(metric), attempt.is_loss(metric)


def _is_a_result(attempt: Attempt, metric: str) -> bool:
    return attempt.is_reward(metric) or (attempt.is_held_out(metric) and not attempt.is_loss(metric))


def _change(curve: Curve, began: int, key: int) -> tuple[float, float] | None:
    """Its level before the trouble began, and over the later half of the time since."""
    first, stop = max(curve.count_before(began), 1), curve.count_before(key + 1)
    if stop <= first:
        return None
    before = curve.usual_at(first) if first > 2 * FEWEST_SAMPLES else float(curve.values[first - 1])
    return before, centre(curve.values[max((first + stop) // 2, stop - WIDEST_WINDOW) : stop])


def _is_worse(attempt: Attempt, metric: str, began: int, before: float, now: float) -> bool:
    curve = attempt.curve(metric)
    if attempt.is_reward(metric) and not has_learnt(curve, began, _LEARNT):
        return False  # it had nothing to lose, and only wanders
    count = curve.count_before(began)
    noise = float(curve.noise(curve.reading_before(np.array([count])))[0]) if count > 4 * FEWEST_SAMPLES else 0.0
    if attempt.is_loss(metric):
        least = _WORSE_LOSS * abs(before)
    else:
        least = _WORSE_SCORE * max(abs(before), curve.start - before)
    return now - before > max(least, min(_SIGMAS * noise, _SIGMAS * least))


def _speaks_against(attempt: Attempt, witness: str, finding: Finding, key: int, before: float, now: float) -> bool:
    """Of a metric that has not got worse."""
    accused, curve = finding.metric or "", attempt.curve(witness)
    if attempt.shows_no_skill(witness, now):
        return False
    if attempt.is_reward(witness):  # one that never moved says nothing
        return not _is_a_result(attempt, accused) and has_learnt(curve, key, _LEARNT)
    if not attempt.is_loss(accused):
        return _is_a_result(attempt, witness) and not _is_a_result(attempt, accused)
    if attempt.is_held_out(witness) and curve.count_before(finding.span.began):
        return now != before  # a frozen one says nothing
    # Training speaks only by improving: a little will do against validation, which is then overfitting.
    return now < before - (_LEARNT if attempt.is_held_out(accused) else _WORSE_LOSS) * abs(before)


def _is_due(curve: Curve, key: int) -> bool:
    keys = curve.keys[: curve.count_before(key + 1)]
    if not len(keys):
        return False
    gap = keys[-1] - keys[-2] if len(keys) > 1 else step_of(int(keys[-1]))
    return bool(key - keys[-1] < _OVERDUE * gap)


def _of_gradients(attempt: Attempt, accused: str, began: int, key: int) -> Statement | None:
    """They bear on training alone. A burst at the onset counts, as they often die down in a run that is lost."""
    norms = attempt.curve(attempt.roles.grad_norm)
    if attempt.is_held_out(accused) or attempt.is_reward(accused) or (change := _change(norms, began, key)) is None:
        return None
    before, now = change
    first = max(norms.count_before(began), 1)
    at_first = centre(norms.values[first : min(first + FEWEST_SAMPLES, norms.count_before(key + 1))])
    is_other = not before / _OTHER_GRADIENTS < now < before * _OTHER_GRADIENTS
    if before > 0 and (is_other or at_first > attempt.thresholds.gradient_growth * before):
        return Statement(attempt.roles.grad_norm or "", before, now if is_other else at_first, is_strong=True)
    return None
