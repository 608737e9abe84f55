"""What MLflow's two stores share: a run is a status, and points that each have a key, a time and a step."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.formats.batch import Batch, Column, Event
from trainwatch_core.formats.tracker_rows import add_steps, event_batch, metric_name
from trainwatch_core.trackers.polling import PolledRun, RowPage

FORMAT = "mlflow"
SYSTEM_PREFIX = "system/"  # sampled on a timer with a step of its own, even while the trainer hangs
# MLflow writes FINISHED as a script exits, even of an uncaught error, and FAILED after Ctrl-C too.
_ENDINGS = {
    "FINISHED": Event("finish", "says MLflow, even after an error", is_ambiguous=True),
    "KILLED": Event("stop", "killed"),
    "FAILED": Event("crash", "MLflow says FAILED, after an error or Ctrl-C", certain=False, is_ambiguous=True),
}
_STEPLESS_LOSSES = 3  # so many at step 0 show that the trainer passes no step


class Point(NamedTuple):
    milliseconds: float
    step: float
    key: str
    value: float


class MlflowRun(PolledRun):
    format = FORMAT

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._reported: Event | None = None
        self._loss: str | None = None  # the first training loss, whose points are counted if they have no steps
        self._losses_seen = 0
        self._has_steps = False

    def _page(self, points: list[Point], rows_left: int, status: str | None) -> RowPage:
        """`status` must have been read before the points, so that an ending never overtakes them."""
        batches = []
        if points:
            points.sort(key=lambda point: point[:2])  # asynchronous logging stores them in any order
            batches.append(self._batch(points))
            self._last_write = max(self._last_write or 0, points[-1].milliseconds / 1000)
            self._reported = None
        ending = _ENDINGS.get(status or "")
        if not rows_left and ending != self._reported:
            self._reported = ending
            batches += [event_batch(ending)] if ending else []
        return RowPage(batches, rows_left)

    def _batch(self, points: Sequence[Point]) -> Batch:
        milliseconds, steps, keys, values = zip(*points, strict=True)
        places = defaultdict(list)
        for row, key in enumerate(keys):
            places[key].append(row)
        rows_of = {key: np.array(rows) for key, rows in places.items()}
        batch, every_row, numbers = Batch(len(points)), np.arange(len(points)), np.array(values, np.float64)
        add_steps(batch, self._true_steps(np.array(steps, np.float64), rows_of))
        batch.add("time", Column(every_row, np.array(milliseconds, np.float64) / 1000))
        for key, rows in rows_of.items():
            batch.add(metric_name(key), Column(rows, numbers[rows]))
        if self._has_steps and (total := self._total_steps()):
            batch.add("total_steps", Column(every_row[:1], np.array([total])))
        return batch

    def _total_steps(self) -> float | None:
        """As the run's parameters give it. MLflow stores them as text."""
        stated = (str(value) for key, value in self._settings.items() if names.plain(key) in names.TOTAL_KEYS)
        return next((float(text) for text in stated if text.isdecimal()), None)

    def _true_steps(self, steps: Floats, rows_of: dict[str, Ints]) -> Floats:
        """`log_metric("loss", x)` stores step 0 every time. Such a run's steps are a count of its losses."""
        self._loss = self._loss or next(filter(names.is_training_loss, rows_of), None)
        if self._has_steps or self._loss is None:
            return steps
        rows, earlier = rows_of.get(self._loss, np.empty(0, np.int64)), self._losses_seen
        self._losses_seen += len(rows)
        self._has_steps = bool(steps[rows[: max(0, _STEPLESS_LOSSES - earlier)]].any())
        if self._has_steps or self._losses_seen < _STEPLESS_LOSSES:
            return steps
        counts = earlier + np.searchsorted(rows, np.arange(len(steps)), "right")
        return np.maximum(counts - 1, 0).astype(np.float64)
