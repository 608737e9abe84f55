"""A loss or a score that has got worse than its best, and stays so: a loss of 2.1 that goes to 3.3.

The rise is measured against what is at stake at the best level, and not against the first samples, so a huge first loss
cannot hide it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.rises import rises_from_best
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.shift_findings import afresh_where_explained, finding_of

# In units of `divergence_share`: the rise that is reported, and the one that is large.
_TRAINING_LOSS = 0.5, 1.0
_VALIDATION_LOSS = 0.25, 1.0  # it is measured on the same data each time
_SCORE = 1.4, 1.7

_LOSS_ROSE = Wording("{metric} diverging since {began} ({best} → {now}).")
_TRAINING_LOSS_ROSE = Wording("Loss diverging since {began} ({best} → {now}).")
_SCORE_FELL = Wording("{metric} has gone from {best} to {now} since {began}.")
_REWARD_FELL = Wording("The reward fell from {best} to {now} at {began}.")
_ACCURACY_FELL = Wording("Token accuracy on the chosen answers fell from {best} to {now} since {began}.")


def find(attempt: Attempt, metric: str) -> Iterator[Finding]:
    curve, is_loss, is_held_out = attempt.curve(metric), attempt.is_loss(metric), attempt.is_held_out(metric)
    shares = _SCORE if not is_loss else _VALIDATION_LOSS if is_held_out else _TRAINING_LOSS
    least, large = (share * attempt.thresholds.divergence_share for share in shares)
    may_be_averaged = is_loss and not is_held_out and not attempt.is_by_epoch
    is_dense = not is_held_out and not attempt.is_sparse(curve)

    def stakes(origins: Ints, readings: Ints) -> Floats:
        """A loss matters by its ratio, and a score by what it has gained."""
        if is_loss:
            return curve.size_at_stake(origins, readings)
        return np.maximum(np.abs(curve.levels[origins]) / 2, curve.start - curve.levels[origins])

    def find_since(since: int) -> Iterator[Finding]:
        for shift in rises_from_best(curve, lambda *at: least * stakes(*at), since, may_be_averaged, is_dense):
            stake = float(stakes(np.array(shift.origin), curve.reading_before(np.array(shift.raised + 1))))
            kind, wording = _kind(attempt, metric)
            if curve.inherited and shift.first <= curve.inherited:
                wording = replace(wording, advice=KINDS["resume_jump"].advice)
            yield finding_of(attempt, metric, shift, kind, wording, large * stake)

    return afresh_where_explained(attempt, metric, find_since)


def _kind(attempt: Attempt, metric: str) -> tuple[str, Wording]:
    if attempt.is_loss(metric):
        return "divergence", _TRAINING_LOSS_ROSE if metric == attempt.roles.loss else _LOSS_ROSE
    if attempt.is_reward(metric):
        return "reward_collapse", _REWARD_FELL
    if attempt.roles.kind == "preference" and metric == attempt.roles.token_accuracy:
        return "forgetting", _ACCURACY_FELL
    return "score_collapse", _SCORE_FELL
