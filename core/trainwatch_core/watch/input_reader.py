"""One input while it is being read: how far it has come, and where its rows go."""

from dataclasses import replace

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inputs.base import Input, Reading
from trainwatch_core.processes.record import JobRecord
from trainwatch_core.runs.routing import RowRouter
from trainwatch_core.runs.run import Run
from trainwatch_core.watch.ages import Age

_FULL_PIPE_BYTES = 1 << 14  # with this much at once, a writer may soon be waiting for us
_DATED_SECONDS = 30  # later rows are new whatever they say, as their clock or time zone may be wrong


class InputReader:
    def __init__(self, source: Input, router: RowRouter, number: int, following: bool, is_old: bool) -> None:
        """`is_old` says that it was there before the watching began."""
        self.input = source
        self.number = number  # among the inputs of its job
        self.reading = Reading("console")  # the latest, without its batches
        self.paths: dict[str, str] = {}  # of its files: the real one, and as the user would write it
        self.record: JobRecord | None = None  # of the log that `run` keeps
        self.own_run: Run | None = None  # of a console beside the metrics, whose rows must not be counted twice
        self.age: Age = "old" if is_old else "dated"  # of the latest piece
        self.bytes_read = 0
        self.last_write: float | None = None
        self.has_caught_up = False
        self.is_busy = True
        self.failure: str | None = None
        self._router = router
        self._following = following
        self._has_read = False
        self._skipped_before_rewind = 0
        self._first_arrival: float | None = None

    @property
    def names(self) -> list[str]:
        return list(self.paths.values()) or [self.input.name]

    @property
    def complaint(self) -> str | None:
        return self.failure or (self._router.refusal and f"{self.input.name}: {self._router.refusal}")

    @property
    def is_behind(self) -> bool:
        return not self.failure and (self.reading.has_more or self.reading.size > _FULL_PIPE_BYTES)

    @property
    def may_have_more_history(self) -> bool:
        """A file's ends where the file does, but nothing marks the end of a pipe's except a pause."""
        return self.is_behind and (self.reading.has_more or not self.input.has_history)

    @property
    def has_ended(self) -> bool:
        return bool(self.failure) or (self.reading.has_ended and not self.is_busy)

    @property
    def is_growing(self) -> bool:
        """Whether the latest piece was written while we watched."""
        return self.has_caught_up or not self.input.has_history

    def read(self, now: float) -> set[str | None]:
        """One piece. Returns the runs that gained rows."""
        self.has_caught_up = self.is_settled
        if self.failure:
            self.input.discard()
            return set()
        try:
            return self._take(self.input.read(), now)
        except TrainwatchError as error:
            self.failure = str(error) if str(error).startswith(self.input.name) else f"{self.input.name}: {error}"
            self.is_busy = False
            return set()

    @property
    def is_settled(self) -> bool:
        """Whether all that it held at first has been read."""
        is_at_end = self._has_read and not (self.reading.has_more if self._following else self.is_busy)
        return self.has_caught_up or is_at_end or bool(self.failure)

    @property
    def share_loaded(self) -> float:
        return 1 if self.is_settled else self.bytes_read / max(1, self.bytes_read + self.reading.backlog)

    def _take(self, reading: Reading, now: float) -> set[str | None]:
        self._has_read = True
        if reading.rewound:
            self._router.rewind()
            self._skipped_before_rewind = self.reading.skipped
        if reading.size or reading.batches:
            self._date(reading, now)
        arrived = None if self.age == "old" else now
        grown = {label for batch in reading.batches for label in self._router.add(batch, arrived)}
        if self._skipped_before_rewind and self._router.repeated:
            self._skipped_before_rewind = 0
        self.reading = replace(reading, batches=(), skipped=reading.skipped + self._skipped_before_rewind)
        self.bytes_read += reading.size
        self.is_busy = bool(reading.size) or reading.has_more
        return grown

    def _date(self, reading: Reading, now: float) -> None:
        self.last_write = now if self.is_growing else reading.last_write
        if self._first_arrival is None:
            self._first_arrival = now
        has_outlived_dates = now - self._first_arrival > _DATED_SECONDS and not self.is_behind
        if (self.age == "old" and self.has_caught_up) or (self.age == "dated" and has_outlived_dates):
            self.age = "new"
