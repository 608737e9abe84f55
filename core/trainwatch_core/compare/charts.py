"""Which metrics get a chart, and which curves of other runs go with them."""

from collections.abc import Sequence

import numpy as np

from trainwatch_core import names
from trainwatch_core.charts.plot import AxisMark
from trainwatch_core.charts.ruler import Ruler, is_rising
from trainwatch_core.charts.viewport import BY_STEP, BY_TIME, Viewport
from trainwatch_core.names.listing import is_routine
from trainwatch_core.stability.alerts import RANK_OF
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.watch.views import RunView

ChartOf = tuple[str, ...]  # the metrics that share one chart

# By the kind of run, the roles on each of its first charts.
_LEADING = {
    "supervised": (("loss", "val_loss"), ("grad_norm",)),
    "gan": (("loss",), ("grad_norm",)),
    "rl": (("reward",), ("kl",), ("entropy",), ("completion_length",), ("grad_norm",)),
    "preference": (("margins",), ("accuracy",), ("chosen_reward", "rejected_reward"), ("loss", "val_loss")),
}
_MOST_LOSSES_ON_A_CHART = 4
_MOST_PARTS_ON_A_CHART = 8


def default_charts(run: RunView) -> list[ChartOf]:
    """The most telling first."""
    charts = [tuple(run.present(*(getattr(run.roles, role) for role in roles))) for roles in _LEADING[run.run_kind]]
    if run.run_kind == "gan":
        charts[0] = tuple(run.present(run.roles.loss, *run.roles.other_losses)[:_MOST_LOSSES_ON_A_CHART])
    if run.run_kind == "rl":
        charts.insert(1, reward_parts_chart(run))
    taken = {name for chart in charts for name in chart}
    others = [(name,) for name in run.metric_names if name not in taken and _is_worth_a_chart(run, name)]
    return [chart for chart in (*charts, *others) if chart] or [(name,) for name in run.metric_names]


def reward_parts_chart(run: RunView) -> ChartOf:
    """Together, they show which part a gain comes from. A single part only repeats the whole."""
    parts = names.reward_parts(run.metrics, run.roles.reward)
    return tuple(parts[:_MOST_PARTS_ON_A_CHART]) if len(parts) > 1 else ()


def _is_worth_a_chart(run: RunView, name: str) -> bool:
    series = run.metrics[name]
    return series.low < series.high and not is_routine(name)


def as_logged(charts: Sequence[ChartOf], run: RunView) -> list[ChartOf]:
    """Charts that a user named, in the run's own spelling. A metric that has yet to appear keeps its place."""
    return [tuple(names.find(name, run.metrics) or name for name in chart) for chart in charts]


def chosen_charts(named: Sequence[ChartOf], run: RunView) -> list[ChartOf]:
    """Those that the user named, with any that are still empty last. If all are, the defaults come first."""
    charts = as_logged(named, run)
    filled = [chart for chart in charts if run.present(*chart)]
    return [*(filled or default_charts(run)), *(chart for chart in charts if chart not in filled)]


def counterpart(metric: str, run: RunView, other: RunView) -> str | None:
    """The metric of another run that plays the same part, or has the same words."""
    if metric in other.metrics:
        return metric
    roles = (role for role in names.METRIC_ROLES if getattr(run.roles, role) == metric)
    by_role = other.present(*(getattr(other.roles, role) for role in roles))
    return names.find(metric, other.metrics) or next(iter(by_role), None)


def x_axes(run: RunView) -> list[str]:
    """What the run can be plotted against. A learning rate that warms up is rising too, but has a role."""
    rising = [
        name
        for name, series in run.metrics.items()
        if names.classify(name).role in (None, "bookkeeping") and not names.is_validation(name) and is_rising(series)
    ]
    return [BY_STEP, *([BY_TIME] if run.clock else []), *rising]


def ruler_of(run: RunView, view: Viewport) -> Ruler | None:
    """None if the run lacks what the axis shows."""
    if view.x == BY_STEP:
        return Ruler(log=view.log_x)
    if view.x == BY_TIME:
        return Ruler(run.clock, log=view.log_x) if run.clock else None
    metric = run.metrics.get(names.find(view.x, run.metrics) or "")
    return Ruler(metric=metric, log=view.log_x) if metric else None


def marks_of(run: RunView, ruler: Ruler) -> list[AxisMark]:
    marks = [AxisMark(ruler.place_of_step(checkpoint.step), "◆", "ok") for checkpoint in run.checkpoints]
    alerts = sorted(run.alerts, key=lambda alert: RANK_OF[alert.severity])
    places = ruler.place(np.array([alert.began for alert in alerts], np.int64))
    for alert, place in zip(alerts, places.tolist(), strict=True):
        symbol = KINDS[alert.kind].symbol
        marks.append(AxisMark(place, symbol, alert.severity, urgent=symbol != "·"))
    return marks
