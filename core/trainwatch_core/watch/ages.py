"""Tells what was written before the watching began, which is context, from what came after, which may fire a hook."""

import time
from dataclasses import replace
from typing import Literal

import numpy as np

from trainwatch_core.runs.events import Ending
from trainwatch_core.runs.keys import attempt_of
from trainwatch_core.runs.rows import EARLIEST_TIME
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.alerts import Alert

# Of a piece of input: it was there at the first look, only its rows' times can tell, or we saw it arrive.
Age = Literal["old", "dated", "new"]

_START_UP_SECONDS = 2  # a job that was launched with us may write before our first line runs
_DATED_BY_THEMSELVES = ("crash", "hang", "hardware")
_SAMPLES_TO_CONFIRM = 20


class SteadyClock:
    """Unix time that never steps."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def __call__(self) -> float:
        return self._offset + time.monotonic()


class AgeTracker:
    def __init__(self, run: Run, began: float) -> None:
        """`began` is when the watching did."""
        self._run = run
        self._began = began - _START_UP_SECONDS
        self._offset = time.time() - time.monotonic()
        self.last_key: int | None = None
        self._is_over = False
        self._dated_until = -np.inf

    @property
    def began(self) -> float:
        """By the clock as it stands now, if it has been set back since."""
        return self._began + min(0.0, time.time() - time.monotonic() - self._offset)

    def saw_rows(self, age: Age, now: float) -> None:
        if age == "old":
            self.last_key = self._run.last_key
        elif age == "dated" and not self._is_over:
            self._dated_until = now
            self._go_by_times()
        else:
            self._is_over = True

    def _go_by_times(self) -> None:
        clock = self._run.clock
        start = 0 if self.last_key is None else int(np.searchsorted(clock.keys.items, self.last_key, "right"))
        times = clock.values.items[start:]
        is_new = (times < EARLIEST_TIME) | (times >= self.began)
        self._is_over = bool(is_new.any())
        if old_count := int(np.argmax(is_new)) if self._is_over else len(times):
            self.last_key = int(clock.keys.items[start + old_count - 1]) if self._is_over else self._run.last_key

    def placed(self, ending: Ending, written: float | None) -> Ending:
        """The ending, with what its time says of its age. `written` is when its file was, if it is the last line."""
        if ending.arrived is None:
            is_new = written is not None and written >= self.began + _START_UP_SECONDS
            return replace(ending, arrived=written) if is_new else ending
        if ending.arrived > self._dated_until:
            return ending
        follows_old_rows = self.last_key is not None and ending.key <= self.last_key
        is_old = follows_old_rows if ending.time is None else ending.time < self.began
        return replace(ending, arrived=None) if is_old else ending

    def marked(self, alert: Alert) -> Alert:
        if alert.kind in _DATED_BY_THEMSELVES or self.last_key is None or alert.raised > self.last_key:
            return alert
        is_of_the_clock = alert.kind == "stall" and alert.began == alert.raised  # it needs a log that was seen to grow
        return alert if is_of_the_clock or self._is_confirmed(alert, self.last_key) else replace(alert, is_old=True)

    def _is_confirmed(self, alert: Alert, last_old_key: int) -> bool:
        """Whether new rows show that old trouble goes on."""
        series = self._run.series.get(alert.metric or self._run.roles.loss or "")
        if not series or not alert.is_open or attempt_of(series.last_key) != attempt_of(alert.began):
            return False
        new = series.values.items[np.searchsorted(series.keys.items, last_old_key, "right") :]
        return len(new) >= _SAMPLES_TO_CONFIRM or (alert.kind == "nonfinite" and not np.isfinite(new[-1:]).all())
