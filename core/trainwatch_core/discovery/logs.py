"""One input on disk: a file, or a run in a tracker's store."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from trainwatch_core.discovery import layout
from trainwatch_core.formats.base import Format, ReadOptions
from trainwatch_core.inputs.base import Input
from trainwatch_core.inputs.event_tail import EventFileTail
from trainwatch_core.inputs.log import LogInput
from trainwatch_core.inputs.store import Store, StoredRun
from trainwatch_core.processes.record import JobRecord
from trainwatch_core.runs.routing import Placement
from trainwatch_core.sources.file import FileTail


@dataclass(frozen=True)
class Log:
    path: Path  # as the user would write it
    folder: Path  # absolute
    identity: str  # the same however it was reached
    format: type[Format] | None  # None while it has shown no metrics
    last_write: float = 0.0
    size: int = 0
    root: Path | None = None  # the folder that was named, unless it was named itself
    placement: Placement = field(default_factory=Placement)
    store: Store | None = None
    stored: StoredRun | None = None
    record: JobRecord | None = None  # if `run` keeps it
    is_export: bool = False  # of ours, so it only repeats other logs

    @cached_property
    def stem(self) -> str:
        return self.stored.name if self.stored else layout.stem_of(self.path)

    @property
    def format_name(self) -> str:
        return self.store.name if self.store else self.format.name if self.format else ""

    @property
    def is_console(self) -> bool:
        if self.format:
            return self.format.is_console
        return not self.store and (self.record is not None or layout.may_be_console(self.path))

    def open(
        self,
        options: ReadOptions,
        following: bool,
        locate: Callable[[], Path] | None = None,
        piece_bytes: int | None = None,
    ) -> Input:
        if self.store and self.stored:
            return self.store.open(self.stored)
        tail = EventFileTail if self.format_name == "tfevents" else FileTail
        return LogInput(tail(locate or (lambda: self.path)), options, following, piece_bytes=piece_bytes)
