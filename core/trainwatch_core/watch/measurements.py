"""The part of a run's view that follows from its rows alone, and so changes only when they do."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trainwatch_core import names
from trainwatch_core.runs.keys import attempt_of, first_key
from trainwatch_core.runs.rank_map import RankGrid, RankMap, RankView, rank_views
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series, SeriesView

_RATE_SAMPLES, _RATE_SECONDS = 50, 30


@dataclass(frozen=True)
class Measurements:
    roles: names.Roles = field(default_factory=names.Roles)
    metrics: Mapping[str, SeriesView] = field(default_factory=dict)
    families: Mapping[str, Mapping[str, SeriesView]] = field(default_factory=dict)
    bands: Mapping[str, tuple[SeriesView, SeriesView]] = field(default_factory=dict)
    ranks: tuple[RankView, ...] = ()
    rank_grid: RankGrid | None = None
    clock: SeriesView | None = None
    rate: float | None = None
    points: int = 0  # of the longest metric


def measure(run: Run, rank_map: RankMap, arrival_rate: float | None) -> Measurements:
    """The `arrival_rate` stands in where the rows have no times."""
    shown = (name for name, series in run.series.items() if len(series) and not name.startswith(names.STAGE))
    metrics = {name: run.series[name].view() for name in shown}
    families: dict[str, dict[str, SeriesView]] = {}
    for name in list(metrics):
        if (meaning := names.classify(name)).family and meaning.layer is not None:
            families.setdefault(meaning.family, {})[meaning.layer] = metrics.pop(name)
    ranks = rank_views(run)
    return Measurements(
        roles=run.roles,
        metrics=metrics,
        families=families,
        bands={name: (own.low.view(), own.high.view()) for name, own in run.metrics.by_rank.items() if name in metrics},
        ranks=ranks,
        rank_grid=rank_map.grid() if ranks else None,
        clock=run.clock.view() if len(run.clock) else None,
        rate=_logged_rate(run.clock) or arrival_rate,
        points=max(map(len, metrics.values()), default=0),
    )


def _logged_rate(clock: Series) -> float | None:
    """Steps a second, lately and within this attempt."""
    if len(clock) < 2:
        return None
    keys, times = clock.keys.items, clock.values.items
    opening = int(np.searchsorted(keys, first_key(attempt_of(clock.last_key))))
    recent = min(len(clock) - _RATE_SAMPLES, opening + int(np.searchsorted(times[opening:], times[-1] - _RATE_SECONDS)))
    start = max(opening, recent)
    return float((keys[-1] - keys[start]) / (times[-1] - times[start])) if times[-1] > times[start] else None
