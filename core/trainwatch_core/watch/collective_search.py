"""Looks for the collectives in which a job's ranks stood: in flight-recorder dumps, or else in NCCL's timeout lines."""

import math
from pathlib import Path

from trainwatch_core.processes.collectives import Mismatch, in_timeout_line, mismatch_among
from trainwatch_core.processes.flight_recorder import dumps_in, read_dump
from trainwatch_core.runs.events import Ending
from trainwatch_core.runs.keys import LINES_A_CONSOLE
from trainwatch_core.watch.job_info import JobInfo
from trainwatch_core.watch.views import ConsoleView

_LOOK_SECONDS, _OLD_LOOK_SECONDS = 5, 300
_DUMP_SECONDS = 900  # a dump that is this much older than the job's last words is of an earlier job
_MOST_LINES = 20_000


class CollectiveSearch:
    def __init__(self, info: JobInfo) -> None:
        self._info = info
        self._look_at = -math.inf
        self._crash: Ending | None = None
        self._dumps: dict[Path, float] = {}
        self._in_dumps: Mismatch | None = None
        self._in_lines: Mismatch | None = None

    def find(self, crash: Ending | None, now: float) -> Mismatch | None:
        """For a job that has stopped short. `crash` is the error that it ended on, if any."""
        if crash != self._crash:
            self._crash, self._look_at = crash, now
            self._in_lines = self._read_lines(crash) if crash and crash.event.failure == "timeout" else None
        if now >= self._look_at:
            last_words = max((reader.last_write or 0 for reader in self._info.readers), default=0)
            self._look_at = now + (_LOOK_SECONDS if now - last_words < _DUMP_SECONDS else _OLD_LOOK_SECONDS)
            self._read_dumps(last_words - _DUMP_SECONDS)
        has_timed_out = crash is not None and crash.event.failure in ("timeout", "lost_peer")
        # Ranks that were merely dumped at different moments differ too.
        return self._in_dumps if self._in_dumps and (has_timed_out or self._in_dumps.is_stuck) else self._in_lines

    def _read_dumps(self, written_since: float) -> None:
        folders = {*self._info.checkpoint_folders, *(Path(file).parent for file in self._info.files)}
        dumps = dumps_in({folder.resolve() for folder in folders}, written_since)
        if dumps != self._dumps:
            newest_first = sorted(dumps, key=dumps.__getitem__, reverse=True)
            self._dumps = dumps
            self._in_dumps = mismatch_among(collective for path in newest_first for collective in read_dump(path))

    def _read_lines(self, crash: Ending) -> Mismatch | None:
        """Each node may have a console of its own, so the last lines of the others are read too."""
        own, first = divmod(crash.line or 0, LINES_A_CONSOLE)
        written = self._info.readers[own].last_write or 0
        lines = []
        for console in self._info.consoles:
            if abs((self._info.readers[console.number].last_write or 0) - written) < _DUMP_SECONDS:
                start = first if console.number == own else console.transcript.line_count - _MOST_LINES
                lines += _timeout_lines(console, max(0, start))
        return mismatch_among(filter(None, map(in_timeout_line, lines)))


def _timeout_lines(console: ConsoleView, start: int) -> list[str]:
    transcript, found = console.transcript, []
    numbers = range(start, min(transcript.line_count, start + _MOST_LINES))
    while (number := transcript.find("Watchdog caught", start, backward=False)) is not None and number in numbers:
        found.append(transcript.line(number))
        start = number + 1
    return found
