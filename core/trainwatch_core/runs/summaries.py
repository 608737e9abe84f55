"""`log_metric` with no step, and `add_hparams`, write at step 0. After training that is a summary, and no restart."""

from typing import NamedTuple

import numpy as np

from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.formats.batch import STEPLESS, Batch, Column, rows_with
from trainwatch_core.runs.keys import attempt_of, step_of
from trainwatch_core.runs.run import Rank, Run


class _Waiting(NamedTuple):
    value: float
    step_before: int  # of its metric's previous point


class SummaryFilter:
    """A metric's return to step 0 is believed only once its next point is also at an earlier step."""

    def __init__(self) -> None:
        self._waiting: dict[str, _Waiting] = {}

    def take_summaries(self, run: Run, rank: Rank, batch: Batch, steps: Ints) -> Batch | None:
        """Takes out of `batch` the points that may be summaries. Returns earlier ones that it shows to be none."""
        released = self._released(batch, steps)
        if STEPLESS in batch.columns:
            is_stepless = rows_with(batch, [STEPLESS]) & (steps == 0)
            del batch.columns[STEPLESS]
            for name, column in list(batch.columns.items()):
                latest = None if name in released else run.metrics.latest(name, rank.slot)
                reached = step_of(latest[0]) if latest and attempt_of(latest[0]) >= rank.attempt else 0
                if name != "time" and is_stepless[column.rows].any():
                    del batch.columns[name]
                    batch.add(name, self._without_summaries(name, column, steps, is_stepless, reached))
        return Batch(1, released) if released else None

    def _released(self, batch: Batch, steps: Ints) -> dict[str, Column]:
        released = {}
        for name in self._waiting.keys() & batch.columns.keys():
            waiting = self._waiting.pop(name)
            if steps[batch.columns[name].rows[0]] < waiting.step_before:
                released[name] = Column(np.array([0]), np.array([waiting.value]))
        return released

    def _without_summaries(self, name: str, column: Column, steps: Ints, is_stepless: Mask, reached: int) -> Column:
        own = steps[column.rows]
        before = np.append(reached, own[:-1])
        returns = is_stepless[column.rows] & (before > 0)
        if returns[-1]:
            self._waiting[name] = _Waiting(float(column.values[-1]), int(before[-1]))
        is_confirmed = np.append(own[1:] < before[:-1], False)
        return column.where(~returns | is_confirmed)
