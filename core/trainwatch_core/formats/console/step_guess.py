"""Finds the step of lines that do not call it by any known word: it is the number that counts up."""

from itertools import pairwise
from math import isnan

from trainwatch_core.formats.console.report import Layout, LineReport

_LINES_TO_DECIDE = 3
_MOST_WAITING = 200


class StepGuesser:
    """Holds back the first few lines of such a shape, and all that comes between them, so that order is kept."""

    def __init__(self) -> None:
        self.guessed: str | None = None
        self._waiting: list[LineReport] = []
        self._decided: set[Layout] = set()

    def add(self, report: LineReport, has_step: bool) -> list[LineReport]:
        """Returns the reports that are ready. `has_step` says that the log's step is known already."""
        layout = report.layout
        is_in_doubt = bool(layout.candidates) and layout not in self._decided and isnan(report.count) and not has_step
        self._waiting.append(report)
        if is_in_doubt and sum(other.layout is layout for other in self._waiting) == _LINES_TO_DECIDE:
            self._decide(layout)
            return self.release()
        is_settled = not is_in_doubt and (len(self._waiting) == 1 or (layout.losses and not isnan(report.count)))
        return self.release() if is_settled or len(self._waiting) >= _MOST_WAITING else []

    def release(self) -> list[LineReport]:
        reports, self._waiting = self._waiting, []
        for report in reports:
            if report.layout in self._decided:
                report.take_counters()
        return reports

    def _decide(self, layout: Layout) -> None:
        self._decided.add(layout)
        pairs = list(pairwise(report for report in self._waiting if report.layout is layout))
        strides = {slot: [b.values[slot] - a.values[slot] for a, b in pairs] for slot in layout.candidates}
        first_figure = min(slot for slot in layout.metrics.values() if slot not in layout.candidates)
        # Seconds rise too, but they come after the figures, and seldom by equal strides.
        rising = [slot for slot, moves in strides.items() if min(moves) > 0]
        counting = [slot for slot in rising if slot < first_figure or len(set(strides[slot])) == 1]
        if not counting or all(later.epoch > earlier.epoch for earlier, later in pairs):  # the epoch will do
            return
        step = layout.step = counting[0]
        layout.counter = layout.candidates[step] or "number"
        self.guessed = self.guessed or layout.candidates[step]
        outer = [slot for slot in strides if slot < step and layout.candidates[slot] and not any(strides[slot])]
        if outer and layout.epoch is None:  # `Época 1, lote 10`
            layout.epoch = outer[-1]
        layout.metrics = {name: slot for name, slot in layout.metrics.items() if slot not in (step, layout.epoch)}
        layout.is_plain = layout.is_terse
