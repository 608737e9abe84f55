"""What the dashboard shows, as opposed to what the runs hold: which run, which part of it, and how."""

import time
from collections import deque
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainwatch_core.charts.ruler import Ruler
from trainwatch_core.charts.viewport import BY_STEP, Span, Viewport
from trainwatch_core.compare.charts import ChartOf, as_logged, chosen_charts, ruler_of
from trainwatch_core.compare.triage import Triage, triage
from trainwatch_core.inspection.training_text.token_options import NO_TOKENS, TokenOptions
from trainwatch_core.runs.series import SeriesView
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.watch.gpus import GpuReading
from trainwatch_core.watch.views import RunView, Snapshot

if TYPE_CHECKING:
    from trainwatch_core.compare.leaderboard import Entry

COLOURS = 8
_GPU_HISTORY = 120
_OVERLAID_UNASKED = 4
_SAMPLES_AROUND_AN_ALERT = 400


@dataclass
class ViewState:
    latest: Snapshot = field(default_factory=lambda: Snapshot(loaded=0))
    frozen: Snapshot | None = None  # what the charts keep showing while paused
    view: Viewport = field(default_factory=Viewport)
    log_scales: dict[str, bool] = field(default_factory=dict)
    y_ranges: dict[str, Span] = field(default_factory=dict)
    own_charts: tuple[ChartOf, ...] = ()  # from trainwatch.toml, in place of the default ones
    pinned: list[ChartOf] = field(default_factory=list)  # come before either
    groups: tuple["Entry", ...] = ()  # while the leaderboard is grouped, the charts show these as bands
    gpu_history: deque[tuple[GpuReading, ...]] = field(default_factory=lambda: deque(maxlen=_GPU_HISTORY))
    root: Path = Path()  # where the Files tab starts
    tokens: TokenOptions = NO_TOKENS  # how it reads training data
    now: float = field(default_factory=time.time)  # as of the last tick
    is_at_home: bool = False  # the Runs tab is in front, so the top lines speak for all runs
    has_graphics: bool = False  # the terminal draws images itself
    chosen_name: str | None = None
    wanted_path: Path | None = None  # a log that was just opened, and comes to the front once it is read
    _overlay: dict[str, int] | None = None  # run names and their colours, once the user has chosen
    _default_name: str | None = None
    _indexed: tuple[tuple[RunView, ...], dict[str, RunView]] = ((), {})  # every widget asks for the run in front
    _triaged: tuple[object, Triage] | None = None

    def take(self, snapshot: Snapshot) -> None:
        was_loading, self.latest = self.latest.loaded is not None, snapshot
        names = [run.name for run in snapshot.runs]
        if names and (was_loading or self._default_name not in names):
            self._default_name = max(snapshot.runs, key=lambda run: (bool(run.metrics), run.last_write or 0)).name
        for run in snapshot.runs if self.wanted_path else ():
            if str(self.wanted_path) in (run.source, *run.inputs):
                self.choose(run.name)

    def choose(self, name: str) -> None:
        self.chosen_name, self.wanted_path = name, None
        self.view = self.view.whole()

    @property
    def runs(self) -> tuple[RunView, ...]:
        return (self.frozen or self.latest).runs

    @property
    def triage(self) -> Triage:
        question = self.latest, self.now
        if self._triaged is None or self._triaged[0] != question:
            self._triaged = question, triage(self.latest.runs, self.now)
        return self._triaged[1]

    @property
    def shows_project(self) -> bool:
        return self.is_at_home and len(self.latest.runs) > 1

    def _front(self, runs: tuple[RunView, ...]) -> RunView | None:
        if self._indexed[0] is not runs:
            self._indexed = runs, {run.name: run for run in runs}
        by_name = self._indexed[1]
        return by_name.get(self.chosen_name or "") or by_name.get(self._default_name or "") or next(iter(runs), None)

    @property
    def run(self) -> RunView | None:
        """The run in front, as the charts show it."""
        return self._front(self.runs)

    @property
    def live_run(self) -> RunView | None:
        """The same run now: pausing the charts never holds back a warning."""
        return self._front(self.latest.runs)

    @property
    def overlay(self) -> dict[str, int]:
        if self._overlay is not None:
            return self._overlay
        few = 1 < len(self.runs) <= _OVERLAID_UNASKED
        return {run.name: colour for colour, run in enumerate(self.runs)} if few else {}

    def toggle_overlay(self, name: str) -> bool:
        """False if every colour is taken. A run keeps its colour for as long as it is chosen."""
        self._overlay = overlay = dict(self.overlay)
        if overlay.pop(name, None) is not None:
            return True
        free = [colour for colour in range(COLOURS) if colour not in overlay.values()]
        if free:
            overlay[name] = free[0]
        return bool(free)

    @property
    def axis(self) -> Viewport:
        """The view, by step for as long as the front run lacks what was asked for."""
        run = self.run
        return self.view if run and ruler_of(run, self.view) else replace(self.view, x=BY_STEP)

    @property
    def charted(self) -> list[RunView]:
        """The overlaid runs, and the front one last, so that it is drawn on top."""
        front, overlay, axis = self.run, self.overlay, self.axis
        others = [run for run in self.runs if run.name in overlay and run is not front and ruler_of(run, axis)]
        return [*others, front] if front else []

    def ink_of(self, run: RunView) -> str:
        if run.name in self.overlay:
            return f"curve{self.overlay[run.name]}"
        return "plain" if self.overlay else "curve0"

    def ruler(self, run: RunView) -> Ruler:
        return ruler_of(run, self.axis) or Ruler()

    def charts(self, run: RunView) -> list[ChartOf]:
        pinned = as_logged(self.pinned, run)
        taken = {name for chart in pinned for name in chart}
        usual = chosen_charts(self.own_charts, run)
        return [*pinned, *(chart for chart in usual if chart[0] not in taken)]

    def toggle_pin(self, metric: str) -> None:
        without = [kept for chart in self.pinned if (kept := tuple(name for name in chart if name != metric))]
        self.pinned = [*self.pinned, (metric,)] if without == self.pinned else without

    def toggle_on_chart(self, metric: str, chart: ChartOf) -> None:
        """The chart is pinned from then on."""
        changed = tuple(name for name in chart if name != metric) if metric in chart else (*chart, metric)
        place = self.pinned.index(chart) if chart in self.pinned else len(self.pinned)
        self.pinned[place : place + 1] = [changed[:COLOURS]] if changed else []

    def _leading_series(self, run: RunView) -> list[SeriesView]:
        names = run.present(run.roles.loss, run.roles.val_loss, run.roles.grad_norm, *run.metric_names[:1])
        return [run.metrics[name] for name in names] or list(run.layers.values())[:1]

    @property
    def extent(self) -> Span:
        runs = [*self.charted, *(max(group.runs, key=lambda run: run.step or 0) for group in self.groups)]
        spans = [
            ruler.extent(series)
            for run in runs
            if (ruler := ruler_of(run, self.axis))
            for series in self._leading_series(run)
        ]
        return min((span[0] for span in spans), default=0), max((span[1] for span in spans), default=1)

    def jump_to(self, alert: Alert) -> None:
        if (run := self.run) is None:
            return
        ruler, extent = self.ruler(run), self.extent
        place = ruler.place_of(alert.began)
        share = min(1 / 3, _SAMPLES_AROUND_AN_ALERT / (len(run.loss) if run.loss else 1))
        to_raised = abs(ruler.place_of(alert.raised) - place)
        width = max((extent[1] - extent[0]) * share, 4 * to_raised, 5 * self.view.narrowest(extent))
        self.view = replace(self.view.showing(place - width / 2, width, extent), cursor=place, follows=False)
