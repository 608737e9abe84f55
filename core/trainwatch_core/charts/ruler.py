"""How a run's steps map to the horizontal axis: as they are, by time, or by a rising metric such as tokens."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from trainwatch_core.charts.viewport import Span
from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.runs.keys import ATTEMPT, attempt_of, step_of
from trainwatch_core.runs.series import SeriesView

_MOST_KNOTS = 4096
_FAR_STEPS = ATTEMPT // 4
_LEAST_ON_A_LOG_AXIS = 0.8  # where step 0 goes
_MOST_EXPONENT = 300


@lru_cache(maxsize=64)
def _knots(metric: SeriesView, attempt: int) -> tuple[Floats, Floats]:
    """Steps and the metric's values there, both strictly rising, and carried on in a straight line beyond each end."""
    own = [part for part in metric.stretches if part.attempt == attempt]
    start, stop = (own[0].start, own[-1].stop) if own else (0, len(metric))
    chosen = np.unique(np.linspace(start, stop - 1, min(stop - start, _MOST_KNOTS)).astype(np.int64))
    chosen = chosen[np.isfinite(metric.values[chosen])]
    steps, values = step_of(metric.keys[chosen]).astype(np.float64), metric.values[chosen]
    rising = np.ones(len(chosen), bool)
    for column in (steps, values):
        rising[1:] &= column[1:] > np.maximum.accumulate(column)[:-1]
    steps, values = steps[rising], values[rising]
    if len(steps) < 2:
        step, value = (float(steps[0]), float(values[0])) if len(steps) else (1.0, 1.0)
        steps, values = np.array([step, step + 1]), np.array([value, value + (abs(value) or 1) / max(step, 1)])
    slope = (values[-1] - values[0]) / (steps[-1] - steps[0])
    reach = slope * _FAR_STEPS
    return np.r_[steps[0] - _FAR_STEPS, steps, steps[-1] + _FAR_STEPS], np.r_[
        values[0] - reach, values, values[-1] + reach
    ]


def is_rising(metric: SeriesView) -> bool:
    """Whether it can be an x-axis."""
    if metric.nonfinite or not metric.low < metric.high:
        return False
    parts = (metric.values[part.start : part.stop] for part in metric.stretches)
    return all((np.diff(values[:: max(1, len(values) // _MOST_KNOTS)]) >= 0).all() for values in parts)


@dataclass(frozen=True)
class Ruler:
    """The horizontal axis of one run. Given its clock, the places are the seconds since it began."""

    clock: SeriesView | None = None
    metric: SeriesView | None = None
    log: bool = False

    def place(self, keys: Ints) -> Floats:
        amounts = self.amounts(keys)
        return np.log10(np.maximum(amounts, self._least)) if self.log else amounts

    @property
    def _least(self) -> float:
        if self.metric is None:
            return _LEAST_ON_A_LOG_AXIS
        values = _knots(self.metric, 0)[1][1:]
        return _LEAST_ON_A_LOG_AXIS * float(values[values > 0].min(initial=np.finfo(float).max))

    def amounts(self, keys: Ints) -> Floats:
        """The steps, seconds or values of the metric at these keys."""
        if self.clock is not None:
            nearest = np.searchsorted(self.clock.keys, keys).clip(max=len(self.clock) - 1)
            seconds: Floats = self.clock.values[nearest] - self.clock.values[0]
            return seconds
        amounts = step_of(keys).astype(np.float64)
        for attempt in np.unique(attempt_of(keys)).tolist() if self.metric is not None else ():
            own = attempt_of(keys) == attempt
            amounts[own] = np.interp(amounts[own], *_knots(self.metric, attempt))
        return amounts

    def place_of_step(self, step: int) -> float:
        known = self.clock or self.metric
        return self.place_of(int(known.keys[Ruler().nearest(known, step)]) if known else step)

    def place_of(self, key: int) -> float:
        return float(self.place(np.array([key]))[0])

    def keys_from(self, places: Floats, attempt: int) -> Ints:
        """The first key at or after each place."""
        if self.log:
            amounts = 10 ** places.clip(max=_MOST_EXPONENT)
            places = np.where(amounts <= self._least * (1 + 1e-9), -np.inf, amounts)
        if self.clock is not None:
            before = np.searchsorted(self.clock.values, places + self.clock.values[0])
            keys = self.clock.keys[before - 1] + 1
            return np.where(before == 0, -ATTEMPT, np.where(before == len(self.clock), np.iinfo(np.int64).max, keys))
        if self.metric is not None:
            steps, values = _knots(self.metric, attempt)
            places = np.interp(places, values, steps)
        return attempt * ATTEMPT + np.ceil(places).clip(-ATTEMPT // 2, ATTEMPT // 2).astype(np.int64)

    def extent(self, series: SeriesView) -> Span:
        ends = self.place(series.keys[[end for part in series.stretches for end in (part.start, part.stop - 1)]])
        return float(ends.min()), float(ends.max())

    def nearest(self, series: SeriesView, place: float) -> int:
        """The index of the point nearest to a place. Of equally near ones, the surviving history's."""
        candidates = []
        for part in reversed(series.stretches):
            after = int(np.searchsorted(series.keys, self.keys_from(np.array([place]), part.attempt)[0]))
            candidates += [min(max(index, part.start), part.stop - 1) for index in (after, after - 1)]
        return candidates[int(np.argmin(np.abs(self.place(series.keys[candidates]) - place)))]

    def most_striking(self, series: SeriesView, span: Span) -> int:
        """Of the points that share a column, the one that somebody pointing at it wants to know about."""
        middle = self.nearest(series, sum(span) / 2)
        part = next(part for part in series.stretches if part.start <= middle < part.stop)
        edges = np.searchsorted(series.keys, self.keys_from(np.array(span), part.attempt))
        start, stop = edges.clip(part.start, part.stop).tolist()
        if stop - start < 3:
            return middle
        values = series.values[start:stop]
        if not (finite := np.isfinite(values)).all():
            return int(start + np.argmin(finite))
        with np.errstate(all="ignore"):
            return int(start + np.argmax(np.abs(values - values.mean())))
