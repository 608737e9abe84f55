"""What every place that holds samples offers. It notes where each lies, and reads one only when asked."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from trainwatch_core.common import limits
from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.samples.items import Sample, SampleKind, SampleSet

Place = TypeVar("Place")  # where a store finds something again: a file's name, an offset, a row


class _Entries(Generic[Place]):
    def __init__(self) -> None:
        self.steps = array("q")
        self.slots: list[Hashable] = []
        self.places: list[Place] = []
        self.described: SampleSet | None = None


class SampleStore(ABC, Generic[Place]):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries: dict[tuple[SampleKind, str, bool], _Entries[Place]] = {}

    @abstractmethod
    def scan(self) -> bool:
        """Notes some of what is new. Returns whether more is waiting."""

    @abstractmethod
    def _read(self, of: SampleSet, place: Place) -> list[Sample]: ...

    def sets(self) -> list[SampleSet]:
        found = []
        for (kind, name, counts_epochs), entries in self._entries.items():
            if entries.described is None:
                entries.described = SampleSet(kind, name, tuple(sorted(set(entries.steps))), counts_epochs)
            found.append(entries.described)
        return found

    def read(self, of: SampleSet, step: int) -> list[Sample]:
        """Where a step was trained twice, what was logged later takes the slot of the earlier."""
        entries = self._entries.get((of.kind, of.name, of.counts_epochs)) or _Entries()
        numbers = np.flatnonzero(np.array(entries.steps) == step).tolist()
        places = {entries.slots[number]: entries.places[number] for number in numbers}
        return [sample for place in places.values() for sample in self._read(of, place)]

    def _note(
        self, kind: SampleKind, name: str, step: int, place: Place, slot: Hashable = 0, counts_epochs: bool = False
    ) -> None:
        if abs(step) > limits.STEP:
            return
        key = kind, name, counts_epochs
        entries = self._entries.get(key) or self._entries.setdefault(key, _Entries())
        entries.steps.append(step)
        entries.slots.append(slot)
        entries.places.append(place)
        entries.described = None


def file_inside(folder: Path, logged_path: str) -> bytes:
    """A log may come from anyone, so neither a path in it nor a link may lead out of the run's folder."""
    path = folder / logged_path
    with naming_failures(path):
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ValueError("it leads out of the run's folder, so it is not opened")
        if path.stat().st_size > limits.SAMPLE_FILE_BYTES:
            raise ValueError(f"larger than the limit of {limits.SAMPLE_FILE_BYTES >> 20} MiB")
        if not path.is_file():
            raise ValueError("not a plain file")
        return path.read_bytes()


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TrainwatchError(f"{path}: {reason_of(error)}") from error
    except (ValueError, RuntimeError) as error:
        raise TrainwatchError(f"{path}: {error}") from error
