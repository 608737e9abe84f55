"""The wrapper's life: it starts the watcher and the job, waits for the job, and stores how it ended."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from trainwatch_core.common.errors import reason_of
from trainwatch_core.processes.record import SIGNALLED, JobExit, JobRecord, read_record, write_record
from trainwatch_core.wrapper.admit import admitting
from trainwatch_core.wrapper.cancel import adopt_orphans, end_descendants
from trainwatch_core.wrapper.log_file import LogFile, default_folder, open_named, open_new
from trainwatch_core.wrapper.messages import OutputLost, say
from trainwatch_core.wrapper.relay import open_channels
from trainwatch_core.wrapper.signals import FORWARDED, Forwarder, report_signals, signal_pipe
from trainwatch_core.wrapper.watcher import WatchPlan
from trainwatch_core.wrapper.watcher_process import WatcherProcess

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as a shell has them


def run_job(command: Sequence[str], log_path: Path | None, plan: WatchPlan) -> int:
    """Returns the job's status."""
    log = _open_log(log_path, plan.sources)
    if log is None:
        say("the job runs unwatched")
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(command[0], list(command))
    return _Wrapper(log, plan).run(command, announce=log.path != log_path)


def _open_log(path: Path | None, sources: Sequence[str]) -> LogFile | None:
    folder = default_folder(sources)
    try:
        return open_named(path) if path else open_new(folder)
    except OSError as error:
        say(f"{path or folder.resolve()}: cannot write the log: {reason_of(error)}")
    with suppress(OSError):
        return open_new(Path(tempfile.mkdtemp(prefix="trainwatch-")))
    return None


class _Wrapper:
    def __init__(self, log: LogFile, plan: WatchPlan) -> None:
        self._log = log
        self._started = time.time()
        self._channels = open_channels()
        earlier = psutil.Process().children()  # a shell may have left us some, as with > >(tee file)
        self._watcher = WatcherProcess(plan, log, self._channels, earlier)
        self._not_of_the_job = [*earlier, *self._watcher.processes]
        self._forwarder = Forwarder(self._watcher.witness)
        self._signals, self._signal_sink = signal_pipe()
        self._cancelled_for: str | None = None

    def run(self, command: Sequence[str], announce: bool) -> int:
        if announce:
            say(f"the output is kept in {self._log.path}")
        adopt_orphans()
        # A signal that we were told to ignore, as by nohup, must be ignored in the job too. So those come later.
        heeded = tuple(number for number in FORWARDED if signal.getsignal(number) != signal.SIG_IGN)
        report_signals(self._signal_sink, (*heeded, signal.SIGCHLD))
        try:
            job = self._start(command)
        except OSError as error:
            say(f"{command[0]}: {reason_of(error)}")
            return self._finish(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE)
        report_signals(self._signal_sink, FORWARDED)
        self._log.start(self._on_lost_output)
        for channel in self._channels:
            channel.start(self._log.add)
        job.returncode = status = self._wait_for(job.pid)
        for channel in self._channels:
            channel.finish()
        return self._finish(status)

    def _start(self, command: Sequence[str]) -> "subprocess.Popen[bytes]":
        variables = {"PYTHONUNBUFFERED": "1"} | dict(os.environ)  # or printed metrics would come minutes late
        for watcher in self._watcher.processes:
            variables |= admitting(watcher.pid)
        return subprocess.Popen(
            command,
            stdout=self._channels[0].job_end,
            stderr=self._channels[-1].job_end,
            env=variables,
            close_fds=False,  # MPI and srun hand a job descriptors
        )

    def _wait_for(self, job: int) -> int:
        while (status := _reap(job)) is None:
            select.select([self._signals, *self._watcher.descriptors, *self._forwarder.descriptors], [], [])
            self._forwarder.listen()
            for number in self._received_signals():
                if number == signal.SIGWINCH:
                    for channel in self._channels:
                        channel.copy_size()
                    os.kill(job, number)  # again, now that its own terminal has the new size
                elif number != signal.SIGCHLD:
                    self._forwarder.forward(number, job)
            if kind := self._watcher.wanted_cancel():
                self._cancelled_for = kind
                end_descendants(self._not_of_the_job)
        self._received_signals()  # Ctrl-C may have ended the job before we heard it
        return status

    def _received_signals(self) -> bytes:
        numbers = os.read(self._signals, 256) if select.select([self._signals], [], [], 0)[0] else b""
        for number in numbers:
            self._forwarder.note(number)
        return numbers

    def _on_lost_output(self, reason: str) -> None:
        self._watcher.send(OutputLost())
        say(f"{self._log.path}: {reason}. The job goes on; its log will have a gap, and hangs are no longer looked for")

    def _finish(self, status: int) -> int:
        if self._cancelled_for and not status:  # what comes next in a script must not take the run for a good one
            status = SIGNALLED + signal.SIGTERM
        ending = JobExit(status, time.time(), self._forwarder.asked_by, self._cancelled_for, self._log.finish())
        self._watcher.finish(ending)
        record = read_record(self._log.path) or JobRecord(self._started)
        if record.exit != ending:
            write_record(self._log.path, replace(record, exit=ending))
        return status


def _reap(job: int) -> int | None:
    """Every child that has ended, orphans too. Returns the job's status if it is among them."""
    status = None
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == job:
                code = os.waitstatus_to_exitcode(ended[1])
                status = code if code >= 0 else SIGNALLED - code
    return status
