"""One run while it is being read: its data, its judges, and its latest view."""

from dataclasses import replace

import numpy as np

from trainwatch_core import names
from trainwatch_core.runs.keys import attempt_of, first_key, step_of
from trainwatch_core.runs.rank_map import RankMap, rank_views
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series, SeriesView
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.behind_baseline import standing_of
from trainwatch_core.stability.judge import Judge, Judgement
from trainwatch_core.stability.liveness import Liveness
from trainwatch_core.stability.rule import Circumstances
from trainwatch_core.watch.description import Description, MergedSettings
from trainwatch_core.watch.fate import Fate, FateReader
from trainwatch_core.watch.history import History
from trainwatch_core.watch.rank_lags import RankLags
from trainwatch_core.watch.resume import ResumePoint, ResumePoints
from trainwatch_core.watch.terms import Terms
from trainwatch_core.watch.views import RunView, State

_RANK_PATIENCE_SECONDS = 2
_RATE_SAMPLES, _RATE_SECONDS = 50, 30
_LONG_SERIES = 1 << 15  # a shorter one is summarised quicker in one go


class WatchedRun:
    def __init__(self, label: str | None, description: Description, terms: Terms) -> None:
        """`label` is what its rows call it."""
        self.label = label
        self.run = Run(terms.config.roles)
        self.liveness = Liveness(terms.config.settings.thresholds.stall_seconds)
        self.history = History(self.run, terms.began)
        self.has_news = True
        self.is_catching_up = True  # a pipe may bring a history too
        self.judged_at = -np.inf
        self.view = RunView(description.name, "", "")  # the same object until something changes
        self._description = description
        self._terms = terms
        self._settings = MergedSettings(description)
        self._judge = Judge(self.run, terms.config.settings)
        self._fates = FateReader(
            self.run, description.readers, self.liveness, self.history, terms.process, terms.following
        )
        self._lags = RankLags(self.run, terms.following)
        self._rank_map = RankMap(self.run)
        self._resume_points = ResumePoints(self.run, terms.checker)
        self._judgement = Judgement()
        self._measured = self.view
        self._awaited: set[int] = set()
        self._circumstances: object = None
        self._outlook: object = None

    @property
    def has_results(self) -> bool:
        return self.run.last_key is not None or self.view.has_ended or self.view.step is not None

    def look_ahead(self, now: float) -> None:
        """Part of the next `judge`, for a run that is still loading."""
        self.run.merge(_worth_waiting_for(self._lags.seconds(now, settled=False)))
        self._judge.look_ahead()
        for series in self.run.series.values():
            if len(series) >= _LONG_SERIES:
                series.view()  # brings its summaries up to date

    def judge(self, name: str, now: float, settled: bool) -> None:
        lags = self._lags.seconds(now, settled)
        awaited = _worth_waiting_for(lags)
        quiet = {rank for rank, lag in lags.items() if lag > self.liveness.patience}
        has_grown = self.has_news or awaited != self._awaited
        self.has_news, self._awaited, self.judged_at = False, awaited, now
        if has_grown:
            self.run.merge(awaited)
            self._measured = self._measure()
        step, total = self._progress()
        fate = self._fates.fate(now, step, total)
        if self._terms.following:
            self.liveness.check(self.run, now, fate.state is not None)
        behind = self._measured.standing.alerts if self._measured.standing else ()
        circumstances = Circumstances(fate.crashes, tuple(self.liveness.alerts), quiet, behind)
        if has_grown or (circumstances, settled) != self._circumstances:
            self._circumstances, has_grown = (circumstances, settled), True
            self._judgement = self._judge.judge(circumstances, settled)
        if settled:
            self._resume_points.look(self._description.homes, self._judgement, step, now)
        facts = self._facts(name, fate, now, settled) | {"step": step, "total_steps": total}
        if has_grown or facts != self._outlook:
            self._outlook = facts
            points = self._resume_points.by_incident
            alerts = (self.history.marked(_with_checkpoint(alert, points)) for alert in self._judgement.alerts)
            self.view = replace(self._measured, alerts=tuple(alerts), stability=self._judgement.stability, **facts)  # type: ignore[arg-type]

    def _progress(self) -> tuple[int | None, int | None]:
        """The step and the total. A console's count is taken only if it fits the metrics' own."""
        run, loss = self.run, self.run.series.get(self.run.roles.loss or "")
        step = None if run.last_key is None else step_of(max(run.last_key, loss.last_key) if loss else run.last_key)
        shown = self._description.progress
        if shown is None or (run.total_steps and shown.total != run.total_steps) or run.counts_epochs:
            return step, run.total_steps
        if step is not None and shown.total and step > shown.total:
            return step, run.total_steps
        return max(step or 0, shown.step), shown.total

    def _state(self, fate: Fate, now: float) -> State:
        if fate.state:
            return fate.state
        if self.liveness.is_stalled:
            return "stalled"
        written = self.liveness.last_write
        return "live" if self._terms.following and written and now - written <= self.liveness.patience else "unknown"

    def _facts(self, name: str, fate: Fate, now: float, settled: bool) -> dict[str, object]:
        """The fields of the view that may change without a new row."""
        description, state = self._description, self._state(fate, now)
        main = description.readers[0]
        points = max(map(len, self._measured.metrics.values()), default=0)
        return {
            "name": name,
            "source": main.input.name,
            "format": main.reading.format,
            "state": state,
            "stop_reason": fate.stop_reason,
            "arrival_rate": self.liveness.arrival_rate() if state == "live" else None,
            "last_write": self.liveness.last_write,
            "grace": self.liveness.grace,
            "has_grown": self.liveness.has_grown,
            "skipped_lines": description.skipped_lines,
            "checkpoints": self._resume_points.checkpoints,
            "resume_points": self._resume_points.by_incident,
            "loading": not settled or (self.is_catching_up and self._terms.following),
            "has_folder": bool(description.homes),
            "config": self._settings.including(self.run.settings),
            "settings_notes": tuple(description.settings_notes),
            "inputs": tuple(path for reader in description.readers for path in reader.names),
            "files": frozenset(path for reader in description.readers for path in reader.paths),
            "doubts": (*description.doubts(points), *self._judgement.doubts),
            "consoles": description.consoles,
        }

    def _measure(self) -> RunView:
        """The fields of the view that follow from the rows."""
        run, terms = self.run, self._terms
        metrics = {name: series.view() for name, series in run.series.items() if len(series)}
        families: dict[str, dict[str, SeriesView]] = {}
        for name in list(metrics):
            if (meaning := names.classify(name)).family and meaning.layer is not None:
                families.setdefault(meaning.family, {})[meaning.layer] = metrics.pop(name)
        ranks = rank_views(run)
        view = RunView(
            *("", "", ""),
            rate=_logged_rate(run.clock) or self.liveness.arrival_rate(),
            roles=run.roles,
            metrics=metrics,
            families=families,
            bands={
                name: (own.low.view(), own.high.view()) for name, own in run.metrics.by_rank.items() if name in metrics
            },
            ranks=ranks,
            rank_grid=self._rank_map.grid() if ranks else None,
            clock=run.clock.view() if len(run.clock) else None,
            notes=tuple(run.notes),
            baseline=terms.baseline,
            x_key=terms.config.x_key,
        )
        return replace(view, standing=standing_of(view, terms.baseline, view.x_key)) if terms.baseline else view


def _worth_waiting_for(lags: dict[int, float]) -> set[int]:
    """Merging waits for a rank that lags, but not for long: it may be dead."""
    return {rank for rank, lag in lags.items() if lag < _RANK_PATIENCE_SECONDS}


def _with_checkpoint(alert: Alert, points: dict[int, ResumePoint]) -> Alert:
    point = points.get(alert.incident)
    return replace(alert, checkpoint=str(point.checkpoint.path)) if point and point.checkpoint else alert


def _logged_rate(clock: Series) -> float | None:
    """Steps a second, lately and within this attempt."""
    if len(clock) < 2:
        return None
    keys, times = clock.keys.items, clock.values.items
    opening = int(np.searchsorted(keys, first_key(attempt_of(clock.last_key))))
    recent = min(len(clock) - _RATE_SAMPLES, opening + int(np.searchsorted(times[opening:], times[-1] - _RATE_SECONDS)))
    start = max(opening, recent)
    return float((keys[-1] - keys[start]) / (times[-1] - times[start])) if times[-1] > times[start] else None
