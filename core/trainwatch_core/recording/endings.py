"""How a run has ended: the last event of its log, and what can be known of a process that exits without saying."""

import signal
import sys
import threading
from typing import NoReturn

from trainwatch_core.common.secrets import masked_text
from trainwatch_core.recording.measurement import Fields
from trainwatch_core.recording.termination import TERMINATION

_LONGEST_MESSAGE = 2000
# What schedulers send ahead of a pre-emption, as with `sbatch --signal`.
_NOTICE_SIGNALS = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class ExitCalls:
    """Python does not tell `atexit` of the exit status, so `sys.exit` is wrapped. Hydra ends a failed job with it."""

    def __init__(self) -> None:
        self.latest: BaseException | None = None  # the call, or the error that it was made for
        self._watchers = 0
        self._wrapped = sys.exit

    def watch(self) -> None:
        self.latest = None
        self._watchers += 1
        if self._watchers == 1 and sys.exit != self._exit:
            self._wrapped = sys.exit
            sys.exit = self._exit

    def forget(self) -> None:
        self._watchers -= 1
        if not self._watchers and sys.exit == self._exit:
            sys.exit = self._wrapped

    def _exit(self, status: str | int | None = None, /) -> NoReturn:
        if threading.current_thread() is threading.main_thread():  # any other ends only itself
            call, handled = SystemExit(status), sys.exception()
            has_failed = ending_event(call)["event"] == "crash"
            self.latest = handled if has_failed and handled is not None else call
        self._wrapped(status)


EXIT_CALLS = ExitCalls()


class LoggedSteps:
    def __init__(self) -> None:
        self._furthest: int | None = None
        self._interval = 1  # between the two furthest
        self._are_known = True

    def add(self, step: int | None) -> None:
        """None for a step that is still on a device."""
        if step is None:
            self._are_known = False
        elif self._furthest is None:
            self._furthest = step
        elif step > self._furthest:
            self._interval, self._furthest = step - self._furthest, step

    def is_short_of(self, total: int) -> bool:
        """Whether another row was due. A loop may count from 0, or log only every so many steps."""
        return self._are_known and (self._furthest or 0) + self._interval < total


def is_clean_exit(error: BaseException | None) -> bool:
    return isinstance(error, SystemExit) and error.code in (None, 0)


def was_told_to_stop() -> bool:
    return TERMINATION.was_received(signal.SIGTERM)


def ending_event(error: BaseException | None) -> Fields:
    is_exit = isinstance(error, SystemExit)
    status = error.code if isinstance(error, SystemExit) else None
    # After SIGTERM anything may fail, such as a data loader whose workers got the signal too.
    if was_told_to_stop() or status in _statuses_of(signal.SIGTERM):
        return _stopped("terminated")
    if is_exit and (TERMINATION.was_received(*_NOTICE_SIGNALS) or status in _statuses_of(*_NOTICE_SIGNALS)):
        return _stopped("terminated")
    if isinstance(error, KeyboardInterrupt) or is_clean_exit(error) or status in _statuses_of(signal.SIGINT):
        return _stopped("interrupted")
    if error is None:
        return {"event": "finish"}
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    return {"event": "crash", "message": masked_text(message)[:_LONGEST_MESSAGE]}


def _stopped(message: str) -> Fields:
    return {"event": "finish", "message": message, "stopped": True}


def _statuses_of(*signals: int) -> list[int]:
    """How a shell reports a death by these signals, which handlers imitate: 143 for SIGTERM."""
    return [128 + number for number in signals]
