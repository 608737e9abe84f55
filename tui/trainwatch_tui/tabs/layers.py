"""The Layers tab: a heat map of one per-layer measure against each layer's own normal, and the chart of one layer."""

import math
from collections.abc import Mapping
from itertools import groupby

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding

from trainwatch_core.charts import heat
from trainwatch_core.charts.curves import DrawnCurve
from trainwatch_core.charts.plot import cell_of, draw_x_axis
from trainwatch_core.charts.raster import Cells, Raster
from trainwatch_core.common.text import number
from trainwatch_core.names import FAMILY_LABELS, classify, short_layer
from trainwatch_core.runs.series import SeriesView
from trainwatch_core.watch.views import RunView
from trainwatch_tui.drawing.text import fitted, kept_distinct, widest, wrapped
from trainwatch_tui.widgets.canvas import StateChanged
from trainwatch_tui.widgets.chart import Chart, ChartPane
from trainwatch_tui.widgets.row_list import RowList

_PLAIN_SHADES = "_-···░▒▓█✕"
_LEGEND = ((0, "÷10"), (1, "÷3"), (3, "normal"), (5, "×2"), (6, "×3"), (7, "×10"), (8, "×100"), (heat.NONFINITE, "NaN"))
_RATIO_WIDTH = 9


class HeatMap(RowList):
    family = "grad_norm"
    _gutter = _columns = 1

    @property
    def by_layer(self) -> Mapping[str, SeriesView]:
        return self.state.run.families.get(self.family, {}) if self.state.run else {}

    def _glyph(self, shade: int, joined: bool = False) -> str:
        if shade == heat.EMPTY:
            return " "
        return _PLAIN_SHADES[shade] if self.inks.has_few_colours or shade == heat.NONFINITE else "█" if joined else "▇"

    def draw(self, width: int, height: int) -> list[Cells]:
        state, run = self.state, self.state.run
        if run is None or not self.by_layer:
            self.frame([("Layers", "strong")])
            words = "This log has nothing for each layer. Recorder(path, model=model, probes=True) adds that."
            return [[(" " + line, "quiet")] for line in wrapped(words, width - 2)]
        names = list(self.by_layer)
        self.rows_each = max(1, min(3, (height - 1) // len(names)))
        shown = self.window(len(names), height - 1)
        legend = [
            cell for shade, label in _LEGEND for cell in ((" " + self._glyph(shade), f"shade{shade}"), (label, "quiet"))
        ]
        title = [(FAMILY_LABELS[self.family].capitalize(), "strong"), (" against each layer's normal ", "quiet")]
        self.frame([*title, *self.position(shown)], legend)
        labels = [short_layer(name) for name in names]
        self._gutter = min(widest(labels) + 2, width // 3)
        labels = kept_distinct(labels, self._gutter - 2)
        self._columns = columns = width - self._gutter - _RATIO_WIDTH
        if columns < 2:
            return []
        span, ruler, cursor = state.view.visible(state.extent), state.ruler(run), state.view.cursor
        cursor_cell = None if cursor is None else cell_of(cursor, span, columns)
        blamed = {alert.layer for alert in run.alerts if alert.severity != "info"}
        rows: list[Cells] = []
        for row in shown:
            series = self.by_layer[names[row]]
            shades = heat.shades(series, ruler, span, columns).tolist()
            ratio = float(series.values[-1 if cursor is None else ruler.nearest(series, cursor)]) / heat.normal_of(
                series
            )
            ink = ("critical" if names[row] in blamed else "") + (" selected" if row == self.selected else "")
            label = [
                (fitted(labels[row], self._gutter - 2), ink),
                ("◂ " if names[row] in blamed else "  ", "critical"),
            ]
            figure = (
                f"{number(ratio, 2)}{'' if math.isnan(ratio) else '×'}".rjust(_RATIO_WIDTH),
                "quiet" if ratio < 3 else "warning",
            )
            for line in range(self.rows_each):
                cells = [
                    ("│", "plain") if place == cursor_cell else (self._glyph(shade, line > 0), f"shade{max(shade, 0)}")
                    for place, shade in enumerate(shades)
                ]
                strip = [
                    ("".join(glyph for glyph, _ in group), ink) for ink, group in groupby(cells, lambda cell: cell[1])
                ]
                named = line == self.rows_each // 2
                rows.append([*(label if named else [(" " * self._gutter, "")]), *strip, *([figure] if named else [])])
        axis = Raster(width - _RATIO_WIDTH, 1)
        draw_x_axis(axis, span, state.axis, self._gutter, 0, with_line=False)
        return rows + axis.rows()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        state, share = self.state, (event.x - 1 - self._gutter) / max(1, self._columns - 1)
        if 0 <= share <= 1:
            low, high = state.view.visible(state.extent)
            state.view = state.view.pointing_at(low + share * (high - low), state.extent)
            self.moved()


class Layers(ChartPane):
    DEFAULT_CSS = "Layers { HeatMap { height: 1fr; } Chart { height: 1fr; } }"

    BINDINGS = [Binding("f", "next_family", "Measure", tooltip="Show the next per-layer measure")]
    HELP_SECTIONS = {"Layers": BINDINGS}

    def compose(self) -> ComposeResult:
        self._map, self._chart = HeatMap(classes="framed"), Chart()
        self._chart.prefers_log = True
        self._blamed: object = None
        yield from (self._map, self._chart)

    def take_focus(self) -> None:
        self._map.focus()

    def on_resize(self) -> None:
        self.update()

    def update(self) -> None:
        run = self.state.run
        self.refresh_bindings()
        self._chart.display = bool(run and run.families) and self.size.height >= 12
        if run is None or not run.families:
            self._map.styles.height = "1fr"
            return
        self._show_the_blamed(run)
        names = list(self._map.by_layer)
        room = max(4, self.size.height - max(5, self.size.height // 4)) - 3
        self._map.styles.height = min(room, max(1, min(3, room // len(names))) * len(names)) + 3
        name = names[min(self._map.selected, len(names) - 1)]
        self._chart.metrics = (short_layer(name),)
        self._chart.curves = [DrawnCurve(short_layer(name), self._map.by_layer[name], "curve0", self.state.ruler(run))]

    def _show_the_blamed(self, run: RunView) -> None:
        """Once for each new suspect, so that the user's own choice stays."""
        if self._map.family not in run.families:
            self._map.family = next(iter(run.families))
        last = next((incident for incident in reversed(run.incidents) if any(a.layer for a in incident.alerts)), None)
        alert = next(alert for alert in last.alerts if alert.layer) if last else None
        blamed = (classify(alert.metric or "").family or "grad_norm", alert.layer or "") if alert else None
        if blamed and blamed != self._blamed and blamed[1] in run.families.get(blamed[0], ()):
            self._map.family = blamed[0]
            self._map.selected = list(self._map.by_layer).index(blamed[1])
        self._blamed = blamed

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "next_family" or bool(self.state.run and len(self.state.run.families) > 1)

    def action_next_family(self) -> None:
        if run := self.state.run:
            families = [family for family in FAMILY_LABELS if family in run.families]
            self._map.family = families[(families.index(self._map.family) + 1) % len(families)]
            self.post_message(StateChanged())
