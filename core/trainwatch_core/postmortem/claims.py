"""What may be said of a run that has no open alert. OK means that it was read, understood and found sound."""

from typing import Literal

from trainwatch_core.common.text import plural
from trainwatch_core.compare.triage import Triage
from trainwatch_core.stability.alerts import Health
from trainwatch_core.watch.views import RunView

Claim = Health | Literal["reading", "waiting", "unsure"]


def claim_of(run: RunView, health: Health) -> Claim:
    if health != "ok":
        return health
    if run.loading:
        return "reading"
    if not run.metrics:
        return "unsure" if run.has_ended else "waiting"
    return "unsure" if run.all_doubts else "ok"


def claim_of_all(triage: Triage) -> Claim:
    """OK only if that can be said of every run."""
    if triage.in_need:
        return triage.health
    claims = {claim_of(run, "ok") for run in triage.runs}
    lesser: tuple[Claim, ...] = ("reading", "unsure", "waiting")
    return next((claim for claim in lesser if claim in claims), "ok")


def all_clear(run: RunView) -> str:
    """The reason beside a claim that is not an alert."""
    if run.loading:
        return "No verdict until the whole log has been read."
    if run.all_doubts:
        return " ".join(run.all_doubts)
    if not run.metrics:
        return "It ended without logging a metric." if run.has_ended else "Waiting for the first metrics."
    if past := [incident for incident in run.incidents if incident.severity != "info"]:
        last = past[-1].alerts[0]
        return f"Nothing is wrong now. {plural(len(past), 'earlier incident')}, the last at step {last.step:,}."
    return f"{run.basis.summary}."
