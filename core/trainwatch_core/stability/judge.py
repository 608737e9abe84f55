"""Turns a run into its alerts and its stability, under either set of rules."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trainwatch_core import names
from trainwatch_core.names import Roles
from trainwatch_core.processes.collectives import Mismatch
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.findings import collectives, crash, missing_loss, odd_batches, silent_ranks, stall
from trainwatch_core.stability.findings.fixed_rules import FixedRules
from trainwatch_core.stability.findings.stragglers import Stragglers
from trainwatch_core.stability.fixed import Stability
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.settings import Settings
from trainwatch_core.stability.verdict.attempts import Attempts
from trainwatch_core.stability.verdict.basis import Basis, basis_of
from trainwatch_core.stability.verdict.causes import Cause, trace_cause
from trainwatch_core.stability.verdict.incidents import number_incidents, without_echoes
from trainwatch_core.stability.verdict.severity import Case, alert_of


@dataclass(frozen=True)
class JobFacts:
    """What the watcher knows of a job, and its rows do not say."""

    is_over: bool = True  # no more rows are expected
    config: Mapping[str, object] = field(default_factory=dict)
    crashes: crash.Crashes = field(default_factory=crash.Crashes)
    quiet_ranks: Collection[int] = ()  # have long sent nothing
    findings: Sequence[Finding] = ()  # those that need a clock or another run, such as a stall
    mismatch: Mismatch | None = None  # of the collectives in which its ranks stood at the end


@dataclass(frozen=True)
class Judgement:
    alerts: tuple[Alert, ...] = ()
    stability: Stability = field(default_factory=Stability)
    trouble_since: tuple[tuple[int, int], ...] = ()  # for each critical incident: its number, and its earliest sign
    basis: Basis = field(default_factory=Basis)
    doubts: tuple[str, ...] = ()  # what the rules guessed, or could not look at


class Judge:
    def __init__(self, run: Run, settings: Settings) -> None:
        self._run = run
        self._settings = settings
        self._fixed = FixedRules(run, settings.fixed) if settings.rules == "fixed" else None
        self._attempts = Attempts(run, settings)
        self._stragglers = Stragglers(settings.thresholds.straggler_factor)
        self._causes: dict[object, Cause] = {}
        self._explained: dict[Alert, Cause] = {}
        self._judgement = Judgement()

    @np.errstate(all="ignore")
    def judge(self, job: JobFacts, settled: bool) -> Judgement:
        """`settled` says that every source has been read to its end."""
        stability, findings = self._fixed.judge() if self._fixed else (None, list(self._of_the_whole_run(job)))
        findings += collectives.with_mismatch(crash.find(self._run, job.crashes), job.mismatch, self._run.last_key or 0)
        has_died = job.crashes.latest is not None and job.crashes.outcome == "fatal"
        findings += stall.open_until_death(job.findings, self._run.last_key or 0) if has_died else job.findings
        of_the_job = filter(None, (alert_of(Case(finding)) for finding in findings))
        alerts = without_echoes([*self._attempts.alerts(job.is_over, job.config), *of_the_job])
        explained = {alert: self._explain(alert, settled) for alert in alerts if alert.kind not in self._settings.muted}
        if explained != self._explained:
            self._explained, self._judgement = explained, self._conclude(explained)
        basis = basis_of(self._attempts.latest)
        doubts = (*_guessed_loss(self._run.roles), *self._unmatched_rules(), *filter(None, [basis.shortfall]))
        return replace(self._judgement, stability=stability or self._judgement.stability, basis=basis, doubts=doubts)

    def _of_the_whole_run(self, job: JobFacts) -> Iterator[Finding]:
        yield from missing_loss.find(self._run)
        yield from odd_batches.find(self._run)
        yield from self._stragglers.find(self._run)
        yield from silent_ranks.find(self._run, set(job.quiet_ranks))

    def _unmatched_rules(self) -> Iterator[str]:
        """A rule on a misspelt name would otherwise be silent for ever."""
        for metric in dict.fromkeys(rule.metric for rule in self._settings.own_rules):
            if not names.find(metric, self._run.series):
                yield f"Your rule on {metric} has judged nothing: no such metric has appeared."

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
    if not roles.loss_is_guess or roles.loss in roles.rising_losses:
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
