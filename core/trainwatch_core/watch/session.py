"""Everything that is being watched. One thread calls `advance`; what `view` returns may go anywhere.

The formats, discovery and the rules are imported by the first reading, so that a first frame need not wait for them.
"""

import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from trainwatch_core.common.address import is_address, parse_address
from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.inputs.head_start import HeadStart
from trainwatch_core.sources.base import Source
from trainwatch_core.sources.pipe import Pipe
from trainwatch_core.sources.record import Record
from trainwatch_core.sources.sockets import Connection, Listener
from trainwatch_core.watch.config import Config
from trainwatch_core.watch.history import SteadyClock
from trainwatch_core.watch.process import JobProcess
from trainwatch_core.watch.resume import CheckpointChecker
from trainwatch_core.watch.terms import Terms
from trainwatch_core.watch.views import RunView, Snapshot

if TYPE_CHECKING:
    from trainwatch_core.watch.job_reader import JobReader
    from trainwatch_core.watch.jobs_on_disk import JobsOnDisk
    from trainwatch_core.watch.watched_run import WatchedRun

_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 1.0, 15.0
_LOOK_SHARE = 0.01  # of the time; a slow file system is asked less often
_READ_SECONDS = 0.1  # then what has been read is shown
_SHORTEST_PAUSE_SECONDS, _PAUSE_FOR_A_JOB_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 0.002, 1.0
_FRAME_SECONDS = 0.14
_FLOODED_FRAME_SECONDS = 0.29  # nobody can follow single steps at hundreds a second
_LOADING_FRAME_SECONDS = 0.6
_FLOOD_RATE = 200
_JUDGING_SHARE = 0.2  # of the time, at most
_FEW_JOBS = 8  # among more, those that have been quiet for a while are looked after less often
_QUIET_SECONDS, _QUIET_POLL_SECONDS = 30, 2


class Session:
    def __init__(
        self,
        config: Config,
        following: bool,
        clock: Callable[[], float] | None = None,
        pid: int | None = None,
        baseline: RunView | None = None,
        head_start: HeadStart | None = None,
    ) -> None:
        self.clock = clock or SteadyClock()
        self.config = config
        self.following = following
        self.pipes: list[Pipe] = []
        self.process = None if pid is None else JobProcess(pid, self.clock())
        self.checker = CheckpointChecker(waits=not following)
        self._terms = Terms(config, following, self.clock(), self.checker, self.process, baseline, head_start)
        self._record: Record | None = None
        self._streams: dict[Source, JobReader] = {}
        self._paths: list[Path] = []
        self._round: deque[JobReader] = deque()  # those that have yet to be read in this round
        self._look_at = 0.0
        self._judge_at: float | None = None
        self._snapshot = Snapshot(loaded=0)

    def open(
        self, sources: Sequence[str], listen: Sequence[str] = (), record: Path | None = None, stdin: int = 0
    ) -> None:
        try:
            self._open(sources, listen, record, stdin)
        except TrainwatchError:
            self.close()
            raise

    def _open(self, sources: Sequence[str], listen: Sequence[str], record: Path | None, stdin: int) -> None:
        if record and not (listen or any(source == "-" or is_address(source) for source in sources)):
            raise TrainwatchError("--record keeps what a socket or a pipe delivers, and none was named")
        if record and any(Path(source).resolve() == record.resolve() for source in sources):
            raise TrainwatchError(f"{record}: cannot be both followed and recorded to")
        self._record = Record(record) if record else None
        for address in listen:
            self.add(Listener(parse_address(address), self._record), "run", is_json=True)
        for source in dict.fromkeys(sources):
            if source == "-":
                self._add_pipe(stdin, "stdin")
            elif is_address(source):
                self.add(Connection(parse_address(source), self._record, once=not self.following), "run", is_json=True)
            else:
                self.add_path(Path(source))

    def add(self, source: Source, name: str, is_json: bool = False) -> None:
        from trainwatch_core.formats.jsonl import JsonLines
        from trainwatch_core.inputs.log import LogInput
        from trainwatch_core.watch.job_reader import JobReader

        self._streams[source] = job = JobReader(name, self._terms)
        job.attach(LogInput(source, self._terms.config.reading, self.following, JsonLines if is_json else None))

    def _add_pipe(self, descriptor: int, name: str) -> None:
        self.pipes.append(Pipe(descriptor, name, self._record))
        self.add(self.pipes[-1], name)

    def add_path(self, path: Path) -> None:
        """A file, a folder, or either one that does not exist yet."""
        try:
            if stat.S_ISFIFO(path.stat().st_mode):  # as from <(ssh host tail -F run.jsonl)
                self._add_pipe(os.open(path, os.O_RDONLY), path.name)
                return
        except OSError as error:
            if not self.following:
                raise TrainwatchError(f"{path}: {reason_of(error)}") from error
        if path not in self._paths:
            self._paths.append(path)
            self._look_at = 0

    @cached_property
    def _on_disk(self) -> "JobsOnDisk":
        from trainwatch_core.watch.jobs_on_disk import JobsOnDisk

        return JobsOnDisk(self._terms, self._paths)

    @property
    def _jobs(self) -> list["JobReader"]:
        return [*self._streams.values(), *self._on_disk.jobs]

    def advance(self) -> bool:
        """Read for a moment, and judge if that is due. Returns whether more is waiting already."""
        is_busy = self._read()
        if self._on_disk.has_new_steps_in_a_console:  # or one incident could be judged as that of two runs
            self._round.clear()
            self.look_again()
            return True
        if self._judge_at is None:  # a frame of the first few rows would only delay that of the whole log
            has_whole_run = any(job.is_settled for job in self._jobs)
            self._judge_at = time.monotonic() + (0 if has_whole_run else _LOADING_FRAME_SECONDS)
        has_just_loaded = self._snapshot.loaded is not None and self.is_settled
        if has_just_loaded or time.monotonic() >= self._judge_at:
            self._judge()
        if self._on_disk.has_only_glanced:  # a pause lets those runs be drawn before the search goes on
            return False
        return is_busy and (bool(self._round) or not self.is_settled or any(job.is_behind for job in self._jobs))

    @property
    def pause_seconds(self) -> float:
        """Between looks that found nothing. A look at many files costs more, but a writer must not wait for us."""
        for_files = 0 if self._streams else _PAUSE_FOR_A_JOB_SECONDS * len(self._on_disk.jobs)
        return min(max(_SHORTEST_PAUSE_SECONDS, for_files), _LONGEST_PAUSE_SECONDS)

    def view(self) -> Snapshot:
        """As of the last judgement. It is the same object until something changes."""
        return self._snapshot

    def read_to_end(self) -> Snapshot:
        """All that the files hold now, and all that the pipes and connections will bring."""
        finite = [job for source, job in self._streams.items() if isinstance(source, Pipe | Connection)]
        while (is_busy := self._read()) or not (self.following or all(job.has_ended for job in finite)):
            time.sleep(0 if is_busy else 0.002)
        return self.judge_now()

    def judge_now(self) -> Snapshot:
        self._judge(everything=True)
        return self._snapshot

    def look_again(self) -> None:
        """Search the folders at the next reading, however lately they were searched."""
        self._look_at = 0

    def _read(self) -> bool:
        now, started = self.clock(), time.monotonic()
        if self.process:
            self.process.look(now)
        if now >= self._look_at and not self._round:
            self._on_disk.look()
            pause = min(max(_LOOK_SECONDS, (time.monotonic() - started) / _LOOK_SHARE), _LONGEST_LOOK_SECONDS)
            self._look_at = now + pause if self.following else float("inf")
        if self._record:
            self._record.flush()
        is_busy = bool(self._round)  # an earlier part of this round may have left something
        self._round = self._round or deque(self._due(now))
        deadline = time.monotonic() + _READ_SECONDS
        while self._round and time.monotonic() < deadline:
            job = self._round.popleft()
            is_busy |= job.read(now)
            if job.failure and not self.following:
                raise TrainwatchError(job.failure)
        if self._on_disk.has_only_glanced:
            self.look_again()
            return True
        return is_busy or bool(self._round)

    def _due(self, now: float) -> list["JobReader"]:
        jobs = [*self._streams.values(), *self._on_disk.newest_first]
        if not self.following:
            return [job for job in jobs if not job.is_settled or job in self._streams.values()]
        return [job for job in jobs if not self._is_quiet(job, now) or now - job.polled_at >= _QUIET_POLL_SECONDS]

    def _is_quiet(self, job: "JobReader", now: float) -> bool:
        is_idle = job.is_settled and now - job.active_at > _QUIET_SECONDS
        return is_idle and len(self._on_disk.jobs) > _FEW_JOBS

    def _judge(self, everything: bool = False) -> None:
        now, started, jobs = self.clock(), time.monotonic(), self._jobs
        has_many = len(jobs) > _FEW_JOBS and not everything
        views = []
        for job, watched, name in _named(jobs):
            is_due = watched.has_news or watched.view.loading or now - watched.judged_at >= _QUIET_POLL_SECONDS
            if is_due or not has_many:
                watched.judge(name, now, job.is_settled and not self._on_disk.has_only_glanced)
            is_awaited = self.following and not job.failure
            if not self._is_baseline(watched.view) and (watched.has_results or is_awaited):
                views.append(watched.view)
        notices = [*self._on_disk.notices(), *(notice for job in jobs for notice in job.notices())]
        notices += [self._record.notice] if self._record and self._record.notice else []
        loaded = 0 if self._on_disk.has_only_glanced else _share_loaded(jobs)
        snapshot = Snapshot(tuple(views), tuple(notices), loaded, self._on_disk.files)
        before = self._snapshot
        if (snapshot.runs, snapshot.notices, snapshot.loaded) != (before.runs, before.notices, before.loaded):
            self._snapshot = snapshot
        finished = time.monotonic()
        # Only a frame that is drawn holds up the next, so a line that ends a quiet spell is shown at once.
        frame = 0 if self._snapshot is before and not has_many else _frame_seconds(snapshot)
        self._judge_at = finished + max(frame, (finished - started) / _JUDGING_SHARE)

    def _is_baseline(self, run: RunView) -> bool:
        baseline = self._terms.baseline
        return baseline is not None and bool(run.files) and run.files == baseline.files and len(self._jobs) > 1

    @property
    def is_settled(self) -> bool:
        return not self._on_disk.has_only_glanced and all(job.is_settled for job in self._jobs)

    @property
    def has_ended(self) -> bool:
        """Whether nothing more can ever arrive."""
        return not self._paths and all(job.has_ended for job in self._streams.values())

    @property
    def failure(self) -> str | None:
        return next(filter(None, (job.failure for job in self._jobs)), None)

    def close(self) -> None:
        self.checker.close()
        if self._terms.head_start:
            self._terms.head_start.close()
        self._on_disk.close()
        while self._streams:
            self._streams.popitem()[1].close()

    def close_record(self) -> str | None:
        """Returns what went wrong, if the record is incomplete."""
        record, self._record = self._record, None
        if record:
            record.close()
        return record.notice if record else None


def _named(jobs: list["JobReader"]) -> Iterator[tuple["JobReader", "WatchedRun", str]]:
    """Each run with a name that no other has."""
    taken: set[str] = set()
    for job in jobs:
        homes = job.description.homes
        for label, watched in job.runs.items():
            name = label or job.description.title
            if name in taken and homes and homes[0].name not in ("", name) and f"{homes[0].name}/{name}" not in taken:
                name = f"{homes[0].name}/{name}"
            elif name in taken:
                name = next(option for number in count(2) if (option := f"{name} ({number})") not in taken)
            taken.add(name)
            yield job, watched, name


def _share_loaded(jobs: list["JobReader"]) -> float | None:
    if all(job.is_settled for job in jobs):
        return None
    readers = [reader for job in jobs for reader in job.readers]
    shares = [
        1 if reader.is_settled else reader.bytes_read / max(1, reader.bytes_read + reader.reading.backlog)
        for reader in readers
    ]
    return sum(shares) / len(shares)


def _frame_seconds(snapshot: Snapshot) -> float:
    if snapshot.loaded is not None:
        return _LOADING_FRAME_SECONDS
    rate = sum(run.arrival_rate or 0 for run in snapshot.runs)
    return _FLOODED_FRAME_SECONDS if rate > _FLOOD_RATE else _FRAME_SECONDS
