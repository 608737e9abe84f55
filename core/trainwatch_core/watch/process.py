"""What this machine can tell of a job: whether its process lives, which ranks it has, and how its GPUs are."""

import socket
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from trainwatch_core.hardware.fault_watch import FaultWatch
from trainwatch_core.processes.peers import HEARTBEAT_SECONDS, Peers
from trainwatch_core.processes.record import JobExit, JobRecord, Stall, write_record
from trainwatch_core.processes.tree import is_alive, members_of, ranks_of

_LAST_WORDS_SECONDS = 1.0  # a launcher reports its worker's death a moment later
_CENSUS_SHARE, _LONGEST_CENSUS_SECONDS = 0.25, 60  # of the job's age: its processes change most as it starts


class JobProcess:
    """The process that `--pid` names or, under `run`, the wrapper. The job is it and all below it."""

    def __init__(self, pid: int, now: float) -> None:
        self.root: psutil.Process | None = None  # it knows a later process with the same id from this one
        self.not_of_the_job: Sequence[psutil.Process] = ()
        self.started: float | None = None  # None if it had gone before we looked
        self.ended: float | None = now
        self.log: Path | None = None  # under `run`
        self.record = JobRecord(time.time(), socket.gethostname())
        self.peers = Peers()
        self.world_size = 0  # as its ranks state it
        self.latest_files: frozenset[str] = frozenset()  # under `--pid`, those of the run that is taken for its own
        self.is_output_lost = False
        self.is_being_cancelled = False
        self.found_the_hang = False  # before any other node of the job
        self._pids: frozenset[int] = frozenset()
        self._gpus = FaultWatch(lambda: self._pids)
        self._census_at = self._written_at = 0.0
        self._began = now
        with suppress(psutil.Error):
            self.root = psutil.Process(pid)
            self.started, self.ended = now - max(0.0, time.time() - self.root.create_time()), None
            self._gpus.start()

    def keep_record(self, log: Path, sources: Sequence[str]) -> None:
        """From now on, beside this log."""
        self.log = log.resolve()
        paths = [Path(source).resolve() for source in sources]
        self.peers = Peers(self.log, [self.log.parent, Path.cwd(), *paths])
        self._update(replace(self.record, sources=tuple(map(str, paths))), always=True)

    def writes_one_of(self, files: Collection[str]) -> bool:
        """Without a log of its own, any may be its."""
        return self.log is None or str(self.log) in files

    def look(self, now: float) -> None:
        if self.ended is None and self.root and not is_alive(self.root):
            self.ended = now
        if self.ended is None and self.root and now >= self._census_at:
            self._census_at = now + min(_CENSUS_SHARE * (now - self._began), _LONGEST_CENSUS_SECONDS)
            self._count_ranks(self.root)
        self.peers.look(self.record, now)
        is_heartbeat_due = bool(self.record.job_key) and time.monotonic() - self._written_at > HEARTBEAT_SECONDS
        self._update(replace(self.record, gpu_faults=self._gpus.faults), always=is_heartbeat_due)

    def _count_ranks(self, root: psutil.Process) -> None:
        members = members_of(root, self.not_of_the_job)
        self._pids = frozenset(member.pid for member in members)
        places = ranks_of(members)
        ranks = {rank: member for member in members if (rank := places.get(member.pid, ("", None))[1]) is not None}
        first = next(iter(ranks.values()), None)
        if first and first.world_size and (len(ranks) >= len(self.record.ranks)):  # they also leave one by one
            self.world_size = first.world_size
            job_key = first.job_key if len(ranks) < first.world_size else None
            self._update(replace(self.record, ranks=tuple(sorted(ranks)), job_key=job_key))

    def note_stall(self, stall: Stall | None) -> None:
        self._update(replace(self.record, stall=stall))

    def end(self, ending: JobExit, now: float) -> None:
        self.ended = now - _LAST_WORDS_SECONDS  # the wrapper has already waited for those
        self._update(replace(self.record, exit=ending))
        self._update(replace(self.record, gpu_faults=self._gpus.last_look()))

    def _update(self, record: JobRecord, always: bool = False) -> None:
        has_changed, self.record = record != self.record, record
        if self.log and (has_changed or always):
            write_record(self.log, record)
            self._written_at = time.monotonic()

    def has_gone(self, now: float) -> bool:
        return self.ended is not None and now - self.ended >= _LAST_WORDS_SECONDS

    def close(self) -> None:
        self._gpus.stop()
