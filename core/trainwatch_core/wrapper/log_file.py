"""The file that keeps the job's output. Neither a full disk nor a frozen one holds the job up."""

import fcntl
import itertools
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trainwatch_core.common.errors import reason_of

_WAITING_BYTES = 64 << 20
_FROZEN_SECONDS = 1.0  # with that much waiting, a disk that takes nothing for so long is given up on
_CLOSING_SECONDS = 10.0


class LogFile:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.descriptor = descriptor
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._is_frozen = False
        self._has_failed = False
        self._changed = threading.Condition()

    def start(self, on_failure: Callable[[str], None]) -> None:
        """`on_failure` is told why, the first time that output is lost."""
        self._on_failure = on_failure
        threading.Thread(target=self._write_forever, name="log", daemon=True).start()

    def add(self, data: bytes) -> None:
        with self._changed:
            while self._waiting_bytes > _WAITING_BYTES and not self._is_frozen:
                self._is_frozen = not self._changed.wait(_FROZEN_SECONDS)
            if not self._is_frozen:
                self._waiting.append(data)
                self._waiting_bytes += len(data)
                self._changed.notify_all()
                return
        self._fail("the disk does not keep up")

    def finish(self) -> int | None:
        """Waits for what is left to be written. Returns the size of the file."""
        with self._changed:
            while self._waiting:
                if not self._changed.wait(_CLOSING_SECONDS):
                    return None
        with suppress(OSError):
            return os.fstat(self.descriptor).st_size
        return None

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                data = self._waiting[0]
            try:
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(self.descriptor, rest) :]
            except OSError as error:  # later output is tried again, as room may be made
                self._fail(reason_of(error))
            with self._changed:
                self._waiting_bytes -= len(self._waiting.popleft())
                self._is_frozen = False
                self._changed.notify_all()

    def _fail(self, reason: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            self._on_failure(reason)


def open_named(path: Path) -> LogFile:
    """It is appended to, as by a requeued job. Each node of a job gets its own: job.log, job-node1.log and so on."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not stat.S_ISREG(path.stat().st_mode):
        raise OSError("not a regular file")
    task = os.environ.get("SLURM_PROCID", "")
    for node in itertools.count(int(task) if task.isdecimal() else 0):
        own = path.with_stem(f"{path.stem}-node{node}") if node else path
        descriptor = os.open(own, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        if _claim(descriptor):
            return LogFile(own, descriptor)
        os.close(descriptor)
    raise AssertionError


def _claim(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some file systems have no locks
        return not isinstance(error, BlockingIOError)
    return True


def open_new(folder: Path) -> LogFile:
    """It is named for the time."""
    names = _names_from_now()
    while True:
        path = folder / next(names)
        with suppress(FileExistsError):
            return LogFile(path, os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o666))


def _names_from_now() -> Iterator[str]:
    return (time.strftime("run-%Y%m%d%H%M%S.log", time.localtime(at)) for at in itertools.count(int(time.time())))


def default_folder(sources: Sequence[str]) -> Path:
    """A folder that the job has yet to make is left alone: some trainers refuse one that exists."""
    return next((Path(source) for source in sources if os.path.isdir(source)), Path())  # noqa: PTH112 - never raises
