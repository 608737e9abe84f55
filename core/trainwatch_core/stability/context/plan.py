"""Changes that were made on purpose: a new stage or fold, a longer sequence, a loss's weight, a rate that cycles."""

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats
from trainwatch_core.stability.context.schedule import rate_comeback
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.samples import Samples
from trainwatch_core.stability.evidence import Evidence, Wording

_USUAL_AMONG = 8  # samples of the setting
_LEAD = 3  # samples by which a change may be logged ahead of its effect

_CHANGED = Wording("{setting} went from {before:g} to {after:g}, which explains it.", "Nothing, if that was planned.")
_NEW_STAGE = Wording("A new {setting} began, which explains it.", _CHANGED.advice)
_RATE_CAME_BACK = Wording(
    "The learning rate came back from {before} to {after}, which explains it.", "Nothing, if that was planned."
)


def explanation(attempt: Attempt, samples: Samples, first: int, raised: int, is_a_wreck: bool) -> Evidence | None:
    """What the log gives as the reason for a rise from sample `first` to `raised`, if anything.

    A wreck is sudden and undoes all learning. A new fold does that on purpose, but nothing that changes gradually does.
    """
    began, seen = samples.key(max(first - _LEAD, 0)), samples.key(raised)
    for name in attempt.roles.plan:
        setting = attempt.logged(name)
        usual, latest = setting.before(began + 1, _USUAL_AMONG), setting.before(seen + 1, 1)
        if not len(usual):
            continue
        is_steady = np.ptp(usual) == 0
        is_new = not usual.min() <= latest[0] <= usual.max() and _keeps_to_one_side(usual)
        if is_new and (is_steady or not is_a_wreck):
            if name.startswith(names.STAGE):
                return _NEW_STAGE.of(setting=name.removeprefix(names.STAGE).strip())
            return _CHANGED.of(setting=name, before=float(usual[-1]), after=float(latest[0]))
    if not is_a_wreck and (comeback := rate_comeback(attempt, seen)):
        return _RATE_CAME_BACK.of(before=comeback[0], after=comeback[1])
    return None


def _keeps_to_one_side(values: Floats) -> bool:
    """A plan moves one way. A length that differs from batch to batch does not."""
    changes = np.diff(values)
    return bool((changes >= 0).all() or (changes <= 0).all())
