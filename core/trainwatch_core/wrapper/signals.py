"""Gives the job each signal exactly once. Many trainers save at the first, and quit without saving at the second.

The job stays in our process group, so it has the terminal as before. A signal from the terminal, from Slurm or for the
whole group therefore reaches it directly, and only one that was sent to us alone must be forwarded. The watcher tells
them apart: it gets the first kind too.
"""

import os
import select
import signal
import time
from contextlib import suppress

ASKING_TO_END = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
WARNING = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)  # schedulers send these ahead of the end
FORWARDED = (*ASKING_TO_END, *WARNING, signal.SIGALRM, signal.SIGURG, signal.SIGCONT, signal.SIGWINCH)

_WITNESS_SECONDS = 0.3
_ASKING_SECONDS = 900  # a job that lives longer than this after a signal did not end because of it


def signal_pipe() -> tuple[int, int]:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    return reading, writing


def report_signals(descriptor: int, numbers: tuple[signal.Signals, ...]) -> None:
    """From now on each of these only writes its number there, however busy Python is."""
    signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)


class Forwarder:
    def __init__(self, witness: int | None) -> None:
        """`witness` is where the watcher reports its own signals."""
        self._witness = witness
        self._witnessed: list[tuple[int, float]] = []
        self._asked: tuple[signal.Signals, float] | None = None

    @property
    def asked_by(self) -> str | None:
        is_recent = self._asked is not None and time.monotonic() - self._asked[1] < _ASKING_SECONDS
        return self._asked[0].name if self._asked and is_recent else None

    def note(self, number: int) -> None:
        if number in ASKING_TO_END or (number in WARNING and self.asked_by is None):
            self._asked = signal.Signals(number), time.monotonic()

    def forward(self, number: int, job: int) -> None:
        """`job` has not been reaped, so the id is still its own."""
        with suppress(ProcessLookupError, PermissionError):
            if not (self._was_witnessed(number) and os.getpgid(job) == os.getpgrp()):
                os.kill(job, number)

    @property
    def descriptors(self) -> list[int]:
        return [] if self._witness is None else [self._witness]

    def listen(self, seconds: float = 0) -> None:
        if self._witness is None or not select.select([self._witness], [], [], seconds)[0]:
            return
        now, numbers = time.monotonic(), os.read(self._witness, 256)
        recent = [(number, at) for number, at in self._witnessed if now - at < 2 * _WITNESS_SECONDS]
        self._witnessed = [*recent, *((number, now) for number in numbers)]
        if not numbers:
            self._witness = None

    def _was_witnessed(self, wanted: int) -> bool:
        began = time.monotonic()
        while True:
            for number, at in self._witnessed:
                if number == wanted and began - at < 2 * _WITNESS_SECONDS:
                    self._witnessed.remove((number, at))
                    return True
            left = began + _WITNESS_SECONDS - time.monotonic()
            if left <= 0 or self._witness is None:
                return False
            self.listen(left)
