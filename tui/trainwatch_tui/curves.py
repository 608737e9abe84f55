"""What one chart draws: the front run's metrics, with those of overlaid runs, groups and the baseline."""

import re

from trainwatch_core.charts.curves import DrawnCurve
from trainwatch_core.compare.bands import band_of
from trainwatch_core.compare.charts import ChartOf, counterpart, ruler_of
from trainwatch_core.watch.views import RunView
from trainwatch_tui.state import COLOURS, ViewState

_SETTING_NAME = re.compile(r"\S+=")


def curves_of(state: ViewState, chart: ChartOf) -> list[DrawnCurve]:
    """Among several runs colour says which run, so only the chart's first metric is drawn."""
    front = state.run
    if front is None:
        return []
    if state.groups:
        return _of_groups(state, front, chart[0])
    behind = _of_other_run(state, front, front.baseline, chart[0], "baseline", "quiet") if front.baseline else []
    if len(runs := state.charted) > 1:
        overlaid = (_of_other_run(state, front, run, chart[0], run.name, state.ink_of(run)) for run in runs)
        return [*behind, *(curve for curves in overlaid for curve in curves)]
    ruler = state.ruler(front)
    return behind + [
        DrawnCurve(name, front.metrics[name], f"curve{place % COLOURS}", ruler, front.bands.get(name))
        for place, name in enumerate(chart)
        if name in front.metrics
    ]


def _of_other_run(
    state: ViewState, front: RunView, run: RunView, metric: str, label: str, ink: str
) -> list[DrawnCurve]:
    name, ruler = counterpart(metric, front, run), ruler_of(run, state.axis)
    return [DrawnCurve(label, run.metrics[name], ink, ruler, run.bands.get(name))] if name and ruler else []


def _of_groups(state: ViewState, front: RunView, metric: str) -> list[DrawnCurve]:
    curves = []
    for place, group in enumerate(state.groups):
        members = tuple(run.metrics[name] for run in group.runs if (name := counterpart(metric, front, run)))
        if (band := band_of(members)) and (ruler := ruler_of(group.run, state.axis)):
            label = _SETTING_NAME.sub("", group.name).replace(" ", ",")  # the Runs tab has the whole name
            curves.append(DrawnCurve(label, band.mean, f"curve{place}", ruler, (band.low, band.high)))
    return curves[::-1]  # the best on top
