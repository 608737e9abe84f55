"""The first tab: the charts that matter most for this kind of run, beside every other metric."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input

from trainwatch_core.charts.axes import parse_range
from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.watch.views import RunView
from trainwatch_tui.curves import curves_of
from trainwatch_tui.drawing.text import wrapped
from trainwatch_tui.tabs.alerts import RecentAlerts
from trainwatch_tui.tabs.ranks import RankSummary
from trainwatch_tui.widgets.canvas import Canvas, StateChanged
from trainwatch_tui.widgets.chart import Chart, ChartPane
from trainwatch_tui.widgets.filter_box import FilterBox
from trainwatch_tui.widgets.gpu_panel import GpuPanel
from trainwatch_tui.widgets.layout import Horizontal, Vertical
from trainwatch_tui.widgets.side_panels import MetricList, RunFacts

_SMALL_CHART_WIDTH = 46
_MOST_SMALL_CHARTS = 4


class Waiting(Canvas):
    """Says why there is nothing to draw."""

    def draw(self, width: int, height: int) -> list[Cells]:
        latest = self.state.latest
        notices = latest.notices or ("Reading…" if latest.loaded is not None else "No run is being followed.",)
        room = min(width, 76)
        lines = [line for notice in notices[:4] for line in (*wrapped(notice, room), "")]
        margin = " " * ((width - max(map(len, lines))) // 2)
        return [*[[]] * max(0, (height - len(lines)) // 2), *([(margin + line, "quiet")] for line in lines)]


class Dashboard(ChartPane):
    DEFAULT_CSS = """
    Dashboard {
        layout: horizontal;
        #charts { width: 1fr; }
        #first { height: 5fr; }
        #second, #small { height: 3fr; }
        #small Chart { width: 1fr; }
        #side { width: 30%; min-width: 29; max-width: 52; }
        MetricList { height: 1fr; }
    }
    """
    BINDINGS = [
        Binding("slash", "filter", "Filter", tooltip="Filter the metrics by name"),
        Binding("up,k", "select(-1)", "Select the metric above", show=False),
        Binding("down,j", "select(1)", "Select the metric below", show=False),
        Binding("pageup", "select(-10)", "Ten metrics up", show=False),
        Binding("pagedown", "select(10)", "Ten metrics down", show=False),
        Binding("enter", "open", "Open the selected metric as a full chart", show=False),
        Binding("p", "pin", "Pin the selected metric as a chart, or unpin it", show=False),
        Binding("a", "add", "Add the selected metric to the chart in focus, or take it off", show=False),
        Binding("y", "y_range", "Fix the y-range of the chart in focus", show=False),
        Binding("escape", "back", "Back to the usual charts; hide the cursor", show=False),
    ]
    HELP_SECTIONS = {"Charts": [*ChartPane.BINDINGS, *BINDINGS]}
    opened: str | None = None

    def __init__(self) -> None:
        super().__init__()
        self._first, self._second = Chart(id="first"), Chart(id="second")
        self._small = [Chart() for _ in range(_MOST_SMALL_CHARTS)]
        self._small_row = Horizontal(*self._small, id="small")
        self._filter, self._metrics = FilterBox("filter metrics"), MetricList(classes="framed")
        self._ranks, self._alerts = RankSummary(), RecentAlerts(classes="framed")
        self._waiting, self._gpus = Waiting(), GpuPanel()
        self._facts = RunFacts(classes="framed")
        self._side = Vertical(
            self._filter, self._metrics, self._facts, self._ranks, self._gpus, self._alerts, id="side"
        )
        self._range, self._ranged = FilterBox("y-range, as in 0.5 3; nothing for automatic"), ""
        self._charts = Vertical(self._range, self._first, self._second, self._small_row, id="charts")

    def compose(self) -> ComposeResult:
        yield from (self._waiting, self._charts, self._side)

    def take_focus(self) -> None:
        self._first.focus()

    def on_resize(self) -> None:
        self.update()

    def update(self) -> None:
        run, (width, height) = self.state.run, self.size
        has_data = bool(run and run.metrics)
        appeared = has_data and not self._charts.display
        self._waiting.display, self._charts.display = not has_data, has_data
        self._side.display = has_data and width >= 60
        if run and has_data:
            self._metrics.list_metrics(list(filter(self._filter.accepts, run.metric_names)), run.leading_metrics)
            self._arrange_charts(run, width, height)
            self._arrange_side(run, height)
        if appeared and self.screen.focused is None:
            self.take_focus()

    def _arrange_charts(self, run: RunView, width: int, height: int) -> None:
        order = self.state.charts(run)
        if self.opened in run.metrics:
            order = [next((chart for chart in order if chart[0] == self.opened), (self.opened or "",))]
        small = min(_MOST_SMALL_CHARTS, int(width * 0.7) // _SMALL_CHART_WIDTH) if height >= 36 else 0
        order = order[: 1 if height < 14 else 2 + small]
        self._small_row.display = len(order) > 2
        for place, chart in enumerate([self._first, self._second, *self._small]):
            chart.display = place < len(order)
            if chart.display:
                chart.metrics, chart.curves = order[place], curves_of(self.state, order[place])
                chart.prefers_log = chart.metric == run.roles.grad_norm

    def _arrange_side(self, run: RunView, height: int) -> None:
        room = height - min(self._metrics.line_count, max(4, height // 3)) - 2
        wanted = {
            self._gpus: self._gpus.rows_wanted(room // 2) if self._gpus.history else 0,
            self._ranks: min(len(run.ranks) + 1, max(3, room // 3)) if run.ranks else 0,
            self._facts: len(self._facts.facts()) if height >= 30 else 0,
            self._alerts: min(6, height // 5) if run.alerts else 0,
        }
        # What the metrics do not need, even at two rows each, goes to the alerts.
        spare = height - sum(rows + 2 for rows in wanted.values() if rows) - self._metrics.line_count - 2
        if run.alerts:
            wanted[self._alerts] += max(0, spare - self._metrics.line_count * (spare >= self._metrics.line_count + 4))
        for panel, rows in wanted.items():
            rows = min(rows, room - 2)
            panel.display = rows > 0
            if rows > 0:
                panel.styles.height = rows + 2
                room -= rows + 2

    def show_gpus(self) -> None:
        """A new reading redraws their panel alone, so that an idle dashboard stays cheap."""
        if len(self.state.gpu_history) == 1:
            self.post_message(StateChanged())
        elif self._gpus.display:
            self._gpus.redraw()

    def action_filter(self) -> None:
        self._filter.begin()

    def action_select(self, rows: int) -> None:
        self._metrics.action_move(rows)
        if self.opened:
            self._metrics.action_open()

    def action_open(self) -> None:
        self._metrics.action_open()

    def action_pin(self) -> None:
        if self._metrics.metric:
            self.state.toggle_pin(self._metrics.metric)
            self.post_message(StateChanged())

    def action_add(self) -> None:
        if self._metrics.metric:
            self.state.toggle_on_chart(self._metrics.metric, self.chart.metrics)
            self.post_message(StateChanged())

    def action_y_range(self) -> None:
        self._ranged = self.chart.metric
        self._range.begin()

    def on_input_submitted(self, message: Input.Submitted) -> None:
        if message.input is not self._range:
            return
        self._range.action_cancel()
        self.state.y_ranges.pop(self._ranged, None)
        try:
            if message.value.strip():
                self.state.y_ranges[self._ranged] = parse_range(message.value)
        except TrainwatchError as error:
            self.notify(str(error), severity="warning", markup=False)
        self.post_message(StateChanged())

    def on_metric_list_opened(self, message: MetricList.Opened) -> None:
        self.opened = message.metric
        self.take_focus()
        self.post_message(StateChanged())

    def action_back(self) -> None:
        if self.opened:
            self.opened = None
            self.post_message(StateChanged())
        elif self._filter.value:
            self._filter.action_cancel()
        else:
            self.action_reset()
