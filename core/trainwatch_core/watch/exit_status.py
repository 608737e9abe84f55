"""How a job ended, where its exit status is known. That outranks whatever its console seems to say."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from trainwatch_core.formats.batch import Event
from trainwatch_core.processes.record import SIGNALLED, JobExit, JobRecord
from trainwatch_core.runs.events import Ending
from trainwatch_core.watch.input_reader import InputReader
from trainwatch_core.watch.process import JobProcess

_LATER_JOB_SECONDS = 60  # metrics that are this much newer than the exit are those of a job that was not wrapped
_STOP_REASONS = {"SIGTERM": "terminated", "SIGINT": "interrupted", "SIGHUP": "hung up", "SIGQUIT": "quit"}
_FAULTS = frozenset({"SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE"})  # nobody asks for these


@dataclass(frozen=True)
class Exited:
    state: Literal["finished", "stopped", "crashed"]
    stop_reason: str = ""
    crash: Ending | None = None
    outcome: Literal["fatal", "unclear", "survived"] = "survived"


def records_of(readers: Sequence[InputReader], process: JobProcess | None) -> tuple[JobRecord, ...]:
    """Those of the run's latest job: one for each of its nodes."""
    logs = [(reader, reader.record) for reader in readers if reader.record]
    files = {path for reader in readers for path in reader.paths}
    if process and process.started is not None and process.writes_one_of(files):
        logs = [(log, record) for log, record in logs if record.started > process.started]
        if process.log or not logs:  # or else --pid names a job that has a wrapper, which knows more
            return (process.record,)
    if not logs:
        return ()
    log, latest = max(logs, key=lambda pair: pair[1].started)
    if latest.exit:
        over = max(latest.exit.time, log.last_write or 0) + _LATER_JOB_SECONDS
        if any((reader.last_write or 0) > over for reader in readers if not (reader.own_run or reader.record)):
            return ()
    return tuple(record for _, record in logs if record is latest or latest.is_of_the_same_job(record))


def exit_of(records: Sequence[JobRecord]) -> JobExit | None:
    """Of several nodes, that of the first to cancel or to fail. A success counts only once all have ended."""
    exits = sorted((record.exit for record in records if record.exit), key=lambda ending: ending.time)
    failures = [ending for ending in exits if ending.cancelled_for] or [ending for ending in exits if ending.status]
    if failures:
        return failures[0]
    return exits[-1] if exits and len(exits) == len(records) else None


def explain(exited: JobExit, place: Ending, crash: Ending | None, told_stop: str, is_complete: bool) -> Exited:
    """`crash` and `told_stop` are what the logs say. `place` is where to put a crash that they do not tell of."""
    if exited.cancelled_for:
        return Exited("stopped", f"cancelled: {exited.cancelled_for.replace('_', ' ')}")
    reason = told_stop or _STOP_REASONS.get(exited.asked_by or exited.signal_name or "")
    if exited.status == 0:
        # The Recorder knows that the trainer died, whatever the script around it returned.
        outcome: Literal["unclear", "survived"] = "unclear" if crash and crash.line is None else "survived"
        if exited.asked_by in _STOP_REASONS and not is_complete:
            return Exited("stopped", reason or "", crash, outcome)
        return Exited("finished", "", crash, outcome)
    if _was_asked_for(exited, crash, told_stop):
        return Exited("stopped", reason or f"after {exited.asked_by}")
    own = replace(place, event=Event("crash", _in_words(exited), failure="launcher_report"))
    if crash is None or (crash.event.failure == "launcher_report" and crash.rank is None):
        return Exited("crashed", "", own, "fatal")
    return Exited("crashed", "", replace(crash, arrived=crash.arrived or place.arrived), "fatal")


def _was_asked_for(exited: JobExit, crash: Ending | None, told_stop: str) -> bool:
    if exited.signal_name in _FAULTS:
        return False
    if exited.asked_by in _STOP_REASONS or exited.signal_name in _STOP_REASONS:
        return True
    # A scheduler's warning, or a signal that only the logs tell of. An error of the job's own is still a crash.
    return crash is None and (exited.asked_by is not None or bool(told_stop))


def _in_words(exited: JobExit) -> str:
    if exited.signal_name is None:
        return f"exit status {exited.status}"
    usual_cause = ", as when memory runs out" if exited.status == SIGNALLED + signal.SIGKILL else ""
    return f"killed by {exited.signal_name} (exit status {exited.status}){usual_cause}"
