"""The watcher as the wrapper sees it: a child that may fail at any time without consequence for the job."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import NoReturn

import psutil

from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.processes.record import JobExit
from trainwatch_core.watch.hooks import HOOK_SECONDS
from trainwatch_core.wrapper.cancel import adopt_orphans
from trainwatch_core.wrapper.log_file import LogFile
from trainwatch_core.wrapper.messages import Cancel, Ready, say
from trainwatch_core.wrapper.relay import Channel
from trainwatch_core.wrapper.signals import FORWARDED, report_signals, signal_pipe
from trainwatch_core.wrapper.watcher import Watcher, WatchPlan

_STARTING_SECONDS = 20
_LAST_LOOK_SECONDS = 2  # with no hook to fire, a long log is not read to its end
_LAST_HOOKS_SECONDS = 5 * HOOK_SECONDS


class WatcherProcess:
    def __init__(
        self, plan: WatchPlan, log: LogFile, channels: Sequence[Channel], not_of_the_job: list[psutil.Process]
    ) -> None:
        """Call this before any thread is started. It raises if the watcher refuses the settings."""
        self.processes: list[psutil.Process] = []  # none if it could not be started
        self.witness, sink = signal_pipe()
        self._link, its_link = Pipe()
        self._patience = _LAST_HOOKS_SECONDS if plan.has_hooks else _LAST_LOOK_SECONDS
        self._is_gone = False
        self._sending = threading.Lock()
        try:
            pid = os.fork()
        except OSError as error:
            say(f"cannot start the watcher: {reason_of(error)}")
        else:
            if pid == 0:
                self._link.close()
                report_signals(sink, FORWARDED)
                _be_the_watcher(Watcher(plan, log.path, its_link, not_of_the_job), log, channels)
            self.processes.append(psutil.Process(pid))
        its_link.close()
        os.close(sink)
        if isinstance(ready := self._receive(_STARTING_SECONDS), Ready) and ready.refusal:
            if not os.fstat(log.descriptor).st_size:
                log.path.unlink()
            raise TrainwatchError(ready.refusal)

    @property
    def descriptors(self) -> list[int]:
        return [] if self._is_gone else [self._link.fileno()]

    def wanted_cancel(self) -> str | None:
        if self._is_gone:
            return None
        message = self._receive(0)
        if self._is_gone:
            say("the watcher has ended. The job goes on, and its output is still kept")
        return message.kind if isinstance(message, Cancel) else None

    def send(self, message: object) -> None:
        with self._sending, suppress(OSError):
            self._link.send(message)

    def finish(self, ending: JobExit) -> None:
        self.send(ending)
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                try:
                    process.wait(self._patience)
                except psutil.TimeoutExpired:
                    process.kill()

    def _receive(self, seconds: float) -> object:
        try:
            return self._link.recv() if self._link.poll(seconds) else None
        except (EOFError, OSError):
            self._is_gone = True
            return None


def _be_the_watcher(watcher: Watcher, log: LogFile, channels: Sequence[Channel]) -> NoReturn:
    try:
        adopt_orphans()  # what a hook leaves running must not be taken for part of the job
        for descriptor in (log.descriptor, *(channel.job_end for channel in channels)):
            os.close(descriptor)
        watcher.run()
    except (EOFError, ConnectionError):  # the wrapper was killed
        for channel in channels:
            channel.hand_over()
    except BaseException as error:
        say(f"the watcher failed: {type(error).__name__}: {error}")
    finally:
        os._exit(0)
