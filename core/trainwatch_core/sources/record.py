"""Keeps the lines that a socket or a pipe delivered, for --record."""

import os
from pathlib import Path

from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.common.text import size

_MOST_UNWRITTEN_BYTES = 256 << 20


class Record:
    """Appends whole lines. While the disk is full they wait in memory, and are written once there is room."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unwritten = bytearray()
        self._dropped = 0
        self._cause: str | None = None
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
            length = os.fstat(self._descriptor).st_size
            if length and os.pread(self._descriptor, 1, length - 1) != b"\n":
                self._unwritten += b"\n"
        except OSError as error:
            raise TrainwatchError(f"{path}: cannot record: {reason_of(error)}") from error

    @property
    def notice(self) -> str | None:
        lost = f"{size(self._dropped)} could not be recorded"
        if self._cause is None:
            return f"{self._path}: {lost}" if self._dropped else None
        waiting = f"{size(len(self._unwritten))} not yet recorded"
        return f"{self._path}: {self._cause}; {lost if self._dropped else waiting}"

    def append(self, lines: bytes) -> None:
        if len(self._unwritten) + len(lines) > _MOST_UNWRITTEN_BYTES:
            self._dropped += len(lines)
        else:
            self._unwritten += lines
        self.flush()

    def flush(self) -> None:
        try:
            while self._unwritten:
                del self._unwritten[: os.write(self._descriptor, self._unwritten)]
            self._cause = None
        except OSError as error:
            self._cause = reason_of(error)

    def close(self) -> None:
        self.flush()
        os.close(self._descriptor)
