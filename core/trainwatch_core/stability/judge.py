"""Turns a run into its alerts and its stability, under either set of rules."""

from dataclasses import dataclass, field, replace

import numpy as np

from trainwatch_core.names import Roles
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.adaptive import AdaptiveRules
from trainwatch_core.stability.alerts import Alert, Stability
from trainwatch_core.stability.causes import Cause, trace_cause
from trainwatch_core.stability.custom import unmatched_rules
from trainwatch_core.stability.fixed_alerts import FixedRules
from trainwatch_core.stability.incidents import number_incidents
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.odd_batches import without_those_explained
from trainwatch_core.stability.registry import RULES
from trainwatch_core.stability.rule import Circumstances, RunRule, SeriesRule
from trainwatch_core.stability.settings import Settings


@dataclass(frozen=True)
class Judgement:
    alerts: tuple[Alert, ...] = ()
    stability: Stability = field(default_factory=Stability)
    trouble_since: tuple[tuple[int, int], ...] = ()  # for each critical incident: its number, and its earliest sign
    doubts: tuple[str, ...] = ()  # what the rules guessed, or could not look at


class Judge:
    def __init__(self, run: Run, settings: Settings) -> None:
        self._run = run
        self._settings = settings
        is_fixed = settings.rules == "fixed"
        self._fixed = FixedRules(run, settings.fixed) if is_fixed else None
        series_rules = [rule for rule in RULES if isinstance(rule, SeriesRule)]
        self._adaptive = AdaptiveRules(run, settings.thresholds, series_rules)
        run_rules = [rule for rule in RULES if isinstance(rule, RunRule) and (rule.under_fixed_rules or not is_fixed)]
        self._checks = [rule.start(settings) for rule in run_rules]
        self._causes: dict[object, Cause] = {}
        self._explained: dict[Alert, Cause] = {}
        self._judgement = Judgement()

    def look_ahead(self) -> None:
        """Runs the rules over the new rows now, which leaves less for `judge`."""
        if not self._fixed:
            self._adaptive.alerts()

    def judge(self, circumstances: Circumstances, settled: bool) -> Judgement:
        """`settled` says that every source has been read to its end."""
        stability, found = self._fixed.judge() if self._fixed else (None, self._adaptive.alerts())
        for check in self._checks:
            found += check(self._run, circumstances)
        found = without_those_explained(found)
        explained = {alert: self._explain(alert, settled) for alert in found if alert.kind not in self._settings.muted}
        if explained != self._explained:
            self._explained, self._judgement = explained, self._conclude(explained)
        doubts = (*_guessed_loss(self._run.roles), *unmatched_rules(self._run, self._settings))
        return replace(self._judgement, stability=stability or self._judgement.stability, doubts=doubts)

    def _conclude(self, explained: dict[Alert, Cause]) -> Judgement:
        causes = {alert.identity: cause for alert, cause in explained.items()}
        loss = self._run.series.get(self._run.roles.loss or "")
        alerts: list[Alert] = []
        first_causes: dict[int, Cause] = {}
        earliest: dict[int, int] = {}
        for alert in number_incidents(list(explained), loss.keys.items if loss else np.empty(0, np.int64)):
            cause = causes[alert.identity]
            if (
                cause.layers and not cause.is_observed
            ):  # an incident has one origin: the one seen first, before the damage spread
                first = first_causes.setdefault(alert.incident, cause)
                cause = replace(cause, since=first.since, layer=first.layer, layers=first.layers)
            earliest[alert.incident] = min(cause.since, alert.began, earliest.get(alert.incident, cause.since))
            alerts.append(self._located(cause.told_in(alert)))
        critical = sorted({alert.incident for alert in alerts if alert.severity == "critical"})
        trouble = tuple((number, earliest[number]) for number in critical)
        return Judgement(tuple(alerts), _stability(alerts, self._run.roles), trouble)

    def _located(self, alert: Alert) -> Alert:
        lines = self._run.lines
        place = int(np.searchsorted(lines.keys.items, alert.began, "right")) - 1
        return replace(alert, line=int(lines.values.items[place])) if alert.line is None and place >= 0 else alert

    def _explain(self, alert: Alert, settled: bool) -> Cause:
        question = alert.identity, alert.raised
        if question in self._causes:
            return self._causes[question]
        cause = trace_cause(alert, self._run)
        # Other metrics and ranks of that step may still be on their way.
        passed = (self._run.last_key or 0) > alert.raised
        if passed and (settled or len(self._run.ranks) == 1) and not self._run.is_holding_back(alert.raised):
            self._causes[question] = cause
        return cause


def _guessed_loss(roles: Roles) -> list[str]:
    if not roles.loss_is_guess or roles.adversarial:
        return []
    return [f"{roles.loss} was taken for the loss, which is a guess. --loss-key settles it."]


def _stability(alerts: list[Alert], roles: Roles) -> Stability:
    present = [alert for alert in alerts if alert.is_open and alert.severity != "info"]
    kinds = {alert.kind for alert in present}
    stability = Stability(
        is_stable=not any(KINDS[kind].unstable for kind in kinds),
        has_nan_inf=any(alert.kind == "nonfinite" for alert in alerts),
        warnings=tuple(alert.message for alert in present),
    )
    norm_is_nonfinite = any(alert.kind == "nonfinite" and alert.metric == roles.grad_norm for alert in present)
    if "vanishing_gradients" in kinds:
        stability = replace(stability, gradient_health="vanishing")
    elif "exploding_gradients" in kinds or norm_is_nonfinite:
        stability = replace(stability, gradient_health="exploding")
    if "divergence" in kinds:
        return replace(stability, loss_trend="diverging")
    stagnant = "stagnation" in kinds or any(alert.kind == "plateau" and alert.is_open for alert in alerts)
    return replace(stability, loss_trend="stagnant") if stagnant else stability
