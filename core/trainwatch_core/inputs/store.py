"""What a tracker's store offers: one file or folder that holds many runs."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from trainwatch_core.inputs.base import Input


@dataclass(frozen=True)
class StoredRun:
    key: str  # never changes, and is unique in its store
    name: str
    last_write: float = 0.0  # or its start: the newest runs are read first
    run_folder: Path | None = None  # where its checkpoints may be


class Store(ABC):
    """Discovery offers each file and folder to every kind of store. One thread makes all the calls."""

    name: str  # the format, in JSON
    path: Path

    @classmethod
    def in_file(cls, path: Path, head: bytes) -> "Store | None":
        """The store that this file is, going by its first bytes and then its content. May raise TrainwatchError."""
        return None

    @classmethod
    def in_folder(cls, path: Path, entries: Collection[str]) -> "Store | None":
        """The store that this folder is. Most folders are none, which their entries' names must suffice to tell."""
        return None

    @abstractmethod
    def runs(self) -> list[StoredRun]:
        """Asked again every few seconds while following."""

    @abstractmethod
    def open(self, run: StoredRun) -> Input:
        """Reads the run from its first row. A run may be opened more than once."""

    @abstractmethod
    def close(self) -> None: ...
