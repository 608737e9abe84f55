"""A trainer may write two logs, and the one that gives the curves may lack a metric that the other holds."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.formats.batch import Batch, Column
from trainwatch_core.runs.keys import ATTEMPT, attempt_of, step_of
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series
from trainwatch_core.runs.surviving import surviving

_LOSSES_COMPARED = 50
_SHARE_EQUAL = 0.75
_ROUNDING = 1e-3  # a printed loss may have only four digits


def missing_from(own: Collection[str], others: Iterable[str]) -> list[str]:
    """Those of the other metrics that are not among a log's own, under any spelling."""
    known = {_identity(name) for name in own}
    return [name for name in others if _identity(name) not in known and not names.is_bookkeeping(name)]


def _identity(name: str) -> object:
    """`lr` is `train/learning_rate`, and `eval_f1` is `val/f1`."""
    meaning = names.classify(name)
    if meaning.role in ("lr", "grad_norm") or names.is_whole_loss(name):
        return meaning
    return meaning.validation, frozenset(names.words(name)) - names.VALIDATION_WORDS - {"train"}


class _Curve(NamedTuple):
    """Without what was trained again after a restart."""

    keys: Ints
    steps: Ints
    values: Floats

    @classmethod
    def of(cls, series: Series) -> "_Curve":
        keys, values = surviving(series.view())
        return cls(keys, step_of(keys), values)

    def agrees_with(self, other: "_Curve") -> bool:
        """Judged by the latest points of the other that this one has reached."""
        stop = int(np.searchsorted(other.steps, self.steps[-1], "right"))
        latest = slice(max(0, stop - _LOSSES_COMPARED), stop)
        places = np.searchsorted(self.steps, other.steps[latest])
        is_shared = self.steps[places] == other.steps[latest]
        is_equal = np.isclose(self.values[places], other.values[latest], _ROUNDING, _ROUNDING / 10, equal_nan=True)
        return bool(is_shared.any() and is_equal[is_shared].mean() >= _SHARE_EQUAL)


class Borrower:
    """Copies such metrics into a run, for as long as the two logs have the same loss at the same steps."""

    def __init__(self, run: Run, following: bool) -> None:
        self._run = run
        self._following = following
        self._lenders: dict[str, Run] = {}  # of each metric that was borrowed

    def borrow_from(self, other: Run, is_console: bool) -> bool:
        """Returns whether the run gained points. A console lends only metrics whose meaning is known."""
        run = self._run
        other.merge()
        own = [name for name in run.series if self._lenders.get(name) is not other]
        wanted = missing_from(own, (name for name in other.series if name != other.roles.loss))
        wanted = [name for name in wanted if other.series[name] and (not is_console or names.classify(name).role)]
        loss, others_loss = run.series.get(run.roles.loss or ""), other.series.get(other.roles.loss or "")
        if not (wanted and loss and others_loss):
            return False
        curve = _Curve.of(loss)
        if not curve.agrees_with(_Curve.of(others_loss)):
            return False
        return any([self._copy(name, other, curve) for name in wanted])  # noqa: C419 - all must run

    def _copy(self, name: str, other: Run, loss: _Curve) -> bool:
        """A point belongs to the attempt that the run's own loss has at its step."""
        points = _Curve.of(other.series[name])
        places = np.maximum(np.searchsorted(loss.steps, points.steps, "right") - 1, 0)
        keys = attempt_of(loss.keys[places]) * ATTEMPT + points.steps
        is_new = points.steps <= loss.steps[-1]
        if borrowed := self._run.series.get(name):
            is_new &= keys > borrowed.last_key
        elif self._following and not (points.steps < loss.steps[-1]).any():  # its own log may be about to bring it
            return False
        if not (count := int(is_new.sum())):
            return False
        self._lenders[name] = other
        self._run.metrics.add(Batch(count, {name: Column(np.arange(count), points.values[is_new])}), keys[is_new], 0)
        return True
