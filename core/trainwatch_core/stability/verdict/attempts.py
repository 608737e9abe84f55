"""Judges a run one attempt at a time. What was said of an attempt that has ended is kept, and not worked out again."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from trainwatch_core.runs.keys import attempt_of, first_key, step_of
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.findings import own_rules
from trainwatch_core.stability.settings import Settings
from trainwatch_core.stability.verdict.rules import findings_in
from trainwatch_core.stability.verdict.severity import alert_of, case_of

_RESUMED = Wording("Resumed at {began}, after reaching {reached:step}.")
_STARTED_AGAIN = Wording("Started again at {began}, after reaching {reached:step}.")


class Attempts:
    def __init__(self, run: Run, settings: Settings) -> None:
        self._run = run
        self._settings = settings
        self._basis: object = None
        self._past: list[Alert] = []
        self.latest = Attempt(run, settings.thresholds)

    def alerts(self, is_over: bool, config: Mapping[str, object]) -> list[Alert]:
        run, leading = self._run, self._leading_series()
        basis = run.roles, leading, run.counts_epochs, run.total_steps, config
        if basis != self._basis:  # a role has moved, so every conclusion is drawn again from the first row
            self._basis, self._past = basis, []
            self.latest = Attempt(run, self._settings.thresholds, config=config)
        while leading and attempt_of(leading.last_key) > self.latest.number:
            self._restart(leading)
        self.latest.is_over = is_over
        return self._past + self._judge_latest()

    def _leading_series(self) -> Series | None:
        """The one whose steps say where an attempt begins."""
        roles = self._run.roles
        names = (roles.loss, roles.grad_norm, roles.val_loss, *roles.scores, *self._run.series)
        return next(filter(None, (self._run.series.get(name or "") for name in names)), None)

    def _judge_latest(self) -> list[Alert]:
        attempt = self.latest
        findings = list(findings_in(attempt)) if self._settings.rules == "adaptive" else []
        for number, rule in enumerate(self._settings.own_rules):
            findings += own_rules.find(attempt, rule, number)
        alerts = (alert_of(case_of(attempt, finding)) for finding in _since(findings, attempt.began))
        return [alert for alert in alerts if alert]

    def _restart(self, leading: Series) -> None:
        """Whatever was wrong ended with the attempt."""
        ended, keys = self.latest, leading.keys.items
        opening, following = keys.searchsorted([first_key(ended.fresh_start), first_key(ended.number + 1)])
        key = int(keys[following])
        ended.is_over = True
        self._past += [replace(alert, ended=key) if alert.is_open else alert for alert in self._judge_latest()]
        is_resumed = step_of(key) > step_of(int(keys[opening]))
        if following and self._settings.rules == "adaptive":
            evidence = (_RESUMED if is_resumed else _STARTED_AGAIN).of(reached=int(keys[following - 1]))
            self._past.append(Alert("restart", "info", None, key, key, evidence, ended=key))
        fresh_start = ended.fresh_start if is_resumed else attempt_of(key)
        self.latest = Attempt(ended.run, ended.thresholds, attempt_of(key), key, fresh_start, config=ended.config)


def _since(findings: Iterable[Finding], began: int | None) -> Iterable[Finding]:
    """A resumed attempt's curves carry on from earlier samples. What lies among those was the earlier attempt's."""
    for finding in findings:
        first, raised, ended = finding.span
        if began is None or attempt_of(first) == attempt_of(began):
            yield finding
        elif ended is None or ended > began:
            checkups = tuple(checkup for checkup in finding.checkups if checkup.key > began)
            yield replace(finding, span=Span(began, max(raised, began), ended), checkups=checkups)
