"""The panels beside the charts: the metrics, and facts about the run."""

from dataclasses import dataclass

from rich.cells import cell_len
from textual.message import Message

from trainwatch_core.charts.columns import trend
from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import duration, number, printable
from trainwatch_core.compare.scores import default_objective, score_of
from trainwatch_tui import wording
from trainwatch_tui.drawing.sparks import spark_cells
from trainwatch_tui.drawing.text import fitted, kept_distinct
from trainwatch_tui.widgets.canvas import Canvas
from trainwatch_tui.widgets.row_list import RowList


class MetricList(RowList, can_focus=False):
    @dataclass
    class Opened(Message):
        metric: str

    names: list[str] = []

    def draw(self, width: int, height: int) -> list[Cells]:
        run = self.state.run
        self.rows_each = 2 if 2 * len(self.names) <= height else 1
        shown = self.window(len(self.names), height)
        self.frame([("Metrics", "strong")], self.position(shown))
        if run is None or not self.names:
            return [[(" No metric matches" * bool(run and run.metrics), "quiet")]]
        longest = max(cell_len(printable(self.names[index])) for index in shown)
        name_width = min(longest, max(9, width - 10 - max(7, width // 3))) if self.rows_each == 1 else width - 11
        short = kept_distinct(self.names, name_width)
        pinned = {name for chart in self.state.pinned for name in chart}
        rows = []
        for index in shown:
            name = self.names[index]
            series = run.metrics[name]
            ink = "curve1" if name == run.roles.val_loss and not self.state.overlay else self.state.ink_of(run)
            cells = [
                (fitted(short[index], name_width), "accent" if name in pinned else ""),
                (" ", ""),
                *spark_cells(series, width - name_width - 11, ink),
                (number(series.last).rjust(9), "strong" if series.last - series.last == 0 else "critical"),
                (trend(series), "quiet"),
            ]
            rows.append(self.highlighted(index, cells, width))
            if self.rows_each == 2:
                rows.append(spark_cells(series, width - 1, ink))
        return rows

    @property
    def metric(self) -> str | None:
        return self.names[min(self.selected, len(self.names) - 1)] if self.names else None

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
