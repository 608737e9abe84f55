"""What a verdict rests on. A green tick claims that these things were examined, so it names them."""

from dataclasses import dataclass

from trainwatch_core.common.text import number
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.curve import FEWEST_SAMPLES, OPENING, WIDEST_WINDOW, Curve
from trainwatch_core.stability.describe.progress import has_learnt, progress_of

_ENOUGH_SAMPLES = 4
_MOST_TOLD = 2


@dataclass(frozen=True)
class Basis:
    judged: tuple[str, ...] = ()
    summary: str = ""  # "Loss 4.1 → 1.9 and val/acc 0.10 → 0.91, no spikes"
    shortfall: str = ""  # why that is too little for a tick, if it is


def basis_of(attempt: Attempt) -> Basis:
    roles = attempt.roles
    losses = [name for name in (roles.loss, roles.val_loss) if name and len(attempt.curve(name))]
    rising = [name for name in losses if attempt.may_rise(name)]
    directed = [name for name in (*losses, *roles.scores) if name not in rising]
    enough = [name for name in directed if len(attempt.curve(name)) >= _ENOUGH_SAMPLES]
    if not enough:
        return Basis(shortfall=_shortfall(attempt, directed, rising))
    # The loss, and then what is nearest to the model's purpose.
    told = sorted(enough, key=lambda name: (name != roles.loss, name == roles.val_loss))[:_MOST_TOLD]
    summary = " and ".join(_course(attempt, name) for name in told) + (", no spikes" if roles.loss in enough else "")
    norms = [roles.grad_norm] if roles.grad_norm and len(attempt.curve(roles.grad_norm)) >= _ENOUGH_SAMPLES else []
    is_learning = attempt.is_resumed or any(_has_gained(attempt.curve(name)) for name in enough)
    return Basis((*enough, *norms), summary, "" if is_learning else f"{summary}, but no gain shows through the noise.")


def _has_gained(curve: Curve) -> bool:
    if len(curve) < OPENING:
        return bool(curve.levels[-1] < curve.values[0])
    return progress_of(curve, len(curve) - 1).gain > 0 or has_learnt(curve, curve.key(-1), 0)


def _course(attempt: Attempt, metric: str) -> str:
    """A few samples speak for themselves, and many by their level."""
    curve = attempt.curve(metric)
    is_dense = len(curve) > WIDEST_WINDOW and not attempt.is_held_out(metric)
    first = curve.start if is_dense or curve.inherited > FEWEST_SAMPLES else float(curve.values[0])
    last = float((curve.levels if is_dense else curve.values)[-1])
    name = "Loss" if metric == "loss" else metric
    return f"{name} {number(curve.orientation.shown(first))} → {number(curve.orientation.shown(last))}"


def _shortfall(attempt: Attempt, directed: list[str], rising: list[str]) -> str:
    if directed:
        return f"Too little to judge: fewer than {_ENOUGH_SAMPLES} values of {directed[0]}."
    if rising:
        return (
            f"{rising[0]} may rise in a healthy run, so it shows only NaN and vast growth."
            " Log a reward or a score for a verdict."
        )
    if attempt.roles.loss in attempt.run.series or not attempt.run.series:
        return ""
    return "No loss or score was recognised, so there is little to judge. Name one with --loss-key."
