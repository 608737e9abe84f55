"""Tails a file by polling with plain reads, since inotify and mmap fail on cluster file systems."""

import os
import resource
import threading
from collections.abc import Callable
from pathlib import Path

from trainwatch_core.common.errors import reason_of
from trainwatch_core.sources.base import Source

_FINGERPRINT_BYTES = 1024
# A file that stays open can be read on after it is deleted or renamed. Beyond this many, each is opened as it grows.
_KEPT_OPEN = threading.Semaphore(min(128, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4))


class FileTail(Source):
    """Follows whichever file `locate` names now, through truncation, deletion and replacement."""

    has_history = True

    def __init__(self, locate: Callable[[], Path]) -> None:
        self._locate = locate
        self.name = str(locate())
        self._descriptor: int | None = None
        self._stays_open = _KEPT_OPEN.acquire(blocking=False)
        self._offset = 0
        self._head = self._tail = self._peeked = b""
        self._stamp: tuple[int, int, int] | None = None
        self._size = 0

    def peek(self, limit: int) -> bytes:
        try:
            self._peeked = self._read(limit)
            self.notice = None
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            if not missing:  # a trainer may go on writing a deleted file, but a stale handle must be opened again
                self._close_file()
                self._peeked = b""
            self.backlog = 0
            self.notice = f"waiting for {self.name} to appear" if missing else f"{self.name}: {reason_of(error)}"
            return b""
        return self._peeked

    def consume(self, size: int) -> None:
        if self._offset < _FINGERPRINT_BYTES:
            self._head += self._peeked[: min(size, _FINGERPRINT_BYTES - self._offset)]
        self._tail = (self._tail + self._peeked[max(0, size - _FINGERPRINT_BYTES) : size])[-_FINGERPRINT_BYTES:]
        self._offset += size
        self._peeked = self._peeked[size:]

    def skip(self, size: int) -> None:
        """Passes over bytes that need not have been peeked at."""
        self._offset += size
        self._tail = self._peeked = b""

    def close(self) -> None:
        self._close_file()
        if self._stays_open:
            self._stays_open = False
            _KEPT_OPEN.release()

    def _close_file(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = self._stamp = None

    def _read(self, limit: int) -> bytes:
        path = self._locate()
        if not self._stays_open:
            return self._read_closed(path, limit)
        if self._descriptor is not None:
            data = self._read_open(self._descriptor, limit)
            # A file that was rotated away is read to its end before its successor is opened.
            if (data and data != self._peeked) or self._is_open(path):
                return data
            self._close_file()
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        return self._read_open(self._descriptor, limit)

    def _read_closed(self, path: Path, limit: int) -> bytes:
        if self._stamp and self._offset == self._size and _stamp_of(path.stat()) == self._stamp:
            return b""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return self._read_open(descriptor, limit)
        finally:
            os.close(descriptor)

    def _is_open(self, path: Path) -> bool:
        status = path.stat()
        if self._stamp is None or status.st_ino != self._stamp[0]:
            return self._stamp is not None and status.st_size == 0  # the writer may not have moved over yet
        return status.st_size <= self._size  # a network client may show new bytes only to a new descriptor

    def _read_open(self, descriptor: int, limit: int) -> bytes:
        status = os.fstat(descriptor)
        stamp = _stamp_of(status)
        data = os.pread(descriptor, min(limit, max(0, status.st_size - self._offset)), self._offset)
        # Checked after the read, so that a rewrite between the two cannot pass for an append.
        if (data or stamp != self._stamp) and not self._continues(descriptor):
            self.generation += 1
            self._offset, self._head, self._tail = 0, b"", b""
            data = os.pread(descriptor, min(limit, status.st_size), 0)
        self._stamp, self._size, self.last_write = stamp, status.st_size, status.st_mtime
        self.backlog = max(0, status.st_size - self._offset - limit)
        return data

    def _continues(self, descriptor: int) -> bool:
        """Whether the file still holds what was read from it, judged by both ends."""
        if not self._offset:
            return True
        head = os.pread(descriptor, len(self._head), 0)
        tail = os.pread(descriptor, len(self._tail), self._offset - len(self._tail))
        return head == self._head and tail == self._tail


def _stamp_of(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
