"""Reads standard input, or any other pipe."""

import os
import select
import subprocess
from typing import BinaryIO

from trainwatch_core.sources.buffered import READ_BYTES, BufferedSource, WholeLines
from trainwatch_core.sources.record import Record


def keep_copying(descriptor: int, output: BinaryIO | int) -> None:
    """Another process copies the rest, and discards it once `output` has gone."""
    subprocess.Popen(
        "cat || cat >/dev/null",
        shell=True,
        stdin=descriptor,
        stdout=output,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of the terminal's hang-up
    )


class Pipe(BufferedSource):
    def __init__(self, descriptor: int, name: str, record: Record | None = None) -> None:
        super().__init__(name, record)
        self._descriptor = descriptor
        self._lines = WholeLines()

    def _receive(self) -> bytes:
        if self.ended or not select.select([self._descriptor], [], [], 0)[0]:
            return b""
        return self._read()

    def _read(self) -> bytes:
        data = os.read(self._descriptor, READ_BYTES)
        self.ended = not data
        if self._record:
            self._keep(self._lines.add(data) if data else self._lines.last_object())
        return data

    def has_closed(self) -> bool:
        self.peek(len(self._buffer) + READ_BYTES)
        return self.ended

    def pass_through(self, output: BinaryIO) -> None:
        """Copy the rest to `output`. Closing the pipe instead would kill the trainer with SIGPIPE."""
        data = bytes(self._buffer)
        while data or not self.ended:
            try:
                output.write(data)
                output.flush()
            except OSError:
                pass  # the terminal has gone, and the trainer still needs a reader
            data = b"" if self.ended else self._read()

    def hand_over(self, output: BinaryIO) -> None:
        """For when we must exit now."""
        if not self.has_closed():
            keep_copying(self._descriptor, output)
            self.ended = True

    def close(self) -> None:
        """The descriptor stays open until the process ends, for `pass_through`."""
