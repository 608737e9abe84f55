"""Carries the job's standard output and error to ours, byte for byte and at once, and to the log."""

import fcntl
import os
import select
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from trainwatch_core.sources.pipe import keep_copying

_READ_BYTES = 1 << 20
_QUIET_SECONDS = 0.5  # after the job's end: what still holds its output open is then left to itself
_OUTPUT_FLAGS = 1  # their place among a terminal's attributes


class Channel:
    """A terminal where ours is one, so that the job draws its bars and colours as before. Otherwise a pipe."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.is_terminal = os.isatty(target)
        self.our_end, self.job_end = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            attributes = termios.tcgetattr(self.job_end)
            attributes[_OUTPUT_FLAGS] &= ~termios.OPOST  # or newlines would be translated twice
            termios.tcsetattr(self.job_end, termios.TCSANOW, attributes)
            self.copy_size()
        else:
            with suppress(OSError, AttributeError):
                fcntl.fcntl(self.our_end, fcntl.F_SETPIPE_SZ, _READ_BYTES)
        self._leave_at = float("inf")
        self._is_closed = False

    def copy_size(self) -> None:
        with suppress(termios.error):
            termios.tcsetwinsize(self.our_end, termios.tcgetwinsize(self.target))

    def start(self, keep: Callable[[bytes], None]) -> None:
        os.close(self.job_end)
        self._thread = threading.Thread(target=self._copy, args=(keep,), name="relay", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Once the job has ended."""
        self._leave_at = time.monotonic() + _QUIET_SECONDS
        self._thread.join()
        if not self._is_closed:
            self.hand_over()

    def hand_over(self) -> None:
        """Whatever is still writing must not die of a closed pipe when we go."""
        with suppress(OSError):
            keep_copying(self.our_end, self.target)

    def _copy(self, keep: Callable[[bytes], None]) -> None:
        is_last_round = False
        while not is_last_round:
            is_last_round = time.monotonic() > self._leave_at  # one more read takes all that the job itself wrote
            if not select.select([self.our_end], [], [], 0 if is_last_round else _QUIET_SECONDS)[0]:
                continue
            data = self._read()
            if not data:
                self._is_closed = True
                return
            keep(data)
            self._show(data)

    def _read(self) -> bytes:
        try:
            return os.read(self.our_end, _READ_BYTES)
        except OSError:  # a terminal's way to say that its other end is closed
            return b""

    def _show(self, data: bytes) -> None:
        rest = memoryview(data)
        with suppress(OSError):  # the terminal has gone or its disk is full, and the job goes on
            while rest:
                try:
                    rest = rest[os.write(self.target, rest) :]
                except BlockingIOError:
                    select.select([], [self.target], [])


def open_channels() -> list[Channel]:
    """For output, and then for errors. If both go to one place they share a channel, which keeps their order."""
    return [Channel(1)] if os.path.sameopenfile(1, 2) else [Channel(1), Channel(2)]
