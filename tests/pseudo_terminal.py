"""Runs a command in a real pseudo-terminal, for tests and benchmarks."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pyte

PRODUCT = str(Path(sys.executable).parent / "trainwatch-tui")
# What a program may ask its terminal before it draws, and a plain terminal's answers.
ANSWERS = {b"\x1b[c": b"\x1b[?62c", b"\x1b[6n": b"\x1b[1;1R", b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x1b\\"}


class Terminal:
    def __init__(self, *command, size=(80, 24), cwd=None, env=None):
        self.master, self.slave = os.openpty()
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self.output = bytearray()
        self._drawn = 0
        self.resize(*size)
        self.settings_before = termios.tcgetattr(self.slave)
        inherited = {key: value for key, value in os.environ.items() if key not in ("NO_COLOR", "COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            cwd=cwd,
            env=inherited | {"TERM": "xterm-256color", "COLORTERM": "truecolor"} | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        # At the exec, as forking a large parent takes time that is not the program's.
        self.started = time.perf_counter()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.hang_up()

    def hang_up(self):
        """As when an SSH connection drops."""
        for descriptor in filter(None, (self.master, self.slave)):
            os.close(descriptor)
        self.master = self.slave = None

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self, seconds):
        """Take what the program has written, waiting that long for the first of it."""
        while self.master and select.select([self.master], [], [], seconds)[0]:
            self.output += (data := os.read(self.master, 1 << 16))
            for question, answer in ANSWERS.items():
                if question in data:
                    os.write(self.master, answer)
            seconds = 0

    def drain(self, seconds):
        deadline = time.perf_counter() + seconds
        while (left := deadline - time.perf_counter()) > 0:
            self.read(left)

    @property
    def text(self):
        self._stream.feed(bytes(self.output[self._drawn :]))
        self._drawn = len(self.output)
        return "\n".join(self.screen.display)

    def wait_for(self, words, timeout=90):
        deadline = time.monotonic() + timeout
        while words not in self.text:
            assert time.monotonic() < deadline, f"{words!r} never appeared on:\n{self.text}"
            self.read(0.05)

    def time_of(self, words, since=0, timeout=300):
        """When these words were written. It spares the emulator, which is too slow to time anything with."""
        deadline = time.monotonic() + timeout
        while self.output.find(words.encode(), since) < 0:
            assert time.monotonic() < deadline, f"{words!r} was never written to:\n{self.text}"
            since = max(since, len(self.output) - len(words.encode()))
            self.read(0.05)
        return time.perf_counter()

    def wait_for_exit(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.process.poll() is None:
            assert time.monotonic() < deadline, f"still running:\n{self.text}"
            self.read(0.05) if self.master else time.sleep(0.05)
        self.read(0)
        return self.process.returncode

    @property
    def is_restored(self):
        left_screen = self.output.rfind(b"\x1b[?1049l") > self.output.rfind(b"\x1b[?1049h")
        shows_cursor = self.output.rfind(b"\x1b[?25h") > self.output.rfind(b"\x1b[?25l")
        return left_screen and shows_cursor and termios.tcgetattr(self.slave) == self.settings_before
