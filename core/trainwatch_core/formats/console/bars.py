"""Follows the training bar, and gives its count to the reports that have no step of their own."""

from math import isnan, nan
from typing import NamedTuple

from trainwatch_core.formats.console.report import LineReport

BAR_STEP = "bar step"  # the name of a count that a report took from the bar
_MOST_WAITING = 2000


class BarCount(NamedTuple):
    done: float
    of: float  # 0 if it has no end

    @property
    def is_finished(self) -> bool:
        return 0 < self.of <= self.done


class BarFollower:
    """To print a line, tqdm wipes its bar, writes, and draws the bar again with the exact count.

    Bars go to standard error and lines to standard output. Where that is buffered, the wipes come on time and the lines
    in late bursts, so each wipe that let no text through keeps the step for a line to come.
    """

    def __init__(self) -> None:
        self.training: BarCount | None = None
        self.wipes: list[float] = []
        self.has_estimated = False  # some late reports had to be placed by their epoch
        self._is_confirmed = False  # reports have been printed under this bar
        self._outer: BarCount | None = None
        self._waiting: list[LineReport] = []
        self._placed = nan

    def see(self, draw: LineReport) -> list[LineReport]:
        """Returns the reports that were waiting for this draw."""
        if not draw.layout.is_training_bar or isnan(draw.done):
            return []
        bar = self._outer = BarCount(draw.done, 0 if isnan(draw.of) else draw.of)
        is_same = self.training is not None and bar.of == self.training.of
        if not is_same and self._is_confirmed and not any(report.layout.losses for report in self._waiting):
            return []
        earlier = []
        if self.training and (not is_same or bar.done < self.training.done):
            earlier = [] if bar.done else self.release()  # a bar that has only begun has had no reports
            self.wipes, self._placed = [], nan
        self.training = bar
        if draw.follows_wipe and bar.done and bar.done != self._placed and bar.done not in self.wipes[-1:]:
            self.wipes.append(bar.done)
        if self._waiting or self.wipes:
            draw.layout.was_read = True
        return earlier + self._placed_under(bar)

    def add(self, report: LineReport) -> list[LineReport]:
        """Returns the reports that are ready, in order."""
        layout, bar = report.layout, self.training
        if bar is None or not isnan(report.count):
            return [*self.release(), report]
        if not layout.is_dictionary:
            ready = [*self.release(), report]
            if layout.losses and layout.epoch is None and not bar.is_finished and self._outer == bar:
                _place(report, bar.done, bar)
            return ready
        has_stood_still = bar.is_finished or any(earlier.epoch != report.epoch for earlier in self._waiting[:1])
        if has_stood_still and not (self._is_confirmed or self.wipes):  # it was the bar of something else
            self.training = None
            return [*self.release(), report]
        self._waiting.append(report)
        is_after_training = bar.is_finished and not layout.losses and not self.wipes
        if layout.ends_training or is_after_training or len(self._waiting) >= _MOST_WAITING:
            return self.release()
        return []

    def release(self) -> list[LineReport]:
        """A bar that was neither wiped for a report nor drawn again after one gives no steps."""
        if self.training and (self._is_confirmed or self.wipes):
            return self._placed_under(self.training)
        reports, self._waiting = self._waiting, []
        return reports

    def _placed_under(self, bar: BarCount) -> list[LineReport]:
        reports, self._waiting = self._waiting, []
        trained = [report for report in reports if report.layout.losses]
        steps = self._steps_of(trained, bar)
        for report, step in zip(trained, steps, strict=True):
            _place(report, step, bar)
        self._place_others(reports, bar)
        if trained:
            self._is_confirmed, self._placed = True, steps[-1]
            self.wipes = [step for step in self.wipes if step > steps[-1] and not reports[-1].layout.ends_training]
        return reports

    def _steps_of(self, reports: list[LineReport], bar: BarCount) -> list[float]:
        if len(reports) <= 1:
            return [bar.done] * len(reports)
        # The write that filled the buffer left no empty wipe, and its line may or may not be in the burst.
        known = self.wipes if bar.done in self.wipes[-1:] else [*self.wipes, bar.done]
        if len(known) - len(reports) in (0, 1):
            return known[: len(reports)]
        last = reports[-1].epoch
        if all(report.epoch == last for report in reports) and not self.wipes:  # every process prints its own
            return [bar.done] * len(reports)
        self.has_estimated = True
        if last > 0 and not any(isnan(report.epoch) for report in reports):
            return [min(round(bar.done * report.epoch / last), bar.done) for report in reports]
        start = 0 if isnan(self._placed) else self._placed
        return [round(start + (bar.done - start) * (place + 1) / len(reports)) for place in range(len(reports))]

    @staticmethod
    def _place_others(reports: list[LineReport], bar: BarCount) -> None:
        """An evaluation in a burst is at the step of the report before it, moved on as far as its epoch is."""
        before: LineReport | None = None
        for report in reports:
            if report.layout.losses:
                before = report
            elif before and before.epoch > 0 and report.epoch > 0 and not report.layout.ends_training:
                _place(report, min(round(before.count * report.epoch / before.epoch), bar.done), bar)
            else:
                _place(report, bar.done, bar)


def _place(report: LineReport, step: float, bar: BarCount) -> None:
    report.count, report.total, report.borrowed_counter = step, bar.of or nan, BAR_STEP
