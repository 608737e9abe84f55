"""When a series left its own normal range, in the lead-up to an alert."""

from typing import NamedTuple

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.runs.keys import attempt_of, first_key
from trainwatch_core.runs.series import SeriesView
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.context.schedule import RATE_RISE

_LOOK_BACK = 256
_LEAD_UP = 32
_CALM_SAMPLES, _FEWEST_CALM_SAMPLES = 96, 4
_LATELY = 8
_OUT_RATIO, _OUT_DEVIATIONS = 3.0, 9  # a value is out of range beyond both; nine median deviations are 6σ


class Departure(NamedTuple):
    key: int
    before: float
    after: float  # the furthest that it had gone when the alert was raised


def lead_up(series: SeriesView, alert: Alert, back: int) -> tuple[Ints, Floats, int]:
    """Samples from `back` before the alert began until it was raised, and the place at which it began."""
    edges = [first_key(attempt_of(alert.began)), alert.began, alert.raised + 1]
    opening, began, stop = np.searchsorted(series.keys, edges)
    start = max(opening, began - back)
    return series.keys[start:stop], series.values[start:stop], int(began - start)


def rate_rise(rates: SeriesView, alert: Alert) -> Departure | None:
    keys, values, began = lead_up(rates, alert, 2 * _LEAD_UP)
    if len(values) < 2:
        return None
    before, highest = float(values[0]), float(values[: began + 1].max())
    if not 0 < RATE_RISE * before < highest:
        return None
    return Departure(int(keys[np.argmax(values > before)]), before, highest)


@np.errstate(all="ignore")
def departure(series: SeriesView, alert: Alert, falling: bool = False) -> Departure | None:
    """Of a positive series, such as a norm. None if it is within its range."""
    keys, values, began = lead_up(series, alert, _LOOK_BACK)
    strange = ~np.isfinite(values) | _out_of_range(values, began, falling)
    # The stretch that leads up to the alert and is mostly strange, so that one odd step long before is ignored.
    tally = np.cumsum(np.where(strange, 2, -1)[::-1])
    if not len(tally) or tally.max() <= 0:
        return None
    first = len(keys) - 1 - int(np.argmax(tally))
    before = float(np.median(values[:first][-_CALM_SAMPLES:])) if first else np.nan
    return Departure(int(keys[first]), before, float(values[first:].min() if falling else values[first:].max()))


def _out_of_range(norms: Floats, began: int, falling: bool) -> Mask:
    logs = np.log(norms)
    calm = logs[: max(began - _LEAD_UP, began // 2)][-_CALM_SAMPLES:]
    calm = calm[np.isfinite(calm)]
    if len(calm) < _FEWEST_CALM_SAMPLES:
        return np.zeros(len(norms), bool)
    centre = np.median(calm)
    allowed = max(np.log(_OUT_RATIO), _OUT_DEVIATIONS * np.median(np.abs(calm - centre)))
    away = centre - logs if falling else logs - centre
    lately = np.nan_to_num(away[len(away) - min(len(away) - len(calm), _LATELY) :], posinf=0)
    # One or two steps a little out of range are only noise.
    is_often_out = (lately > allowed).sum() > 2
    is_far_out = (lately > allowed + np.log(_OUT_RATIO)).any() or norms[-1] == 0
    outside: Mask = (away > allowed) & (is_often_out or is_far_out)
    return outside
