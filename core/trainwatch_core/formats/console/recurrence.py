"""Believes a line that is not plainly a report only once it has come again."""

from dataclasses import dataclass
from math import isfinite, isnan

from trainwatch_core import names
from trainwatch_core.formats.console.report import Layout, LineReport
from trainwatch_core.formats.console.timeline import RankTimeline

_ECHOES_TO_BELIEVE = 3
_MOST_SIGHTINGS = 5_000


@dataclass
class _FirstSighting:
    report: LineReport
    step: float
    restarts: int
    echoes: int = 0  # times that it came again with the same figures, as settings do from every process


class RecurrenceFilter:
    def __init__(self) -> None:
        self._firsts: dict[tuple[Layout, RankTimeline], _FirstSighting] = {}
        self._believed: set[Layout] = set()

    def add(self, report: LineReport, timeline: RankTimeline) -> None:
        layout, axis = report.layout, timeline.axis
        first = self._firsts.pop((layout, timeline), None)
        if first and first.restarts != axis.restarts:  # settings are printed at each start
            first = None
        if first and _is_news(report, first, timeline):
            self._believed.add(layout)
        if layout.is_plain or layout in self._believed or _is_expected(report, timeline):
            if first and (timeline.has_loss or timeline.current_step != first.step):
                timeline.add_aside(first.report, first.step)
            elif first:
                timeline.add(first.report)
            timeline.add(report)
            return
        if report.is_counted and not layout.validates and layout.is_terse and layout.done is None and not axis.lead:
            timeline.add_heading(report)
        is_in_a_run = axis.has_begun or timeline.headings.open or report.is_counted
        if (is_in_a_run or layout.roles & {"loss", "reward"}) and len(self._firsts) < _MOST_SIGHTINGS:
            self._firsts[layout, timeline] = first or _FirstSighting(report, timeline.current_step, axis.restarts)


def _is_expected(report: LineReport, timeline: RankTimeline) -> bool:
    """One more point of a curve, the result of an evaluation, or a loss under a heading."""
    layout = report.layout
    if not isnan(report.count) and any(map(timeline.is_curve, layout.losses)):
        return True
    if not layout.is_terse or not layout.has_decimals:
        return False
    if timeline.axis.has_begun and (layout.validates or timeline.headings.is_evaluating):
        return bool(layout.roles & {"loss", "accuracy", "reward"})
    return timeline.headings.open is not None and bool(layout.losses)


def _is_news(report: LineReport, first: _FirstSighting, timeline: RankTimeline) -> bool:
    layout, has_trained_since = report.layout, timeline.current_step > first.step
    if timeline.has_loss and not (has_trained_since or report.is_counted or layout.losses):  # a list, as of layers
        return False
    figures = [(report.values[slot], first.report.values[slot]) for slot in layout.metrics.values()]
    if any(new != old or not isfinite(new) for new, old in figures) or report.count > first.report.count:
        return True
    first.echoes += 1
    if any(map(names.is_whole_loss, layout.losses)) and layout.is_terse and first.echoes >= _ECHOES_TO_BELIEVE:
        return True
    return has_trained_since and bool(layout.roles - {"loss"})  # a constant learning rate
