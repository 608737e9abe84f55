"""The panels beside the charts: the metrics, and facts about the run."""

from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len
from textual.message import Message

from trainwatch_core.charts.columns import trend
from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import duration, number
from trainwatch_core.compare.scores import default_objective, score_of
from trainwatch_core.names.listing import BOOKKEEPING, grouped
from trainwatch_tui import wording
from trainwatch_tui.drawing.sparks import spark_cells
from trainwatch_tui.drawing.text import fitted, kept_distinct, widest
from trainwatch_tui.widgets.canvas import Canvas
from trainwatch_tui.widgets.row_list import RowList

_FIGURE_WIDTH = 11  # the last value, its trend, and the gap after the name
_LEAST_SPARK = 7


class _Line(NamedTuple):
    label: str
    metric: str | None  # None for a heading


class MetricList(RowList, can_focus=False):
    @dataclass
    class Opened(Message):
        metric: str

    _lines: list[_Line] = []

    @property
    def line_count(self) -> int:
        return len(self._lines)

    def list_metrics(self, names: list[str], leading: list[str]) -> None:
        """Under a heading, a name is shown without the prefix that it shares."""
        self._lines = []
        for prefix, members in grouped(names, leading).items():
            indent, cut = " " if prefix else "", len(prefix) if prefix != BOOKKEEPING else 0
            self._lines += [_Line(prefix, None)] if prefix else []
            self._lines += [_Line(indent + name[cut:], name) for name in members]

    def can_select(self, row: int) -> bool:
        return row < len(self._lines) and self._lines[row].metric is not None

    def draw(self, width: int, height: int) -> list[Cells]:
        run = self.state.run
        self.rows_each = 2 if 2 * len(self._lines) <= height else 1
        shown = self.window(len(self._lines), height)
        self.frame([("Metrics", "strong")], [("more ↓", "quiet")] if shown.stop < self.row_count else [])
        if run is None or not self._lines:
            return [[(" No metric matches" * bool(run and run.metrics), "quiet")]]
        labels = [line.label if line.metric else "" for line in self._lines[shown.start : shown.stop]]
        room = width - _FIGURE_WIDTH
        name_width = min(widest(labels), max(9, room - _LEAST_SPARK)) if self.rows_each == 1 else room
        pinned = {name for chart in self.state.pinned for name in chart}
        rows: list[Cells] = []
        for index, label in zip(shown, kept_distinct(labels, name_width), strict=True):
            heading, name = self._lines[index]
            if name is None:
                rows += [*[[]] * (self.rows_each - 1), [(fitted(heading, width, keep_end=True), "quiet")]]
                continue
            series = run.metrics[name]
            ink = "curve1" if name == run.roles.val_loss and not self.state.overlay else self.state.ink_of(run)
            cells = [
                (fitted(label, name_width), "accent" if name in pinned else ""),
                (" ", ""),
                *spark_cells(series, room - name_width, ink),
                (number(series.last).rjust(9), "strong" if series.last - series.last == 0 else "critical"),
                (trend(series), "quiet"),
            ]
            rows.append(self.highlighted(index, cells, width))
            if self.rows_each == 2:
                rows.append(spark_cells(series, width - 1, ink))
        return rows

    @property
    def metric(self) -> str | None:
        self.row_count = len(self._lines)
        return self._lines[self.selectable_from(self.selected)].metric if self._lines else None

    def action_open(self) -> None:
        if self.metric:
            self.post_message(self.Opened(self.metric))


class RunFacts(Canvas):
    def facts(self) -> list[tuple[str, str]]:
        if (run := self.state.run) is None:
            return []
        facts = [("kind", wording.kind(run))]
        if (objective := default_objective(run)) and (score := score_of(run, objective)):
            facts.append((f"best {objective.metric}", f"{number(score.value)} at {score.step:,}"))
        if run.clock:
            facts.append(("elapsed", duration(run.clock.last - run.clock.values[0])))
        if run.checkpoints:
            facts.append(("checkpoints", f"{len(run.checkpoints):,}, last at {run.checkpoints[-1].step:,}"))
        return [*facts, (run.format, run.source)]

    def draw(self, width: int, height: int) -> list[Cells]:
        self.frame([("Run", "strong")])
        rows = []
        for label, fact in self.facts():
            label = fitted(label, width // 2).rstrip()
            fact = fitted(fact, width - cell_len(label) - 2, keep_end=True).rstrip()
            rows.append([(label, "quiet"), (" " * (width - cell_len(label) - cell_len(fact) - 1) + fact, "")])
        return rows
