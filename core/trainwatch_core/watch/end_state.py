"""How a run has ended, if it has: from its own rows, the consoles beside them, and the life of its process."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from trainwatch_core.formats.aftermath import Aftermath, aftermath_of, says_it_is_done
from trainwatch_core.formats.batch import Event
from trainwatch_core.processes.record import JobExit, JobRecord
from trainwatch_core.processes.writers import writers_of
from trainwatch_core.runs.events import Ending, first_failure
from trainwatch_core.runs.keys import LINES_A_CONSOLE, step_of
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.finding import Finding
from trainwatch_core.stability.findings import no_ending
from trainwatch_core.stability.findings.crash import Crashes, Outcome
from trainwatch_core.stability.findings.stall import Liveness
from trainwatch_core.watch.ages import AgeTracker
from trainwatch_core.watch.exit_status import exit_of, explain, records_of
from trainwatch_core.watch.input_reader import InputReader
from trainwatch_core.watch.process import JobProcess
from trainwatch_core.watch.silence import is_recorded, silent_since
from trainwatch_core.watch.superseded import is_superseded

# Lines that may follow a fatal error, beside the talk of a shutdown. A finished run gets the benefit of the doubt.
_LAST_WORDS, _AFTERMATH_LINES = 5, 100
_OUTLIVED_SECONDS = 2
_START_UP_PATIENCE = 10  # times the usual: loading a model is slow and silent
_ASK_AGAIN_SECONDS = 2
_CLOCK_ERROR_SECONDS = 1  # of a process's start time


@dataclass(frozen=True)
class EndState:
    state: Literal["finished", "stopped", "crashed"] | None = None
    stop_reason: str = ""
    crashes: Crashes = field(default_factory=Crashes)
    exit_status: int | None = None
    records: tuple[JobRecord, ...] = ()  # what is known from the job's processes, on each of its nodes
    findings: tuple[Finding, ...] = ()
    doubts: tuple[str, ...] = ()


class EndStateReader:
    def __init__(
        self,
        run: Run,
        readers: Sequence[InputReader],
        liveness: Liveness,
        ages: AgeTracker,
        process: JobProcess | None,
        following: bool,
    ) -> None:
        self._run = run
        self._readers = readers
        self._liveness = liveness
        self._ages = ages
        self._process = process if process and process.started is not None else None
        self._following = following and not (process and process.started is None)
        self._held_open = False, -np.inf
        self._last_aftermath: tuple[object, Aftermath] = None, Aftermath()

    def read(self, now: float, step: int | None, total: int | None) -> EndState:
        records = records_of(self._readers, self._process)
        told = self._from_the_logs(now, step, total)
        if exited := exit_of(records):
            told = self._from_the_exit(exited, told, bool(total and self._is_at_last_row(step, total)))
        elif self._is_wrapped and records:
            told = _while_it_runs(told)
        return replace(told, records=records)

    @property
    def _is_wrapped(self) -> bool:
        return bool(self._process and self._process.log)

    def _from_the_exit(self, exited: JobExit, told: EndState, is_complete: bool) -> EndState:
        arrived = exited.time if exited.time > self._ages.began and self._following else None
        place = Ending(Event("crash"), self._run.last_key or 0, arrived=arrived)
        stop_reason = told.stop_reason if told.state == "stopped" else ""
        ended = explain(exited, place, told.crashes.latest, stop_reason, is_complete)
        crashes = replace(told.crashes, latest=ended.crash, outcome=ended.outcome, has_ended=True)
        return EndState(ended.state, ended.stop_reason, crashes, exited.status)

    def _from_the_logs(self, now: float, step: int | None, total: int | None) -> EndState:
        run = self._run
        has_reached_total = bool(total and step is not None and step >= total)
        current = run.current_endings
        left_behind = [ending for ending in run.endings.current.values() if ending not in current]
        past = [*run.endings.past_crashes, *left_behind]
        endings = [self._dated(ending) for ending in (*current, *self._of_consoles())]
        if self._process:  # what ended before it began was another job
            past += [ending for ending in endings if ending.is_old]
            endings = [ending for ending in endings if not ending.is_old]
            has_reached_total &= self._has_trained or not self._job_lives(now)
        status = next((ending for ending in endings if ending.event.is_ambiguous), None)
        endings = [ending for ending in endings if ending is not status]
        stops = [ending for ending in endings if ending.event.kind == "stop"]
        finishes = [ending for ending in endings if ending.event.kind == "finish"]
        has_finished = has_reached_total or any(ending.key == (run.last_key or 0) for ending in finishes)
        crash = _cause_among(endings)
        outcome = self._outcome(crash, has_finished, now) if crash else "survived"
        if status and status.event.kind == "crash" and not stops:  # it takes a second witness to be sure
            crash, outcome = (crash, "fatal") if crash else (status, "unclear")
        past = [self._ages.placed(self._printed(ending), None) for ending in past if ending.event.kind == "crash"]
        if past and not (endings or has_finished) and self._is_gone(now):
            past[-1] = replace(past[-1], seems_uncaught=self._aftermath(past[-1]).reached_the_top)
        if crash and run.last_key is None and step:  # a bar has counted steps whose rows were never printed
            crash = replace(crash, key=step)
        crashes = Crashes(tuple(past), crash, outcome, has_ended=bool(endings or status) or has_finished)
        if outcome == "fatal":
            return EndState("crashed", "", crashes)
        if stops:
            return EndState("stopped", stops[-1].event.message, crashes)
        if has_finished:
            return EndState("finished", "", crashes)
        if status and status is crash:
            return EndState("stopped", status.event.message, crashes)
        if status and (self._is_over(now) or outcome != "pending"):
            if total:
                return EndState("finished" if self._is_at_last_row(step, total) else "stopped", "", crashes)
            return EndState("finished", status.event.message, crashes)
        return replace(self._without_a_word(now, step, total), crashes=crashes)

    def _without_a_word(self, now: float, step: int | None, total: int | None) -> EndState:
        """The logs tell of no ending. The job may be running, or have gone for a reason that nobody wrote down."""
        is_over, since = self._is_over(now), self._silent_since(now)
        if not is_over and since is None:
            return EndState()
        consoles = [reader.reading.transcript for reader in self._readers if reader.reading.transcript]
        if (total and self._is_at_last_row(step, total)) or any(map(says_it_is_done, consoles[-2:])):
            return EndState("finished" if is_over else None)
        key, has_vanished = self._run.last_key or 0, is_over and self._process is not None
        if has_vanished and (total or is_recorded(self._run)):
            return EndState("stopped", findings=(no_ending.vanished(key, total),))
        if has_vanished:
            return EndState("stopped", doubts=("Its process has ended, and nothing says whether it had finished.",))
        if since is not None and is_recorded(self._run):
            return EndState("stopped" if is_over else None, findings=(no_ending.fell_silent(key, total, since),))
        if total:
            doubt = f"It stops at step {step or 0:,} of {total:,}, and does not say why."
            return EndState("stopped" if is_over else None, doubts=(doubt,))
        return EndState("finished" if is_over else None)

    def _is_gone(self, now: float) -> bool:
        return self._is_over(now) or self._silent_since(now) is not None

    def _silent_since(self, now: float) -> float | None:
        """A log that falls silent while we watch, or while its process lives, has a stall instead."""
        if self._process or (self._following and self._liveness.has_grown):
            return None
        return silent_since(self._run, self._readers, now, self._liveness.patience)

    def _printed(self, crash: Ending) -> Ending:
        """An earlier job's crash, with the line at which its console tells of the same error."""
        consoles = [reader.own_run.endings for reader in self._readers if reader.own_run and crash.line is None]
        told = (ending for endings in consoles for ending in (*endings.past_crashes, *endings.current.values()))
        same = next((ending for ending in told if ending.event.message == crash.event.message), None)
        return replace(crash, line=same.line) if same else crash

    def _of_consoles(self) -> list[Ending]:
        """The endings in the consoles beside the metrics, unless training has gone on since."""
        found = []
        for reader in self._readers:
            ending = reader.own_run.endings.current.get(None) if reader.own_run else None
            if ending and not is_superseded(ending, reader, self._readers, self._run):
                found.append(replace(ending, key=self._run.last_key or ending.key))
        return found

    def _dated(self, ending: Ending) -> Ending:
        is_last = self._lines_after(ending) == 0
        holders = [reader for reader in self._readers if not reader.own_run]
        holders = holders if ending.line is None else [self._console_of(ending)]
        written = max(reader.last_write or 0 for reader in holders)
        ending = self._ages.placed(ending, written if is_last else None)
        started = self._process.started if self._process else None
        if (
            ending.is_old
            and started is not None
            and is_last
            and (ending.time or written) > started + _CLOCK_ERROR_SECONDS
        ):
            return replace(ending, arrived=written)
        return ending

    def _console_of(self, ending: Ending) -> InputReader:
        return self._readers[(ending.last_line or 0) // LINES_A_CONSOLE]

    def _lines_after(self, ending: Ending) -> int:
        transcript = self._console_of(ending).reading.transcript
        if ending.last_line is None or transcript is None:
            return 0
        return max(0, transcript.line_count - 1 - ending.last_line % LINES_A_CONSOLE)

    def _outcome(self, crash: Ending, has_finished: bool, now: float) -> Outcome:
        """Alarming text in a console may have been handled, or merely quoted."""
        if crash.event.certain:
            return "fatal"
        is_of_a_thread = crash.event.failure == "side_thread"
        if self._was_outlived(crash) or (is_of_a_thread and has_finished):
            return "survived"
        is_watched = self._following and not self._is_over(now)
        lives, silence = is_watched and self._job_lives(now), now - (self._liveness.last_write or now)
        is_starting = not (self._has_trained or crash.is_rarely_survived)
        if lives and silence <= self._liveness.patience * (_START_UP_PATIENCE if is_starting else 1):
            return "pending"
        after = self._aftermath(crash)
        is_in_doubt = is_of_a_thread or after.went_on or after.may_be_quoted
        is_fatal_if_silent = not is_in_doubt and (crash.is_rarely_survived or after.other_lines <= _LAST_WORDS)
        if lives:  # a long evaluation after a handled error is just as silent
            return "fatal" if is_fatal_if_silent and crash.leaves_others_waiting else "unclear"
        if is_watched and silence <= (self._liveness.grace if is_fatal_if_silent else self._liveness.patience):
            return "pending"
        is_near_the_end = after.other_lines <= _AFTERMATH_LINES and (after.reached_the_top or not has_finished)
        is_gone = not has_finished and self._is_gone(now)
        if is_fatal_if_silent or (not is_in_doubt and (is_near_the_end or (after.reached_the_top and is_gone))):
            return "fatal"
        is_harmless = not after.reached_the_top and (after.went_on or self._console_of(crash).own_run)
        return "survived" if has_finished and is_harmless else "unclear"

    def _aftermath(self, crash: Ending) -> Aftermath:
        transcript = self._console_of(crash).reading.transcript
        if crash.last_line is None or transcript is None:
            return Aftermath()
        if (asked := (crash.last_line, transcript.size, transcript.line_count)) != self._last_aftermath[0]:
            self._last_aftermath = asked, aftermath_of(transcript, crash.last_line % LINES_A_CONSOLE)
        return self._last_aftermath[1]

    def _was_outlived(self, crash: Ending) -> bool:
        """A shell says "Segmentation fault" once the process is dead. A model may say it at any time."""
        if crash.is_exception or crash.is_rarely_survived or crash.is_echo or crash.arrived is None:
            return False
        exited = self._process.ended if self._process else None
        return max(self._liveness.last_write or 0, exited or 0) - crash.arrived > _OUTLIVED_SECONDS

    @property
    def _has_trained(self) -> bool:
        """Whether this job has logged a step, as opposed to one before it."""
        if self._run.last_key != self._ages.last_key:
            return True
        started, clock = self._process.started if self._process else None, self._run.clock
        if started is None:
            return self._run.last_key is not None
        return bool(len(clock) and clock.values.items[-1] > started + _CLOCK_ERROR_SECONDS)

    def _is_over(self, now: float) -> bool:
        if self._process and self._process.has_gone(now):
            return self._has_written
        return self._following and all(reader.reading.has_ended for reader in self._readers)

    @property
    def _has_written(self) -> bool:
        started = self._process.started if self._process else None
        is_later = started is not None and (self._liveness.last_write or 0) > started + _CLOCK_ERROR_SECONDS
        return is_later or any(reader.age != "old" and reader.bytes_read for reader in self._readers)

    def _job_lives(self, now: float) -> bool:
        if self._process:
            return not self._process.has_gone(now)
        if not all(reader.input.has_history for reader in self._readers):
            return True  # its pipe is still open
        if now - self._held_open[1] > _ASK_AGAIN_SECONDS:
            self._held_open = any(writers_of({path for reader in self._readers for path in reader.paths})), now
        return self._held_open[0]

    def _is_at_last_row(self, step: int | None, total: int) -> bool:
        """Whether no further row was due: a log may count from 0, or only every so many steps."""
        loss = self._run.series.get(self._run.roles.loss or "")
        if step is None or not loss:
            return False
        interval = int(np.diff(step_of(loss.keys.items[-2:])).max(initial=1))
        counts_from_zero = step_of(int(loss.keys.items[0])) <= 0
        return step + interval > total - counts_from_zero


def _while_it_runs(told: EndState) -> EndState:
    """Its exit status will tell how it ends. Until then it may yet go on after an error, or hang in its last save."""
    crash = told.crashes.latest
    if crash and crash.line is None:  # the Recorder saw the trainer die
        return EndState(crashes=told.crashes)
    outcome: Outcome = "survived" if told.crashes.outcome == "survived" else "pending"
    return EndState(crashes=replace(told.crashes, outcome=outcome))


def _cause_among(endings: list[Ending]) -> Ending | None:
    """Once a job has been told to stop, the errors of its ranks are only the way that it goes."""
    crashes = [ending for ending in endings if ending.event.kind == "crash"]
    stops = [ending for ending in endings if ending.event.kind == "stop"]
    if stops:
        crashes = [crash for crash in crashes if not crash.is_echo]
    if any(stop.line is not None for stop in stops):
        crashes = [crash for crash in crashes if crash.line is not None]
    return first_failure(crashes) if crashes else None
