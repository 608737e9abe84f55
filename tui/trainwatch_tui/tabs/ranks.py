"""The Ranks tab: each rank's latest figures beside a map of its whole run, the odd ones out first."""

from functools import lru_cache
from itertools import groupby

import numpy as np

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.arrays import Ints
from trainwatch_core.common.text import plural
from trainwatch_core.runs import odd_ranks
from trainwatch_core.runs.keys import step_of
from trainwatch_core.runs.rank_map import RankGrid, RankView
from trainwatch_core.stability.alerts import RANK_OF, Alert
from trainwatch_core.watch.views import RunView
from trainwatch_tui import wording
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.table import Filler, Table, TableColumn
from trainwatch_tui.drawing.text import literal, measured_cells
from trainwatch_tui.widgets.page_view import PageView
from trainwatch_tui.widgets.pane import Pane

_CELLS = {
    odd_ranks.USUAL: ("▂", "quiet-dim", "usual"),
    odd_ranks.SLOWER: ("▄", "shade5", "slower"),
    odd_ranks.SLOW: ("▇", "warning", "slow"),
    odd_ranks.HIGH_LOSS: ("▓", "secondary", "high loss"),
    odd_ranks.NONFINITE: ("✕", "critical", "NaN"),
    odd_ranks.SILENT: ("·", "frame", "silent"),
}
_LEGEND = [cell for glyph, ink, words in _CELLS.values() for cell in ((f" {glyph}", ink), (f" {words}", "quiet"))]


def _blamed(run: RunView) -> dict[int | None, Alert]:
    """Each rank's gravest alert, and an open one before any that has ended."""
    alerts = sorted(run.alerts, key=lambda alert: (alert.is_open, RANK_OF[alert.severity]))
    return {alert.rank: alert for alert in alerts if alert.rank is not None and alert.severity != "info"}


@lru_cache(maxsize=2)
def _in_order(run: RunView) -> list[RankView]:
    usual_gap = int(np.diff(step_of(run.loss.keys[-2:])).max(initial=1)) if run.loss else 1
    return odd_ranks.odd_ones_first(run.ranks, _blamed(run), usual_gap)


@lru_cache(maxsize=2)
def _conditions(grid: RankGrid, columns: int) -> Ints:
    return odd_ranks.conditions(grid, columns)


def rank_table(run: RunView, layout: PageLayout) -> Table[RankView]:
    blamed, grid = _blamed(run), run.rank_grid

    def name(rank: RankView) -> Cells:
        alert = blamed.get(rank.rank)
        if alert is None:
            return literal(str(rank.rank))
        return literal(f"{rank.rank} {wording.SYMBOLS[alert.severity]}", alert.severity if alert.is_open else "quiet")

    def figure(title: str, field: str, need: int) -> TableColumn[RankView]:
        return TableColumn(title, 6, lambda rank: measured_cells(getattr(rank, field)), need=need)

    def strip(width: int, rank: RankView) -> Cells:
        assert grid is not None
        row = _conditions(grid, width)[np.searchsorted(grid.ranks, rank.rank)].tolist()
        return [(_CELLS[condition][0] * len(list(same)), _CELLS[condition][1]) for condition, same in groupby(row)]

    steps = TableColumn[RankView]("step", len(f"{run.step or 0:,}") + 3, lambda rank: f"{rank.step:,}", need=6)
    columns = [steps, figure("loss", "loss", 5), figure("norm", "grad_norm", 3), figure("work s", "work_seconds", 4)]
    span = f"steps {grid.steps[0]:,} to {run.step or 0:,}, against the median rank" if grid else ""
    filler = Filler(span, strip, most=layout.width, least=20) if grid else None
    return Table(_in_order(run), TableColumn("rank", len(str(len(run.ranks))) + 2, name), columns, layout, filler)


class Ranks(PageView, Pane):
    DEFAULT_CSS = "Ranks { padding: 0 1; }"
    DEFAULT_CLASSES = "framed"
    selectable = False

    def build(self, layout: PageLayout) -> Page:
        run = self.state.run
        return rank_table(run, layout) if run and run.ranks else Page()

    def drawn(self, shown: range) -> None:
        self.frame([(plural(self.row_count, "rank"), "strong"), (" ", ""), *self.position(shown)], _LEGEND)


class RankSummary(Ranks, can_focus=False):
    """The top of the same table, beside the charts."""

    DEFAULT_CSS = "RankSummary { padding: 0; }"

    def drawn(self, shown: range) -> None:
        more = [("7 shows all", "quiet")] if len(shown) < self.row_count else []
        self.frame([(plural(self.row_count, "rank"), "strong")], more)
