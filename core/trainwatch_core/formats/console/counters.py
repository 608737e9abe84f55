"""Turns one printed counter into a running step."""

from math import floor, isnan, nan

from trainwatch_core.formats.console.report import LineReport

_NEARLY_ALL = 0.8
_FEWEST_IN_AN_EPOCH = 5


class PrintedCounter:
    """A counter goes back for two reasons. A new epoch counts on, and a restart shows as a step that goes back."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.reports = 0
        self.count = self.total = nan
        self.offset = 0.0
        self.stride = 0.0
        self.total_steps: float = nan
        self.has_guessed_epochs = False
        self._epoch = self._first_epoch = nan
        self._offsets: dict[float, float] = {}  # of each epoch
        self._spans_epochs = False  # it was seen to go on counting as the epoch turned
        self._first_count = self._first_loss = self._loss = nan
        self._began_at = 0  # the number of reports when it last went back

    def is_of_another_loop(self, report: LineReport) -> bool:
        """A shorter loop in the same epoch, as validation is where it is not called so."""
        if not report.total < self.total or not report.layout.counts_batches:
            return False
        if isnan(report.epoch) or isnan(self._epoch):
            return report.total < _NEARLY_ALL * self.total
        return floor(report.epoch) == self._epoch

    def advance(self, report: LineReport) -> float:
        count, epoch = report.count, report.epoch // 1
        if not self.reports:
            self._first_count, self._first_loss, self._first_epoch = count, report.loss, epoch
        elif count < self.count or epoch != self._epoch:
            self._turn(report, epoch)
        if count > self.count:
            self.stride = count - self.count
        elif count < self.count:
            self._began_at = self.reports
        if not isnan(epoch):
            self._epoch = epoch
            self._offsets[epoch] = self.offset
        self.reports += 1
        self.count, self.total, self._loss = count, report.total, report.loss
        self._note_total(report)
        return count + self.offset

    def _turn(self, report: LineReport, epoch: float) -> None:
        count = report.count
        if epoch > self._epoch:
            stands_still = count == self.count and (count == self.total or not self.stride)
            if count < self.count or stands_still:
                self._count_on(count, epoch)
            else:
                self._spans_epochs = self._spans_epochs or (not self.offset and count > self.count)
        elif epoch < self._epoch:  # a resume: count on as that epoch did the first time
            self.offset = self._offsets.get(epoch, 0.0)
        elif count < self.count and isnan(epoch) and isnan(self._epoch):
            if self._starts_an_epoch(report):
                self._count_on(count, nan)
            elif count <= self._first_count and self.count - count > 2 * self.stride:
                self.offset = 0.0

    def _count_on(self, count: float, epoch: float) -> None:
        if self._spans_epochs and count > self._first_count:
            return
        length = self.total if self.total >= self.count else self.count + (count == 0)
        self.offset = max(self._offsets.get(epoch, 0.0), self.offset + length)

    def _starts_an_epoch(self, report: LineReport) -> bool:
        """Where no epoch is printed, a new one differs from a new run in that the loss goes on where it was."""
        if report.count > max(self._first_count + self.stride, (1 - _NEARLY_ALL) * self.count):
            return False
        if self.count + self.stride < _NEARLY_ALL * self.total:
            return False
        goes_on = abs(report.loss - self._loss) < abs(report.loss - self._first_loss)
        if report.layout.counts_batches or self.offset:
            self.has_guessed_epochs |= isnan(self.total) and not goes_on
            return True
        is_guessed = goes_on and self.reports - self._began_at >= _FEWEST_IN_AN_EPOCH
        self.has_guessed_epochs |= is_guessed
        return is_guessed

    def _note_total(self, report: LineReport) -> None:
        if isnan(report.epoch) or self._spans_epochs or report.layout.is_dictionary or report.epochs == 1:
            self.total_steps = nan if self.offset else report.total
        elif self.offset or report.layout.counter == "bar":
            epochs_left = report.epochs - self._epoch + (self._first_epoch != 0)
            self.total_steps = self.offset + max(1, epochs_left) * report.total if report.epochs > 0 else nan


class ReportCounter:
    """The step of reports that have no counter: their epoch while there is one report to each, or else their number."""

    def __init__(self) -> None:
        self.step = 0.0
        self.reports = 0
        self.counts_reports = False
        self._epoch = nan
        self._kinds_seen: set[object] = set()  # the kinds of line that have reported at this step
        self._counted_kind: object = None

    def advance(self, report: LineReport) -> bool:
        """Whether this report begins a step. If not, it is one more line about the last."""
        layout, epoch = report.layout, report.epoch
        kind = layout.main_metric, layout.epoch is None, None if layout.is_dictionary else len(layout.metrics)
        if self.counts_reports and kind != self._counted_kind:
            return False
        is_whole = epoch.is_integer() and not (epoch == 0 and layout.has_decimal_epoch)  # 0.0 is a rounded share
        if not self.counts_reports and is_whole and epoch != self._epoch:
            self.step, self._epoch, self._kinds_seen = epoch, epoch, {kind}
        elif self.counts_reports or kind in self._kinds_seen or not self.reports or epoch % 1 > 0:
            self.step = max(self.step + 1, self.reports + 1)
            self.counts_reports, self._counted_kind = True, kind
        else:
            self._kinds_seen.add(kind)
            return False
        self.reports += 1
        return True
