"""What a run says beside its numbers: how it ended, and the Recorder's notes."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain

from trainwatch_core.common import limits
from trainwatch_core.formats.batch import Event

_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?:Error|Exception|Exit)\b")
_RARELY_SURVIVED = re.compile("out of memory|CUDA error|NCCL|nccl|Watchdog")
# Of the errors that one failure sets off, the first here is the nearest to its cause.
_TELLING_ORDER = ("out_of_memory", "exception", "timeout", "other", "side_thread", "launcher_report", "lost_peer")
_SIGNALLED = ("interrupted", "terminated")  # the stops that do not say who asked


@dataclass(frozen=True)
class Note:
    """A batch, the first layer with a non-finite output, and so on."""

    key: int
    rank: int
    kind: str
    fields: Mapping[str, object]


class Notes:
    """A run's notes. Of a kind that has very many, the first and the latest are kept: how trouble began, and stands."""

    def __init__(self) -> None:
        self._by_kind: dict[str, list[Note]] = {}

    def add(self, note: Note) -> None:
        notes = self._by_kind.setdefault(note.kind, [])
        notes.append(note)
        if len(notes) > limits.NOTES:
            del notes[limits.NOTES // 2]

    def __iter__(self) -> Iterator[Note]:
        """Kind by kind, each in the order of its arrival."""
        return chain.from_iterable(self._by_kind.values())


@dataclass(frozen=True)
class Ending:
    """A finish, stop or crash, placed at the last step before it."""

    event: Event
    key: int
    writer: int | None = None  # the rank whose log it is in; a console speaks for the whole job
    line: int | None = None
    last_line: int | None = None  # of the errors that it set off
    time: float | None = None  # where its row has one
    arrived: float | None = None  # None if it was there before the watching began
    waiting_ranks: frozenset[int] = frozenset()  # those that reported the same failure, such as a timeout
    seems_uncaught: bool = False  # by its traceback, and the job fell silent soon after

    @property
    def rank(self) -> int | None:
        return self.writer if self.event.rank is None else self.event.rank

    @property
    def is_old(self) -> bool:
        return self.arrived is None

    @property
    def is_exception(self) -> bool:
        return _EXCEPTION.match(self.event.message) is not None

    @property
    def is_rarely_survived(self) -> bool:
        return _RARELY_SURVIVED.search(self.event.message) is not None

    @property
    def leaves_others_waiting(self) -> bool:
        """Whether a job may stay alive after it, but never train again: a rank has died, or lost its GPU or peers."""
        is_broken = self.is_rarely_survived and self.event.failure != "out_of_memory"
        return is_broken or self.rank is not None or self.is_echo or self.event.failure == "timeout"

    @property
    def is_echo(self) -> bool:
        """Whether it only reports that another process has ended."""
        return self.event.failure in ("launcher_report", "lost_peer")

    @property
    def remoteness(self) -> int:
        """How far it is from the cause: a rank that only lost its peer is the furthest."""
        return _TELLING_ORDER.index(self.event.failure or ("exception" if self.is_exception else "other"))

    def joined_with(self, later: "Ending") -> "Ending":
        """One crash out of two reports of it. It keeps its place, and takes the more telling error."""
        cause, echo = (later, self) if later.remoteness < self.remoteness else (self, later)
        rank = cause.rank
        if rank is None and echo.event.failure == "launcher_report":
            if cause.event.failure == "launcher_report" and echo.rank is not None:
                cause = echo
            rank = echo.rank
        alike = [report for report in (self, later) if report.event.failure == cause.event.failure]
        waiting = {rank for report in alike for rank in (report.rank, *report.waiting_ranks) if rank is not None}
        return replace(
            self,
            event=replace(cause.event, rank=rank, certain=self.event.certain or later.event.certain),
            line=echo.line if cause.line is None else cause.line,
            last_line=self.last_line if later.last_line is None else later.last_line,
            arrived=later.arrived or self.arrived,
            waiting_ranks=frozenset(waiting),
        )


def first_failure(crashes: Iterable[Ending]) -> Ending:
    """One crash out of what each rank and console said. The first real error is the cause of the others."""
    ordered = sorted(crashes, key=lambda crash: (crash.remoteness, crash.time or math.inf, crash.key))
    return reduce(Ending.joined_with, ordered)


class Endings:
    def __init__(self) -> None:
        self.current: dict[int | None, Ending] = {}  # by writer, while nothing has been trained since
        self.past_crashes: list[Ending] = []

    def add(self, ending: Ending) -> None:
        before = self.current.get(ending.writer)
        if ending.event.is_foreword:
            if before and before.event.message != ending.event.message:
                self.clear(ending.writer)
            self.current[ending.writer] = ending
        elif before is None or (before.is_old and not ending.is_old and not _is_echo(before, ending)):
            self.clear(ending.writer)
            self.current[ending.writer] = ending
        elif ending.event.kind == "crash" and (before.event.kind == "finish" or _explains(ending, before)):
            self.current[ending.writer] = ending
        elif ending.event.kind == "crash" and before.event.kind == "crash":
            self.current[ending.writer] = before.joined_with(ending)

    def pass_console_ending(self, key: int) -> None:
        """Training went on to this key."""
        if self.current[None].event.is_foreword:
            self.current[None] = replace(self.current[None], key=key)
        else:
            self.clear(None)

    def clear(self, writer: int | None) -> None:
        """Training went on."""
        ending = self.current.pop(writer, None)
        if ending and ending.event.kind == "crash":
            self.past_crashes.append(ending)


def _explains(crash: Ending, stop: Ending) -> bool:
    """A scheduler signals a job that is over its memory limit, and says why only afterwards."""
    return stop.event.message in _SIGNALLED and crash.event.certain and crash.event.failure == "out_of_memory"


def _is_echo(before: Ending, later: Ending) -> bool:
    """A new ending below an old one is that of a new job, unless it only reports the death of the old one."""
    return before.event.kind == "crash" and later.is_echo
