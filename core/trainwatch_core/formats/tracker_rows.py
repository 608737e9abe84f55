"""What the rows of experiment trackers have in common: two step counters, and media among the numbers."""

from collections.abc import Callable, Iterable

import numpy as np

from trainwatch_core import names
from trainwatch_core.common import limits
from trainwatch_core.common.arrays import Floats
from trainwatch_core.formats.batch import STEPLESS, Batch, Column, Event
from trainwatch_core.formats.rows import Rows

_MEDIA_MARK = "/_type"  # an image, histogram or table is stored as an object with this member
_TAG = " (tag)"
_VAGUE_COUNTERS = ("batch", "batch_idx", "steps", "update", "it")  # as often a size or a count within an epoch
OWN_COUNTERS = frozenset(names.STEP_KEYS) - frozenset(_VAGUE_COUNTERS)


def metric_name(key: str) -> str:
    """A metric that is called as a row's own step, time or rank is must not be taken for it."""
    return key + _TAG if names.plain(key) in ("step", "time", *names.RANK_KEYS) else key


def media_prefixes(keys: Iterable[str]) -> tuple[str, ...]:
    """How the keys begin that describe an image, such as its width, and so are no metrics."""
    return tuple(key.removesuffix(_MEDIA_MARK) + "/" for key in keys if key.endswith(_MEDIA_MARK))


def add_value(rows: Rows, row: int, key: str, value: object) -> None:
    """A tracker's file says which run a row belongs to, so a text under `run` names none."""
    if type(value) is float:
        rows.add_number(row, key, value)
    elif type(value) in (int, bool, str) and names.plain(key) != "run":
        rows.add_text(row, key, str(value))


def add_steps(batch: Batch, steps: Floats) -> None:
    """One for each row, from a writer whose step is 0 unless the trainer names one."""
    column = Column(np.arange(batch.size), steps)
    batch.add("step", column)
    batch.add(STEPLESS, column.where(steps == 0))


def event_batch(event: Event) -> Batch:
    rows = Rows()
    rows.add_event(0, event)
    return rows.batch(1)


class StepChoice:
    """W&B and trackio count calls to `log`. What the trainer plots its loss against, or logs with it, is truer."""

    def __init__(self, step_key: str | None = None, axis_of: Callable[[str], str | None] = lambda _: None) -> None:
        """`axis_of` gives the metric that the trainer has declared as another's step."""
        self._step_key = step_key
        self._axis_of = axis_of
        # Both are settled by the first row that has a training loss.
        self._has_own: bool | None = None
        self._axis: str | None = None

    def settle(self, batch: Batch, calls: Column | None) -> None:
        """Leaves in `batch` the counter that gives its steps. `calls` is the tracker's own."""
        _set_aside(batch, names.RANK_KEYS)
        prefers_own = self._prefers_own(batch)
        if self._axis is None:
            steps = None if prefers_own else calls
        else:
            _set_aside(batch, names.STEP_KEYS, but=self._axis)
            steps = batch.columns.get(self._axis)
            if names.plain(self._axis) not in names.EPOCH_KEYS:  # epochs also place checkpoints
                batch.columns.pop(self._axis, None)
        if steps is not None:
            _set_aside(batch, ("step",))
            batch.add("step", steps)

    def _prefers_own(self, batch: Batch) -> bool:
        if self._step_key:
            return self._step_key != "_step"
        counters = [column.rows for name, column in batch.columns.items() if names.plain(name) in OWN_COUNTERS]
        losses = {name: column.rows[0] for name, column in batch.columns.items() if names.is_training_loss(name)}
        if self._has_own is None and losses:
            first = min(losses, key=losses.__getitem__)
            self._has_own = any(np.any(rows == losses[first]) for rows in counters)
            self._axis = _if_it_counts(self._axis_of(first), batch, first)
        return bool(counters) if self._has_own is None else self._has_own


def _if_it_counts(axis: str | None, batch: Batch, loss: str) -> str | None:
    """A step is a whole number that rises with each loss. A time in hours, or an epoch of many losses, will not do."""
    if axis not in batch.columns:
        return None
    values = batch.columns[axis].spread(batch.size)[batch.columns[loss].rows]
    are_whole = ((values == np.floor(values)) & (np.abs(values) < limits.STEP)).all()
    return axis if are_whole and np.diff(values).all() else None


def _set_aside(batch: Batch, keys: tuple[str, ...], but: str | None = None) -> None:
    """Makes ordinary metrics of the columns that spell one of `keys`."""
    for name in [name for name in batch.columns if names.plain(name) in keys and name != but]:
        batch.columns[name + _TAG] = batch.columns.pop(name)
