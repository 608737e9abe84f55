"""All the samples of one run. Any thread may ask, but each answer costs I/O, so the screen's own never does."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trainwatch_core import names
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.samples.items import Sample, SampleSet
from trainwatch_core.samples.store import SampleStore

_KIND_ORDER = ("text", "images", "histogram")
_Part = tuple[SampleStore[Any], SampleSet]


class SampleLibrary:
    def __init__(self) -> None:
        self.stores: Sequence[SampleStore[Any]] = ()  # replace it, never change it; a later store wins a step
        self._lock = threading.Lock()
        self._parts: dict[tuple[str, str], list[_Part]] = {}

    def scan(self, only: Sequence[SampleStore[Any]] = ()) -> bool:
        """Notes some of what is new. Returns whether more is waiting."""
        has_more = False
        with self._lock:
            for store in only or self.stores:
                with suppress(TrainwatchError):  # a log that cannot be read is reported by the reader of its metrics
                    has_more |= store.scan()
        return has_more

    def refreshed_sets(self) -> list[SampleSet]:
        while self.scan():
            pass
        return self.sets()

    def sets(self) -> list[SampleSet]:
        """As far as they have been scanned. Text comes first, and what was trained on before what was held out."""
        with self._lock:
            parts: dict[tuple[str, str], list[_Part]] = {}
            for store in self.stores:
                for own in store.sets():
                    parts.setdefault((own.kind, _title(own)), []).append((store, own))
            self._parts = parts
        return sorted((_merged(title, own) for (_, title), own in parts.items()), key=_order)

    def read(self, of: SampleSet, step: int) -> list[Sample]:
        """Raises TrainwatchError, which names the file."""
        with self._lock:
            for store, own in reversed(self._parts.get((of.kind, of.name), [])):
                if own.steps[own.place_nearest(step)] == step:
                    return store.read(own, step)
        return []


def _title(of: SampleSet) -> str:
    return f"{of.name} by epoch" if of.counts_epochs else of.name


def _merged(title: str, parts: list[_Part]) -> SampleSet:
    """A resumed run has an event file for each attempt, and TRL writes its table both to a folder and to a tracker."""
    first = parts[0][1]
    steps = first.steps if len(parts) == 1 else tuple(sorted({step for _, own in parts for step in own.steps}))
    return replace(first, name=title, steps=steps)


def _order(of: SampleSet) -> tuple[object, ...]:
    return _KIND_ORDER.index(of.kind), names.is_validation(of.name), -len(of.steps) if of.kind == "text" else 0
