"""Turns a run into its alerts and its stability, under either set of rules."""

from dataclasses import dataclass, field, replace

import numpy as np

from trainwatch_core.runs.keys import attempt_of
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import SeriesView
from trainwatch_core.stability import fixed
from trainwatch_core.stability.adaptive import AdaptiveRules
from trainwatch_core.stability.alerts import Alert, Stability, at_step
from trainwatch_core.stability.causes import explain
from trainwatch_core.stability.incidents import number_incidents
from trainwatch_core.stability.rank_health import Stragglers, silent_ranks
from trainwatch_core.stability.settings import Settings

_UNSTABLE = frozenset(
    {"nonfinite", "loss_spike", "divergence", "exploding_gradients", "vanishing_gradients", "loss_collapse", "crash"}
)


@dataclass(frozen=True)
class Judgement:
    alerts: tuple[Alert, ...] = ()
    stability: Stability = field(default_factory=Stability)
    trouble_since: tuple[tuple[int, int], ...] = ()  # for each critical incident: its number, and its earliest sign


class Judge:
    def __init__(self, run: Run, settings: Settings) -> None:
        self._run = run
        self._settings = settings
        self._adaptive = AdaptiveRules(run, settings.thresholds)
        self._stragglers = Stragglers(settings.thresholds.straggler_factor)
        self._explained: dict[Alert, tuple[Alert, int]] = {}
        self._onsets: dict[tuple[str, str], int] = {}
        self._last: tuple[list[Alert], Judgement] | None = None

    def judge(self, stalls: list[Alert], settled: bool) -> Judgement:
        """`settled` says that every source has been read to its present end."""
        run, stability = self._run, None
        if self._settings.rules == "fixed":
            stability, found = self._fixed_rules()
        else:
            found = self._adaptive.alerts() + self._stragglers.alerts(run) + (silent_ranks(run) if settled else [])
        found = [alert for alert in found + self._crashes() + stalls if alert.kind not in self._settings.muted]
        explained = [self._explain(alert, settled) for alert in found]
        alerts = [alert for alert, _ in explained]
        if stability is None and self._last and self._last[0] == alerts:
            return self._last[1]
        loss = self._view(run.roles.loss)
        numbered = number_incidents(alerts, loss.keys if loss else np.empty(0, np.int64))
        signs = {alert.identity: since for alert, since in explained}
        critical = {alert.incident for alert in numbered if alert.severity == "critical"}
        since = {
            number: min(signs[a.identity] for a in numbered if a.incident == number) for number in sorted(critical)
        }
        self._last = alerts, Judgement(tuple(numbered), stability or _stability(numbered), tuple(since.items()))
        return self._last[1]

    def _view(self, name: str | None) -> SeriesView | None:
        series = self._run.series.get(name or "")
        return series.view() if series else None

    def _explain(self, alert: Alert, settled: bool) -> tuple[Alert, int]:
        if alert in self._explained:
            return self._explained[alert]
        lines = self._run.lead.lines
        place = int(np.searchsorted(lines.keys.items, alert.began, "right")) - 1
        located = replace(alert, line=int(lines.values.items[place])) if alert.line is None and place >= 0 else alert
        result = explain(located, self._run)
        # Other metrics and ranks of that step may still be on their way.
        passed = (self._run.lead.last_key or 0) > alert.raised
        if passed and (settled or len(self._run.tracks) == 1) and not self._run.is_holding_back(alert.raised):
            self._explained[alert] = result
        return result

    def _crashes(self) -> list[Alert]:
        alerts: dict[tuple[int, bool], Alert] = {}
        for rank, track in self._run.measuring.items() or self._run.tracks.items():
            keys = next(
                (series.keys.items for name, series in track.series.items() if name == self._run.roles.loss), None
            )
            for mark in (mark for mark in track.marks if mark.event.kind == "crash"):
                alert = Alert(
                    "crash", "critical", None, mark.key, mark.key, "", line=mark.line, certain=mark.event.certain
                )
                words = f"Crashed after {at_step(mark.key)}" if track.series else "Crashed before the first step"
                if mark is not track.ending:
                    later = keys[np.searchsorted(keys, mark.key, "right") :][:1].tolist() if keys is not None else []
                    alert = replace(alert, ended=later[0] if later else mark.key)
                    if not alert.certain and attempt_of(alert.ended or 0) == attempt_of(mark.key):
                        alert, words = replace(alert, severity="info"), f"Went on after an error at {at_step(mark.key)}"
                if mark.line is None and len(self._run.tracks) > 1:
                    alert, words = replace(alert, rank=rank), f"{words} on rank {rank}"
                alert = replace(alert, message=f"{words}: {mark.event.message or 'no cause was logged'}")
                place = (attempt_of(mark.key), True) if mark.line is None else (mark.line, False)
                if place not in alerts or alert.began < alerts[place].began:  # the others die of the first
                    alerts[place] = alert
        return list(alerts.values())

    def _fixed_rules(self) -> tuple[Stability, list[Alert]]:
        roles, limits = self._run.roles, self._settings.fixed
        views = {"loss": self._view(roles.loss), "grad_norm": self._view(roles.grad_norm)}
        loss, norm = views.values()
        stability, findings = fixed.judge(
            loss.values[-limits.window :].tolist() if loss else [],
            norm.last if norm else None,
            loss.nonfinite if loss else 0,
            norm.nonfinite if norm else 0,
            limits,
        )
        alerts, onsets = [], {}
        for kind, role, words in findings:
            if kind and (view := views[role]):
                if (key := self._onsets.get((kind, role))) is None:
                    key = int(view.keys[np.argmin(np.isfinite(view.values)) if kind == "nonfinite" else -1])
                onsets[kind, role] = key
                alerts.append(
                    Alert(
                        kind, "warning" if kind == "stagnation" else "critical", getattr(roles, role), key, key, words
                    )
                )
        self._onsets = onsets
        return stability, alerts


def _stability(alerts: list[Alert]) -> Stability:
    present = [alert for alert in alerts if alert.is_open and alert.severity != "info"]
    kinds = {alert.kind for alert in present}
    stability = Stability(
        is_stable=not kinds & _UNSTABLE,
        has_nan_inf=any(alert.kind == "nonfinite" for alert in alerts),
        warnings=tuple(alert.message for alert in present),
    )
    if "vanishing_gradients" in kinds:
        stability = replace(stability, gradient_health="vanishing")
    elif "exploding_gradients" in kinds or any(a.kind == "nonfinite" and "norm" in (a.metric or "") for a in present):
        stability = replace(stability, gradient_health="exploding")
    if "divergence" in kinds:
        return replace(stability, loss_trend="diverging")
    stagnant = "stagnation" in kinds or any(alert.kind == "plateau" and alert.is_open for alert in alerts)
    return replace(stability, loss_trend="stagnant") if stagnant else stability
