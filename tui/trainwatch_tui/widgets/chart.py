"""A braille chart, and the keys that every pane of charts shares."""

import math
from dataclasses import replace

from textual import events
from textual.binding import Binding

from trainwatch_core.charts import plot
from trainwatch_core.charts.curves import DrawnCurve
from trainwatch_core.charts.plot import Plot
from trainwatch_core.charts.raster import Cells
from trainwatch_core.charts.viewport import BY_STEP, SMOOTHINGS, Viewport
from trainwatch_core.common.text import number
from trainwatch_core.compare.charts import ChartOf, marks_of, x_axes
from trainwatch_core.runs.keys import step_of
from trainwatch_tui.drawing.text import fitted, kept_distinct, width_of
from trainwatch_tui.widgets.canvas import Canvas, StateChanged
from trainwatch_tui.widgets.layout import Vertical
from trainwatch_tui.widgets.pane import Pane

_READABLE_LABEL = 10
_ZOOM = 2.0
_WHEEL_ZOOM = 1.3
_EXACT_DIGITS = 7


def _level_with(curve: DrawnCurve, leading: DrawnCurve) -> float:
    """The latest value. A baseline has usually gone further, so its value is that at the run's own place."""
    if curve.label != "baseline":
        return curve.series.last
    place = leading.ruler.place_of(int(leading.series.keys[-1]))
    return float(curve.series.values[curve.ruler.nearest(curve.series, place)])


def _exact(value: float) -> str:
    return f"{value:.{_EXACT_DIGITS}g}" if math.isfinite(value) else number(value)


class Chart(Canvas, can_focus=True):
    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id, classes="framed")
        self.metrics: ChartOf = ("",)
        self.curves: list[DrawnCurve] = []
        self.prefers_log = False
        self.plot: Plot | None = None
        self._drag: tuple[int, Viewport] | None = None

    @property
    def metric(self) -> str:
        return self.metrics[0]

    def draw(self, width: int, height: int) -> list[Cells]:
        if not self.curves:
            self.plot = None
            self.frame([(self.metric, "strong")])
            return [*[[]] * (height // 2), [(fitted("No points yet".center(width), width), "quiet")]]
        state = self.state
        positive = self.prefers_log and all(curve.series.high > 0 and curve.series.low >= 0 for curve in self.curves)
        log = state.log_scales.get(self.metric, positive or None)
        marks = marks_of(state.run, state.ruler(state.run)) if state.run else []
        span, limits = state.view.visible(state.extent), state.y_ranges.get(self.metric)
        self.plot = plot.draw(self.curves, marks, state.axis, span, log, (width, height), limits)
        self.frame(self._legend(width), self._notes(self.plot))
        return self.plot.rows

    def _legend(self, width: int) -> Cells:
        """Each curve's latest value, or its exact value at the cursor. Among many, the names matter more."""
        cursor, leading = self.state.view.cursor, self._leading_curve()
        is_named = any(curve.label == self.metric for curve in self.curves)
        legend: Cells = [] if is_named else [(f"{self.metric}  ", "strong")]
        readings = [number(_level_with(curve, leading)) for curve in self.curves]
        if cursor is not None:
            points = [(curve.series, curve.ruler.nearest(curve.series, cursor)) for curve in self.curves]
            steps = [step_of(int(series.keys[index])) for series, index in points]
            here = steps[self.curves.index(leading)]
            legend.insert(0, (f"step {here:,}  ", "accent"))
            readings = [
                _exact(float(series.values[index])) if step == here else f"{number(series.values[index], 4)} @{step:,}"
                for (series, index), step in zip(points, steps, strict=True)
            ]
        room = (width - 4 - width_of(legend) - sum(len(reading) + 3 for reading in readings)) // len(self.curves)
        names = [curve.label for curve in self.curves]
        if cursor is None and len(names) > 2 and room < min(_READABLE_LABEL, max(map(len, names))):
            return legend + self._names_only(width - 4 - width_of(legend))
        entries = list(zip(self.curves, kept_distinct(names, max(4, room)), readings, strict=True))
        for curve, label, reading in reversed(entries) if self.state.groups else entries:  # the best is drawn last
            legend += [(label, curve.ink), (reading and f" {reading}", "strong"), ("  ", "")]
        return legend[:-1]

    def _names_only(self, width: int) -> Cells:
        """As many names as stay readable, and a count of the others."""
        curves = self.curves[::-1] if self.state.groups else self.curves
        names = [curve.label for curve in curves]
        readable = min(_READABLE_LABEL, max(map(len, names)))
        shown = len(names)
        if shown * (readable + 2) > width:
            width -= len(f"+{shown}")
            shown = max(1, width // (readable + 2))
        legend: Cells = []
        for curve, label in zip(curves[:shown], kept_distinct(names, max(4, width // shown - 2)), strict=False):
            legend += [(label, curve.ink), ("  ", "")]
        return [*legend, (f"+{len(names) - shown}", "quiet")] if shown < len(names) else legend[:-1]

    def _notes(self, drawn: Plot) -> Cells:
        view, notes = self.state.view, []
        if drawn.clipped_high is not None:
            notes.append((f"↑ to {number(drawn.clipped_high)}", "plain"))
        if drawn.clipped_low is not None:
            notes.append((f"↓ to {number(drawn.clipped_low)}", "plain"))
        if spoiled := [curve for curve in self.curves if curve.series.nonfinite]:
            whose = f" in {', '.join(curve.label for curve in spoiled)}" if len(spoiled) < len(self.curves) else ""
            notes.append((f"✕ {sum(curve.series.nonfinite for curve in spoiled):,} NaN/Inf{whose}", "critical"))
        x = self.state.axis.x
        modes = {
            "pinned": self.metrics in self.state.pinned,
            "log": drawn.log,
            "fixed y": self.metric in self.state.y_ranges,
            f"by {'log ' if view.log_x else ''}{x.lstrip(chr(0))}": x != BY_STEP or view.log_x,
            "zoomed": view.span,
            f"smoothing {view.smoothing}": view.smoothing != "light",
        }
        notes += [(mode, "quiet") for mode, is_on in modes.items() if is_on]
        return [cell for note in notes for cell in ((" · ", "quiet"), note)][1:]

    def change(self, view: Viewport) -> None:
        if view != self.state.view:
            self.state.view = view
            self.post_message(StateChanged())

    def step_cursor(self, direction: int) -> None:
        """To the next column, or to the next point where points are further apart than columns."""
        if not self.plot:
            return
        view, curve = self.state.view, self._leading_curve()
        cell = (self.plot.span[1] - self.plot.span[0]) / self.plot.columns
        if view.cursor is None:
            index = curve.ruler.nearest(curve.series, self.plot.span[1])
        else:
            here, middle = curve.ruler.nearest(curve.series, view.cursor), view.cursor + direction * cell
            index = curve.ruler.most_striking(curve.series, (middle - cell / 2, middle + cell / 2))
            if index == here:
                index = min(max(here + direction, 0), len(curve.series) - 1)
        self.change(view.pointing_at(curve.ruler.place_of(int(curve.series.keys[index])), self.state.extent))

    def _leading_curve(self) -> DrawnCurve:
        return max(reversed(self.curves), key=lambda curve: (curve.label != "baseline", len(curve.series)))

    def _wheel(self, event: events.MouseEvent, factor: float) -> None:
        if self.plot:
            around = self.plot.span_at(event.x - 1)[0]
            self.change(self.state.view.zoomed(factor, self.state.extent, around))

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, _WHEEL_ZOOM)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1 / _WHEEL_ZOOM)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._drag = event.x, self.state.view
        self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._drag and self.plot:
            origin, view = self._drag
            self.change(view.panned((origin - event.x) / self.plot.columns, self.state.extent))

    def on_mouse_up(self, event: events.MouseUp) -> None:
        if self._drag and self._drag[0] == event.x and self.plot:
            curve = self._leading_curve()
            index = curve.ruler.most_striking(curve.series, self.plot.span_at(event.x - 1))
            self.change(replace(self.state.view, cursor=curve.ruler.place_of(int(curve.series.keys[index]))))
        self._drag = None
        self.release_mouse()


class ChartPane(Vertical, Pane):
    """A tab with charts. They share one horizontal axis, so these keys move them all."""

    BINDINGS = [
        Binding("plus,equals_sign", f"zoom({_ZOOM})", "Zoom", key_display="+ -", tooltip="Zoom in, around the cursor"),
        Binding("minus", f"zoom({1 / _ZOOM})", "Zoom out", show=False),
        Binding("left", "cursor(-1)", "Cursor", key_display="←→", tooltip="Move the cursor left, for exact values"),
        Binding("right", "cursor(1)", "Move the cursor right", show=False),
        Binding("left_square_bracket,shift+left", "pan(-0.25)", "Pan left", show=False),
        Binding("right_square_bracket,shift+right", "pan(0.25)", "Pan right", show=False),
        Binding("0", "reset", "Show the whole run", show=False),
        Binding("l", "log_scale", "Log", tooltip="Log scale, for the chart in focus"),
        Binding("s", "smoothing", "Smooth", tooltip="Smoothing: light, strong or off"),
        Binding("x", "axis", "Axis", tooltip="Plot by step, by time, or by a rising metric"),
        Binding("X", "log_axis", "Log x-axis", show=False),
        Binding("space", "pause", "Pause", tooltip="Freeze the charts; alerts go on"),
    ]

    @property
    def chart(self) -> Chart:
        """The one in focus, or else the first."""
        return self.screen.focused if isinstance(self.screen.focused, Chart) else self.query(Chart).first()

    def action_zoom(self, factor: float) -> None:
        self.chart.change(self.state.view.zoomed(factor, self.state.extent))

    def action_pan(self, share: float) -> None:
        self.chart.change(self.state.view.panned(share, self.state.extent))

    def action_cursor(self, direction: int) -> None:
        self.chart.step_cursor(direction)

    def action_reset(self) -> None:
        self.chart.change(self.state.view.whole())

    def action_log_scale(self) -> None:
        if self.chart.plot:
            self.state.log_scales[self.chart.metric] = not self.chart.plot.log
            self.post_message(StateChanged())

    def action_smoothing(self) -> None:
        levels = list(SMOOTHINGS)
        following = levels[(levels.index(self.state.view.smoothing) + 1) % len(levels)]
        self.chart.change(replace(self.state.view, smoothing=following))

    def action_axis(self) -> None:
        view, run = self.state.view, self.state.run
        axes = x_axes(run) if run else [BY_STEP]
        if len(axes) == 1 and view.x == BY_STEP:
            self.notify("This log has only its steps to plot by. Add a time, or a count of tokens, to its rows.")
            return
        following = axes[(axes.index(view.x) + 1) % len(axes)] if view.x in axes else BY_STEP
        self.chart.change(replace(view.whole(), x=following))

    def action_log_axis(self) -> None:
        self.chart.change(replace(self.state.view.whole(), log_x=not self.state.view.log_x))

    def action_pause(self) -> None:
        self.state.frozen = None if self.state.frozen else self.state.latest
        self.post_message(StateChanged())
