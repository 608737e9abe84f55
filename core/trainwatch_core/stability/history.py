"""One attempt of a run, as the detectors see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.names import Roles
from trainwatch_core.runs.keys import first_key
from trainwatch_core.runs.series import Series
from trainwatch_core.stability.baseline import Baseline, Trace
from trainwatch_core.stability.settings import Thresholds

RATE_RISE = 1.5  # the factor by which a learning rate must grow for that to count
_SAME_HEIGHT = 1.05
_MOST_RATES, _FEWEST_RATES = 4096, 4


class Window(Trace):
    """An attempt's samples where they already lie, in their series."""

    def __init__(self, series: Series) -> None:
        self.series = series
        self._start = self._stop = 0

    def __len__(self) -> int:
        return self._stop - self._start

    @property
    def keys(self) -> Ints:
        return self.series.keys.items[self._start : self._stop]

    @property
    def values(self) -> Floats:
        return self.series.values.items[self._start : self._stop]

    def cover(self, attempt: int) -> None:
        bounds = np.searchsorted(self.series.keys.items, [first_key(attempt), first_key(attempt + 1)])
        self._start, self._stop = bounds.tolist()

    def cover_all(self) -> None:
        self._start, self._stop = 0, len(self.series)


@dataclass
class History:
    roles: Roles
    thresholds: Thresholds
    loss: Baseline = field(default_factory=Baseline)
    resumed_from: float | None = None  # the level that the loss had at this step the first time
    before_resume: Floats = field(default_factory=lambda: np.empty(0))  # the losses that made that level
    counts_epochs: bool = False
    total_steps: int | None = None
    memory_capacity: float | None = None
    val_loss: Baseline = field(default_factory=Baseline)
    grad_norm: Baseline = field(default_factory=Baseline)
    windows: Mapping[str, Window] = field(default_factory=dict)

    def logged(self, metric: str | None) -> Trace:
        """Its values as they were logged, NaN included. There are none if the run lacks it."""
        return self.windows.get(metric or "", Trace())

    @property
    def lr(self) -> Trace:
        return self.logged(self.roles.lr)

    @property
    def reward(self) -> Trace:
        return self.logged(self.roles.reward)

    def follows_lr_restart(self, key: int) -> bool:
        """Whether a schedule has brought the learning rate back up to a height it had before, which lifts the loss."""
        rates = self.lr.before(key)
        rates = rates[:: max(1, len(rates) // _MOST_RATES)]
        if len(rates) < _FEWEST_RATES:
            return False
        trough = len(rates) // 2 + int(np.argmin(rates[len(rates) // 2 :]))
        return bool(RATE_RISE * rates[trough] < rates[trough:].max() <= _SAME_HEIGHT * rates[:trough].max())
