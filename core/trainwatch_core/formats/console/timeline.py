"""Decides what each report of one rank is: a point of a training curve, an evaluation, or a remark beside them."""

from math import isnan, nan

from trainwatch_core import names
from trainwatch_core.formats.console.axis import StepAxis
from trainwatch_core.formats.console.output import BatchBuilder
from trainwatch_core.formats.console.report import Layout, LineReport

SUMMARY_PREFIX = "summary/"


class Headings:
    """What lines such as `Epoch 3/50` and `Validating...` say about the reports below them."""

    def __init__(self) -> None:
        self.open: LineReport | None = None  # until a loss has been reported under it
        self._epoch = self._epochs = nan
        self.is_evaluating = False

    def add(self, heading: LineReport) -> None:
        self.is_evaluating = heading.layout.is_evaluation
        if heading.is_counted:
            self.open = None if self.is_evaluating else heading
        if not isnan(heading.epoch) and not self.is_evaluating:
            self._epoch, self._epochs = heading.epoch, heading.epochs

    def close(self, loss: LineReport) -> None:
        """An epoch's heading lasts, unless the reports print their own epochs."""
        self.open, self.is_evaluating = None, False
        self._epoch = self._epoch if loss.layout.epoch is None else nan

    def complete(self, report: LineReport) -> None:
        """Give a report the step and the epoch that it does not print."""
        heading, layout = self.open, report.layout
        needs_count = not (layout.has_counter or layout.is_dictionary)
        if needs_count and heading and not isnan(heading.count):
            report.count, report.total = heading.count, heading.total
            report.borrowed_counter = f"{heading.counter} heading"
            layout.counts_batches = heading.layout.counts_batches
        elif needs_count and not isnan(self._epoch):
            report.count = report.total = nan  # a bar's count is the second choice
        if isnan(report.epoch):
            report.epoch, report.epochs = self._epoch, self._epochs
        if heading and layout.losses and layout.epoch is None:
            heading.layout.was_read = True


class RankTimeline:
    def __init__(self, output: BatchBuilder) -> None:
        self.axis = StepAxis()
        self.headings = Headings()
        self.has_loss = False
        self.steady: LineReport | None = None  # the last report, if more of its kind need no thought
        self._output = output
        self._curves: dict[str, tuple[str, float]] = {}  # the counter and the step of each name's last point
        self._last_batch: dict[Layout, LineReport] = {}  # the latest lines of an evaluation's own loop

    @property
    def current_step(self) -> float:
        """A heading may have begun a step whose loss has yet to come."""
        heading, axis = self.headings.open, self.axis
        is_next = heading and (0 < heading.count - axis.step <= axis.reach if axis.has_begun else heading.total > 0)
        return heading.count if heading and is_next else axis.step

    def is_curve(self, name: str) -> bool:
        return name.lower() in self._curves

    def add_heading(self, heading: LineReport) -> None:
        self.finish_evaluation()
        self.headings.add(heading)

    def add(self, report: LineReport) -> None:
        layout, self.steady = report.layout, None
        if self._last_batch and layout.averages and not report.is_counted and not layout.has_led:
            self._last_batch[layout] = report
            return
        if layout not in self._last_batch:
            self.finish_evaluation()
        if not report.is_fresh:
            self._write(report, self.axis.step, report.news)
            return
        if report.is_counted and not (layout.losses or layout.validates or self.axis.lead) and layout.done is None:
            self.add_heading(report)  # `End of epoch 3, time 25.1` serves as well as a bare heading
        self.headings.complete(report)
        if layout.validates:
            self._add_evaluation(report)
        elif self._is_unlabelled_evaluation(report):
            self._write(report, self.axis.step, _as_validation(layout.metrics))
        elif layout.losses or self._may_lead(report):
            self._add_training(report)
        else:
            self.add_aside(report, self.axis.near(report))

    def _is_unlabelled_evaluation(self, report: LineReport) -> bool:
        """It has the names of training, but stands under a heading that says otherwise, or follows Keras's `fit`."""
        layout = report.layout
        if layout.is_keras and not self.axis.lead and self.axis.has_begun and report.epoch == self.axis.step:
            return True
        if not self.headings.is_evaluating or layout.has_counter:
            return False
        return any(self.is_curve(name) and names.plain(name).startswith(("loss", "acc")) for name in layout.metrics)

    def _may_lead(self, report: LineReport) -> bool:
        """Whether a report without a loss may set the step."""
        layout = report.layout
        counts_steps = not isnan(report.count) and not layout.counts_batches
        has_standing = counts_steps or layout.epoch is not None or "reward" in layout.roles
        return has_standing and not self.has_loss and not layout.ends_training

    def _add_training(self, report: LineReport) -> None:
        if report.layout.losses:
            if not self.has_loss:  # whatever led until now gives way
                self.axis = StepAxis()
            self.has_loss = True
            self.headings.close(report)
        step = self.axis.advance(report)
        if step is None:
            self._output.lines_off_axis += not isnan(report.count)
            self.add_aside(report, self.axis.step)
        else:
            self._add_point(report, step)

    def _add_point(self, report: LineReport, step: float) -> None:
        """Where a bar and a logger tell of the same step, the first has the point."""
        layout, metrics = report.layout, report.layout.current
        key = layout.main_metric.lower()
        counter, reached = self._curves.get(key, ("", step))
        if counter not in ("", report.counter) and 0 <= reached - step <= self.axis.reach:
            metrics = {name: slot for name, slot in metrics.items() if not self.is_curve(name)}
        else:
            if not layout.has_led:
                self._curves.update(dict.fromkeys(map(str.lower, metrics), (report.counter, step)))
            self._curves[key], layout.has_led = (report.counter, step), True
            self.steady = report if self.axis.is_led_by(report) else None
        self._write(report, step, metrics | report.news)

    def add_aside(self, report: LineReport, step: float) -> None:
        """An epoch's mean, printed as `loss`, is no point of the curve of that name."""
        layout = report.layout
        metrics = _as_validation(layout.metrics) if layout.is_evaluation else layout.metrics
        if any(map(self.is_curve, layout.losses)):
            repeated = {name for name in metrics if self.is_curve(name) and not names.is_validation(name)}
            metrics = {SUMMARY_PREFIX + name if name in repeated else name: slot for name, slot in metrics.items()}
        self._write(report, step, metrics)

    def _add_evaluation(self, report: LineReport) -> None:
        layout, axis = report.layout, self.axis
        self.headings.is_evaluating &= "loss" not in layout.roles  # the heading was about this line
        is_behind = layout.step is not None and report.count < axis.step - axis.reach
        if not layout.is_evaluation or not (axis.counts_its_own_loop(report) or is_behind):
            self.add_aside(report, axis.near(report))
            return
        # Only the last batch knows the result.
        if report.count < self._last_batch.get(layout, report).count:
            self.finish_evaluation()
        self._last_batch[layout] = report
        if report.count >= report.total:
            self.finish_evaluation()

    def finish_evaluation(self) -> None:
        for layout, report in self._last_batch.items():
            self._write(report, self.axis.step, _as_validation(layout.metrics | layout.averages))
        self._last_batch.clear()

    def _write(self, report: LineReport, step: float, metrics: dict[str, int]) -> None:
        self._output.add(report, step, metrics, self.axis.counts_epochs)


def _as_validation(metrics: dict[str, int]) -> dict[str, int]:
    prefix = names.VALIDATION_PREFIX
    return {name if names.is_validation(name) else prefix + name: slot for name, slot in metrics.items()}
