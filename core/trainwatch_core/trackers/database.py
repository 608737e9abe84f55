"""Reads a SQLite database that a trainer may be writing, without ever making the trainer wait.

With a rollback journal, as MLflow has, a reader's lock holds up every commit, and a suspended dashboard would end the
training with "database is locked". So no lock is taken: a query counts only if the file did not change while it ran.
"""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.common.paths import version_of

if TYPE_CHECKING:
    from sqlite3 import Connection

PATIENCE_SECONDS = 5.0  # for a gap between a trainer's commits
_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100  # they hold a count of commits
_RETRY_SECONDS = 0.002
_COMMIT_SECONDS = 2.0  # an older journal was left by a trainer that was killed
_CONNECTION_SECONDS = 0.1  # cached pages are trusted no longer, as some file systems keep whole seconds


def is_database(head: bytes) -> bool:
    return head.startswith(_MAGIC)


class UnreadableError(TrainwatchError):
    """The database is damaged or gone, or is being written without a pause."""

    def __init__(self, path: Path, reason: str, is_busy: bool = False) -> None:
        super().__init__(f"{path}: {reason}")
        self.is_busy = is_busy


class _FileState(NamedTuple):
    header: bytes
    file: tuple[int, ...] | None
    log: tuple[int, ...] | None  # the write-ahead log, which holds trackio's newest rows


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._real_path = path.resolve()  # SQLite keeps its journals beside the file, and not beside a link to it
        self._connection: Connection | None = None
        self._connected_to: _FileState | None = None
        self._connected_at = 0.0

    def rows(self, query: str, *values: object, patience: float = PATIENCE_SECONDS) -> list[Any]:
        deadline = time.monotonic() + patience
        while (found := self._attempt(query, values)) is None:
            self.close()
            if time.monotonic() >= deadline:
                raise UnreadableError(self.path, "the database is locked, or written without a pause", is_busy=True)
            time.sleep(_RETRY_SECONDS)
        return found

    def columns_of(self, table: str) -> set[str]:
        """Empty if there is no such table."""
        try:
            return {name for (name,) in self.rows("SELECT name FROM pragma_table_info(?)", table)}
        finally:
            self.close()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    def _attempt(self, query: str, values: tuple[object, ...]) -> list[Any] | None:
        """None if a commit got in the way."""
        import sqlite3

        version = self._version()
        if version is None:
            return None
        try:
            found = self._connect(version).execute(query, values).fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:  # the latter if its message quotes a damaged schema
            if self._version() != version or getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                return None
            self.close()
            reason = str(error) if isinstance(error, sqlite3.Error) else "the database's schema is damaged"
            raise UnreadableError(self.path, reason) from error
        return found if self._version() == version else None

    def _connect(self, version: _FileState) -> "Connection":
        import sqlite3

        if version != self._connected_to or time.monotonic() - self._connected_at > _CONNECTION_SECONDS:
            self.close()
        if self._connection is None:
            address = f"{self._real_path.as_uri()}?mode=ro{self._access(version)}"
            self._connection = sqlite3.connect(address, timeout=0, uri=True, check_same_thread=False)
            self._connection.text_factory = lambda text: text.decode(errors="replace")
            self._connected_to, self._connected_at = version, time.monotonic()
        return self._connection

    def _access(self, version: _FileState) -> str:
        """Only SQLite can read a write-ahead log. Its readers keep no writer waiting."""
        if version.log is None:
            return "&immutable=1"
        return "&readonly_shm=1" if version_of(Path(f"{self._real_path}-shm")) else ""

    def _version(self) -> _FileState | None:
        """None while a commit is being written."""
        try:
            with self._real_path.open("rb", buffering=0) as file:
                header = file.read(_HEADER_BYTES)
        except OSError as error:
            raise UnreadableError(self.path, reason_of(error)) from error
        version = _FileState(header, version_of(self._real_path), version_of(Path(f"{self._real_path}-wal")))
        return None if self._is_committing() else version

    def _is_committing(self) -> bool:
        """A journal's first bytes stay zero until the database itself is about to be changed."""
        try:
            with Path(f"{self._real_path}-journal").open("rb", buffering=0) as journal:
                age = time.time() - os.fstat(journal.fileno()).st_mtime
                return any(journal.read(1)) and abs(age) < _COMMIT_SECONDS
        except OSError:
            return False
