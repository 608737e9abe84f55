"""Feeds a run to the detectors, with a fresh set for each attempt."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trainwatch_core.names import METRIC_ROLES, words
from trainwatch_core.runs.keys import ATTEMPT, attempt_of, first_key, step_of
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.baseline import FEWEST_SAMPLES, STRIDE, Baseline, Trace
from trainwatch_core.stability.detector import Detector
from trainwatch_core.stability.evidence import Finding
from trainwatch_core.stability.history import History, Window
from trainwatch_core.stability.rule import CLOCK, SeriesRule
from trainwatch_core.stability.settings import Thresholds

_PIECE = 1 << 16
_RECENT_NONFINITE = 8
_PERCENT = frozenset({"pct", "percent"})

_RESUMED = Finding("Resumed at {began}, after reaching {reached:step}.")
_STARTED_AGAIN = Finding("Started again at {began}, after reaching {reached:step}.")


class _Attempt:
    def __init__(self, number: int, history: History, rules: Sequence[SeriesRule]) -> None:
        self.number = number
        self.history = history
        self._fed = dict.fromkeys(history.windows, 0)
        roles = history.roles
        shared = (roles.loss, history.loss), (roles.val_loss, history.val_loss), (roles.grad_norm, history.grad_norm)
        self._baselines: list[tuple[str, Trace]] = [(name, own) for name, own in shared if name and name in self._fed]
        self.detectors = list(self._detectors(rules))
        for name, baseline in self._baselines:
            baseline.expect(history.windows[name].series)

    def _detectors(self, rules: Sequence[SeriesRule]) -> Iterator[Detector]:
        roles = self.history.roles
        for rule in rules:
            for name in rule.metrics(roles) if roles.kind in rule.run_kinds else ():
                if name and name in self.history.windows:
                    trace = self._trace(name, rule.detector.reads)
                    yield rule.detector(self.history, trace, None if name == CLOCK else name)

    def _trace(self, name: str, reads: type[Trace] | None) -> Trace:
        """Detectors that read a metric in the same way share the work."""
        if reads is None:
            return self.history.windows[name]
        for fed, baseline in self._baselines:
            if fed == name and type(baseline) is reads:
                return baseline
        self._baselines.append((name, baseline := reads()))
        return baseline

    def advance(self) -> None:
        windows = self.history.windows
        for window in windows.values():
            window.cover(self.number)
        for name, baseline in self._baselines:
            window = windows[name]
            for start in range(self._fed[name], len(window), _PIECE):
                baseline.extend(window.keys[start : start + _PIECE], window.values[start : start + _PIECE])
        self._fed = {name: len(window) for name, window in windows.items()}
        for detector in self.detectors:
            detector.advance()

    @property
    def span(self) -> tuple[int, int] | None:
        """The first and last key of its training."""
        losses = self.history.logged(self.history.roles.loss)
        return (int(losses.keys[0]), int(losses.keys[-1])) if losses else None


class AdaptiveRules:
    def __init__(self, run: Run, thresholds: Thresholds, rules: Sequence[SeriesRule]) -> None:
        self._run = run
        self._thresholds = thresholds
        self._rules = rules
        self._basis: object = None

    def alerts(self) -> list[Alert]:
        watched = self._watched()
        basis = self._run.roles, watched, self._run.counts_epochs, self._run.total_steps, self._memory_capacity()
        if basis != self._basis:  # a role has moved, so every conclusion is drawn again from the first row
            self._basis = basis
            self._past: list[Alert] = []
            self._attempt = _Attempt(0, self._history(watched), self._rules)
            self._first_step: int | None = None
            self._starting_level: float | None = None
        leading = watched.get(self._run.roles.loss or "") or watched.get(self._run.roles.grad_norm or "")
        with np.errstate(all="ignore"):
            self._attempt.advance()
            while leading and attempt_of(leading.last_key) > self._attempt.number:
                following = np.searchsorted(leading.keys.items, first_key(self._attempt.number + 1))
                self._restart(int(leading.keys.items[following]), watched)
                self._attempt.advance()
        return self._past + self._current()

    def _current(self) -> list[Alert]:
        """A gradient that is NaN because the loss is, is no skipped step."""
        alerts = [alert for detector in self._attempt.detectors for alert in detector.alerts]
        fatal = [(alert.began, alert.ended or np.inf) for alert in alerts if alert.kind == "nonfinite"]
        fatal = fatal[-_RECENT_NONFINITE:]
        return [
            alert
            for alert in alerts
            if alert.kind != "overflow_skip" or not any(began <= alert.began < ended for began, ended in fatal)
        ]

    def _watched(self) -> dict[str, Series]:
        run, roles = self._run, self._run.roles
        names = (*(getattr(roles, role) for role in METRIC_ROLES), *roles.other_losses)
        return {name: run.series[name] for name in names if name in run.series} | {CLOCK: run.clock}

    def _history(self, watched: dict[str, Series]) -> History:
        windows = {name: Window(series) for name, series in watched.items()}
        return History(
            self._run.roles,
            self._thresholds,
            counts_epochs=self._run.counts_epochs,
            total_steps=self._run.total_steps,
            memory_capacity=self._memory_capacity(),
            windows=windows,
        )

    def _memory_capacity(self) -> float | None:
        """As the user gave it, or as the Recorder did. A percentage ends at 100."""
        memory = self._run.roles.memory
        if memory is None:
            return None
        if self._thresholds.memory_capacity < np.inf:
            return self._thresholds.memory_capacity
        if "%" in memory or not _PERCENT.isdisjoint(words(memory)):
            return 100.0
        stated = (note.fields.get("capacity") for note in self._run.notes if note.kind == "memory")
        return next((float(capacity) for capacity in stated if isinstance(capacity, int | float)), None)

    def _restart(self, key: int, watched: dict[str, Series]) -> None:
        """Whatever was wrong ended with the attempt. A resume keeps its measure of progress; a fresh run does not."""
        ended, span = self._attempt, self._attempt.span
        self._past += [replace(alert, ended=key) if alert.is_open else alert for alert in self._current()]
        if span and ended.history.resumed_from is None and len(ended.history.loss):
            self._first_step = step_of(span[0])
            self._starting_level = float(np.median(ended.history.loss.values[:FEWEST_SAMPLES]))
        resumed = self._first_step is not None and step_of(key) > self._first_step
        if span:
            evidence = (_RESUMED if resumed else _STARTED_AGAIN).of(reached=span[1])
            self._past.append(Alert("restart", "info", None, key, key, evidence, ended=key))
        history = self._history(watched)
        if resumed:
            then = ended.history.loss.before(ended.number * ATTEMPT + step_of(key), STRIDE)
            history.loss, history.before_resume = Baseline(self._starting_level), then
            history.resumed_from = float(np.median(then)) if len(then) else self._starting_level
        self._attempt = _Attempt(attempt_of(key), history, self._rules)
