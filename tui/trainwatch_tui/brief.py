"""What `check --brief` prints: the verdict on any number of runs, for a reader that pays by the word."""

from trainwatch_core.common.secrets import masked_text
from trainwatch_core.common.text import duration, plural, printable
from trainwatch_core.compare.triage import Triage, cause_of, is_running, last_active, triage
from trainwatch_core.postmortem.claims import all_clear, claim_of, claim_of_all
from trainwatch_core.postmortem.incident import outcome
from trainwatch_core.stability.alerts import RANK_OF
from trainwatch_core.stability.verdict.incidents import Incident, headline
from trainwatch_core.watch.views import RunView, Snapshot
from trainwatch_tui import wording

MOST_CHARACTERS = 2_000
_KEPT_FOR_THE_LAST_LINE = 200
_LONGEST_NAME, _LONGEST_CAUSE, _LONGEST_REMARK = 80, 400, 200
_MOST_INCIDENTS_A_RUN = 4


def brief(snapshot: Snapshot, now: float, remark: str = "") -> str:
    """Runs get their place in the order of need, each with its gravest incident. More incidents fill what is left."""
    overview = triage(snapshot.runs, now)
    opening = f"{claim_of_all(overview).upper()}: {plural(len(snapshot.runs), 'run')}, {overview.counts}. {remark}"
    notices = [_cut(f"Not read: {notice}", _LONGEST_REMARK) for notice in snapshot.notices[:1]]
    lines = [opening.rstrip(), *notices]
    room = MOST_CHARACTERS - _KEPT_FOR_THE_LAST_LINE - _length(lines)

    blocks: dict[RunView, list[str]] = {}
    untold = {run: _gravest_first(run) for run in overview.runs}
    for run in overview.runs:
        block = _run_lines(run, now) + [line for first in untold[run][:1] for line in _incident_lines(first, run)]
        if _length(block) > room:
            break
        blocks[run], untold[run], room = block, untold[run][1:], room - _length(block)
    for run, block in blocks.items():
        for incident in untold[run][: _MOST_INCIDENTS_A_RUN - 1]:
            if _length(more := _incident_lines(incident, run)) <= room:
                block += more
                room -= _length(more)
                untold[run].remove(incident)

    lines += [line for block in blocks.values() for line in block]
    return "\n".join([*lines, _left_out(overview, set(blocks), sum(map(len, untold.values())))])


def _gravest_first(run: RunView) -> list[Incident]:
    grave = [incident for incident in reversed(run.incidents) if incident.severity != "info"]
    return sorted(grave, key=lambda incident: (not incident.is_open, -RANK_OF[incident.severity]))


def _run_lines(run: RunView, now: float) -> list[str]:
    cause = cause_of(run, now)
    claim = "warning" if cause and run.health == "ok" else claim_of(run, run.health)
    state = "running" if is_running(run, now) else "idle" if run.state == "unknown" else run.state
    facts = [claim.upper(), state, wording.progress(run)]
    if run.seconds_left is not None:
        facts.append(f"{duration(run.seconds_left)} left")
    if active := last_active(run):
        facts.append(f"last write {duration(now - active)} ago")
    lines = [f"{_cut(run.name, _LONGEST_NAME)}: {', '.join(facts)}."]
    if not run.banner_alert:
        lines.append(_cut(f"  {cause or all_clear(run)}", _LONGEST_REMARK))
    if cause and run.all_doubts:
        lines.append(_cut(f"  Unsure: {' '.join(run.all_doubts)}", _LONGEST_REMARK))
    if run.basis.judged:
        lines.append(_cut(f"  Judged: {', '.join(run.basis.judged)}.", _LONGEST_REMARK))
    return lines


def _incident_lines(incident: Incident, run: RunView) -> list[str]:
    lead = headline([alert for alert in incident.alerts if alert.is_open] or incident.alerts)
    ending = outcome(lead, run)
    label = f"{lead.severity} {lead.kind}" + (f" ({ending})" if ending else "")
    lines = [_cut(f"  {label}: {lead.message}", _LONGEST_CAUSE)]
    if incident.is_open:
        point = run.resume_points.get(incident.number)
        lines.append(_cut(f"  Next: {lead.advice} {point.summary if point else ''}".rstrip(), _LONGEST_CAUSE))
    return lines


def _left_out(overview: Triage, told: set[RunView], incidents: int) -> str:
    parts = []
    if runs := len(overview.runs) - len(told):
        in_need = sum(run not in told for run in overview.in_need)
        parts.append(f"{plural(runs, 'run')} ({in_need:,} in need of attention)")
    if incidents:
        parts.append(plural(incidents, "incident"))
    advice = "Check one run, or use --json, for more." if len(overview.runs) > 1 else "Use --json for more."
    return f"Left out: {', '.join([*parts, 'the metrics and notes'])}. {advice}"


def _cut(text: str, most: int) -> str:
    """One line. Secrets are masked first, as half of one would no longer be recognised."""
    line = printable(masked_text(text))
    return line if len(line) <= most else line[: most - 1] + "…"


def _length(lines: list[str]) -> int:
    return sum(len(line) + 1 for line in lines)
