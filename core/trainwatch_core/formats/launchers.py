"""The lines in which Slurm, PBS, LSF, torchrun, DeepSpeed and other launchers say how a job ended."""

import re
from dataclasses import replace

from trainwatch_core.formats.batch import Event
from trainwatch_core.formats.failures import error_event

_SLURM_NOTICE = re.compile(
    r"\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?"
    r"(?:CANCELLED AT \S+ ?(?:DUE (?:TO|to) (?P<reason>[A-Za-z ]+?)(?:,[A-Z ]*)?)?"
    r"|(?P<failed>FAILED) \(non-zero exit code[a-z ]*\)|(?P<hardware>UNCORRECTABLE MEMORY ERROR) AT \S+) ?\*\*\*"
)
_SLURM_FAILURES = ("node failure", "task failure", "uncorrectable memory error")
_SLURM_MEMORY = re.compile(r"Detected \d+ oom[-_]kill.*|(?<!\S)\S+ exceeded (?:virtual )?memory limit \(\d+ > \d+\).*")
_SRUN = re.compile(r"srun: error: (\S+: tasks? [\d,-]+: [A-Z].*|Node failure on \S+)")
_TORCHRUN = re.compile(r"failed \(exitcode: (-?\d+)\) local_rank: (\d+)")
_DEEPSPEED = re.compile(r"\] exits with return code = (-?[1-9]\d*)$")
_LIGHTNING = re.compile(r"\[rank: (\d{1,9})\] Child process with PID \d+ terminated with code (-?\d+)")
_MPIRUN = re.compile(r"noticed that process rank (\d{1,9}) with PID \d+ on node \S+ exited on (signal \d+ \(.{0,80}\))")
# Compose, `time` and IDEs. The command need not be the trainer.
_COMMAND = re.compile(
    r"(?:\S exited with|^Process finished with exit|^[Cc]ommand terminated with exit) (code -?[1-9]\d*)(?: \(.*)?$"
    r"|^Command terminated by (signal \d+)$"
)
_PBS = re.compile(r"PBS: (job killed: (\w+) .*)")
_PBS_TIME_LIMITS = ("walltime", "cput", "pcput")
_LSF_REASON = re.compile(r"(TERM_[A-Z_]+): job .*")
_LSF_STOPS = re.compile("RUNLIMIT|CPULIMIT|DEADLINE|WINDOW|OWNER|ADMIN|PREEMPT|REQUEUE|CHKPNT|BUCKET_KILL")
_LSF_EXIT = re.compile(r"Exited with (exit code \d+|signal termination: [\w ]+)")

_SUMMARY_RANK = re.compile(r" +rank *: (\d{1,9}) \(local_rank")
_SUMMARY_EXIT_CODE = re.compile(r" +exitcode *: (-?\d+)")
_SUMMARY_SIGNAL = re.compile(r" +traceback : (Signal \d+.*)")
_SUMMARY_ERROR = re.compile(r"  ([\w.]*(?:Error|Exception|Interrupt)\b.*)")  # where `@record` kept the traceback
_SUMMARY_LINES = 100_000  # it lists every failed rank of the node, each perhaps with a traceback
_LINES_TO_HEADING = 10


def slurm_notice(line: str) -> Event | None:
    """The line between three stars that Slurm prints as it ends a job or a step."""
    notice = _SLURM_NOTICE.search(line)
    if not notice:
        return None
    reason = "task failure" if notice["failed"] else (notice["reason"] or notice["hardware"] or "cancelled").lower()
    return error_event(f"Slurm: {reason}") if reason in _SLURM_FAILURES else Event("stop", f"Slurm: {reason}")


def launcher_report(line: str) -> Event | None:
    if found := _SLURM_MEMORY.search(line):
        return error_event(f"Slurm: {found[0]}")
    if found := _SRUN.search(line):
        return error_event(f"srun: {found[1].strip()}")
    if found := _TORCHRUN.search(line):  # with --max-restarts, torchrun goes on to start the workers again
        return error_event(f"torchrun: local rank {found[2]} ended with exit code {found[1]}", certain=False)
    if found := _DEEPSPEED.search(line):
        return error_event(f"DeepSpeed: a worker exits with return code = {found[1]}")
    if found := _LIGHTNING.search(line):
        return error_event(f"Lightning: a child process terminated with code {found[2]}")
    if found := _MPIRUN.search(line):
        return error_event(f"mpirun: exited on {found[2]}", rank=int(found[1]))
    if found := _PBS.search(line):
        return Event("stop", "PBS: time limit") if found[2] in _PBS_TIME_LIMITS else error_event(f"PBS: {found[1]}")
    if found := _COMMAND.search(line):
        return error_event(f"The command ended with {found[1] or found[2]}", certain=False)
    return None


class LsfReport:
    """LSF adds a report to a job's output once the job has ended: below that output or, by default, above it."""

    def __init__(self) -> None:
        self._ending: Event | None = None

    def read(self, line: str) -> Event | None:
        if line.startswith("The output (if any)"):
            ending, self._ending = self._ending or Event("finish"), None
            return replace(ending, is_foreword=True) if "follows" in line else None
        if self._ending:  # the exit code of a job that LSF killed only tells which signal it used
            return None
        if found := _LSF_REASON.match(line):
            is_stop = _LSF_STOPS.search(found[1])
            self._ending = Event("stop", f"LSF: {found[1]}") if is_stop else error_event(f"LSF: {found[0]}")
        elif found := _LSF_EXIT.match(line):
            self._ending = error_event(f"LSF: {found[1]}")
        return self._ending


class TorchrunSummary:
    """The table below ChildFailedError. Only its root cause matters: torchrun itself ended the ranks listed above."""

    def __init__(self) -> None:
        self.is_over = False
        self._lines_left = _LINES_TO_HEADING
        self._among_other_failures = False
        self._rank: int | None = None

    def read(self, line: str) -> Event | None:
        self._lines_left -= 1
        self.is_over = self._lines_left <= 0
        if line.startswith(("Failures:", "Other Failures:", "Root Cause")):
            self._among_other_failures = not line.startswith("Root Cause")
            self._lines_left = _SUMMARY_LINES
        elif line.startswith(("=====", "*****")):
            self.is_over = self._rank is not None
        elif not self._among_other_failures:
            return self._read_root_cause(line)
        return None

    def _read_root_cause(self, line: str) -> Event | None:
        if found := _SUMMARY_RANK.match(line):
            self._rank = int(found[1])
        elif (found := _SUMMARY_EXIT_CODE.match(line)) and int(found[1]) > 0:  # a signal is named further down
            return error_event(f"torchrun: exit code {found[1]}", rank=self._rank)
        elif found := _SUMMARY_SIGNAL.match(line):
            return error_event(f"torchrun: {found[1]}", rank=self._rank)
        elif found := _SUMMARY_ERROR.match(line):
            return error_event(found[1], rank=self._rank)
        return None
