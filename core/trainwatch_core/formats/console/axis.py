"""The step of one rank, whose reports may count in several ways or not at all."""

from math import isnan, nan

from trainwatch_core.formats.console.counters import PrintedCounter, ReportCounter
from trainwatch_core.formats.console.report import LineReport

_ESTABLISHED = 2  # reports, after which a counter keeps the lead
_REPORTS_TO_TAKE_OVER = 3


class StepAxis:
    """One counter leads. Reports that count otherwise are placed where it stands, and cannot make the step go back."""

    def __init__(self) -> None:
        self.step = 0.0
        self.total_steps = nan
        self.restarts = 0
        self.lead: PrintedCounter | None = None
        self.fallback = ReportCounter()  # while nothing leads
        self._counters: dict[str, PrintedCounter] = {}
        self._reports_without_lead = 0

    @property
    def has_begun(self) -> bool:
        return bool(self.lead or self.fallback.reports)

    @property
    def counts_epochs(self) -> bool:
        return not self.lead and self.fallback.reports > 0 and not self.fallback.counts_reports

    @property
    def reach(self) -> float:
        """How far from the lead a count may be, and still be on its axis."""
        return 2 * self.lead.stride + 2 if self.lead else 0

    def is_led_by(self, report: LineReport) -> bool:
        return bool(self.lead and self.lead.name == report.counter and self.lead.reports > _ESTABLISHED)

    def advance(self, report: LineReport) -> float | None:
        """The step of a report of training. None if it has no step of its own on this axis."""
        if not isnan(report.count):
            return self._advance_by_count(report)
        if self.lead or not self.fallback.advance(report):
            return None
        self._move_to(self.fallback.step)
        if not self.fallback.counts_reports:
            self.total_steps = report.epochs
        return self.step

    def _advance_by_count(self, report: LineReport) -> float | None:
        name = report.counter
        counter = self._counters.get(name) or self._counters.setdefault(name, PrintedCounter(name))
        if counter.is_of_another_loop(report):
            return None
        step, lead = counter.advance(report), self.lead
        self._reports_without_lead = 0 if counter is lead else self._reports_without_lead + 1
        has_outlasted_lead = self._reports_without_lead >= _REPORTS_TO_TAKE_OVER and step > self.step
        if lead is None or lead.reports < _ESTABLISHED or has_outlasted_lead:
            self.lead, self._reports_without_lead = counter, 0
        elif counter is not lead and abs(step - self.step) > self.reach:
            return None
        self._move_to(step if counter is self.lead else max(step, self.step))
        if counter is self.lead and counter.total_steps > 0:
            self.total_steps = counter.total_steps
        return step

    def _move_to(self, step: float) -> None:
        self.restarts += step < self.step
        self.step = step

    def near(self, report: LineReport) -> float:
        """The step of a report that is not of training: its own, if that is on the lead's axis."""
        count, lead, layout = report.count, self.lead, report.layout
        if isnan(count):
            return report.epoch if self.counts_epochs and report.epoch == self.step + 1 else self.step
        if lead is None:
            return self.step if layout.counts_batches or self.has_begun else count
        if self.counts_its_own_loop(report):
            return self.step
        if report.counter == lead.name and not lead.offset:
            return max(count, self.step) if layout.is_evaluation else count
        near = (step for step in (count, count + lead.offset) if 0 <= step - self.step <= self.reach)
        return next(near, self.step)

    def counts_its_own_loop(self, report: LineReport) -> bool:
        if isnan(report.count) or report.borrowed_counter:
            return False
        has_another_total = self.lead is not None and not isnan(report.total) and report.total != self.lead.total
        return report.layout.counts_batches or has_another_total
