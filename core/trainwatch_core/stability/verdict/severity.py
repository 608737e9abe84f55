"""The one place that says how grave a finding is. Critical can cancel a job, so it needs proof."""

from dataclasses import dataclass

from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.alerts import Alert, Severity
from trainwatch_core.stability.describe.attempt import Attempt
from trainwatch_core.stability.evidence import Evidence, Wording
from trainwatch_core.stability.finding import FAR_BEYOND_UNTRAINED, TOTAL_HARM, Checkup, Finding
from trainwatch_core.stability.verdict.witnesses import Statement, testimony

_LONGER_THAN_A_CYCLE = 0.4  # of the steps before it

_AGREES = Wording("It has lasted, and {other} agrees ({before} → {now}).")
_ALL_LOST = Wording("It has lasted, and is no better than an untrained model's.")
_DISPUTES = Wording(
    "But {other} is no worse for it ({before} → {now}).", "Nothing, if the data, the loss or the targets were changed."
)


@dataclass(frozen=True)
class Case:
    """A finding, and what the rest of the run says of it."""

    finding: Finding
    lost_at: int | None = None  # when it had lasted, and a second signal agreed or the harm was beyond doubt
    is_disputed: bool = False  # a metric that matters more is no worse for it
    is_everyday: bool = False  # a score that dipped and came back
    remark: Evidence | None = None


def severity_of(case: Case) -> Severity | None:
    """The first row that holds decides. None is no alert at all."""
    finding = case.finding
    table: tuple[tuple[bool, Severity | None], ...] = (
        (finding.effect == "fatal", "critical"),
        (case.lost_at is not None, "critical"),
        (finding.effect == "doubtful", None),
        (finding.effect == "harmless" or case.is_disputed or case.is_everyday, "info"),
    )
    return next((severity for holds, severity in table if holds), "warning")


def case_of(attempt: Attempt, finding: Finding) -> Case:
    if finding.explanation or not finding.is_shift:
        return Case(finding, remark=finding.explanation)
    metric, ended = finding.metric or "", finding.span.ended
    for checkup in finding.checkups:
        if proof := _proof_of_loss(attempt, finding, checkup):
            return Case(finding, checkup.key, remark=proof)
    disputing = testimony(attempt, finding, ended or attempt.logged(metric).key(-1), finding.is_sudden).disputing
    # Validation cannot speak against a spike that was over before it ran.
    if disputing and (finding.kind != "loss_spike" or ended is None or attempt.is_reward(disputing.metric)):
        return Case(finding, is_disputed=True, remark=_words(_DISPUTES, disputing))
    return Case(finding, is_everyday=ended is not None and _is_everyday_once_healed(attempt, finding))


def _is_everyday_once_healed(attempt: Attempt, finding: Finding) -> bool:
    """Rewards and training scores dip all the time. Validation does too, but not far and for long."""
    metric = finding.metric or ""
    if attempt.is_held_out(metric) and not attempt.is_reward(metric):
        return not finding.checkups
    return metric != attempt.roles.loss


def _proof_of_loss(attempt: Attempt, finding: Finding, checkup: Checkup) -> Evidence | None:
    metric, said = finding.metric or "", testimony(attempt, finding, checkup.key, checkup.is_sudden)
    if attempt.is_reward(metric):  # RL comes back from deep falls too often
        return None
    if said.disputing or said.may_be_a_value_loss or (said.is_awaited and checkup.harm < FAR_BEYOND_UNTRAINED):
        return None
    if checkup.harm >= TOTAL_HARM:
        if said.agreeing:
            return _words(_AGREES, said.agreeing)
        return _ALL_LOST.of() if metric == attempt.roles.loss else None
    if said.agreeing is None or attempt.is_held_out(metric):  # validation alone goes bad in every run that overfits
        return None
    # A rate that cycles, and is not logged, makes every metric a little worse for a while.
    has_outlasted_a_cycle = checkup.key - finding.span.began >= _LONGER_THAN_A_CYCLE * step_of(finding.span.began)
    return _words(_AGREES, said.agreeing) if said.agreeing.is_strong or has_outlasted_a_cycle else None


def alert_of(case: Case) -> Alert | None:
    if (severity := severity_of(case)) is None:
        return None
    finding = case.finding
    began, raised, ended = finding.span
    if case.lost_at is not None:
        raised = case.lost_at if finding.effect == "doubtful" else min(raised, case.lost_at)
    return Alert(
        *(finding.kind, severity, finding.metric, began, raised, finding.evidence, ended),
        layer=finding.layer,
        rank=finding.rank,
        line=finding.line,
        number=finding.number,
        is_old=finding.is_old,
        is_pending=finding.is_pending,
        error=finding.error,
        stacks=finding.stacks,
        causes=(*filter(None, [case.remark]), *finding.causes),
    )


def _words(wording: Wording, statement: Statement) -> Evidence:
    return wording.of(other=statement.metric, before=statement.before, now=statement.now)
