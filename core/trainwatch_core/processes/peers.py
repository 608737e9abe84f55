"""The other nodes of a job, through the records that their wrappers keep in a shared folder."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trainwatch_core.processes.record import SUFFIX, JobRecord, read_record

HEARTBEAT_SECONDS = 30  # a node of several writes its record at least this often
_DEAD_SECONDS = 10 * HEARTBEAT_SECONDS  # NFS shows a change up to a minute late
_SECONDS_FOR_A_PEER = 0.5  # between looks, so that the load on the file system grows only with the number of nodes
_SHORTEST_PAUSE_SECONDS = 1


class Peers:
    def __init__(self, own_log: Path | None = None, folders: Sequence[Path] = ()) -> None:
        self._own_log = own_log
        self._folders = list(dict.fromkeys(folders))
        self._own: JobRecord | None = None
        self._seen: dict[Path, tuple[int, float, JobRecord | None]] = {}  # its mtime, when that changed, its content
        self._now = 0.0
        self._look_at = -math.inf

    def look(self, own: JobRecord, now: float) -> None:
        self._own, self._now = own, now
        if now >= self._look_at:
            self._look_at = now + max(_SHORTEST_PAUSE_SECONDS, _SECONDS_FOR_A_PEER * len(self.read()))

    def read(self) -> list[JobRecord]:
        """Afresh."""
        for folder in self._folders if self._own and self._own.job_key else ():
            with suppress(OSError):
                for path in folder.glob(f"*{SUFFIX}"):
                    self._read(path.with_suffix(""), path.stat().st_mtime_ns)
        return self.records

    def _read(self, log: Path, modified: int) -> None:
        if log != self._own_log and (log not in self._seen or self._seen[log][0] != modified):
            self._seen[log] = modified, self._now, read_record(log)

    @property
    def records(self) -> list[JobRecord]:
        """Without those of nodes that have died. Clocks may differ, so only ours is used."""
        own = self._own
        return [
            record
            for _, changed, record in self._seen.values()
            if own and record and own.is_of_the_same_job(record)
            if record.exit or self._now - changed < _DEAD_SECONDS
        ]

    @property
    def are_progressing(self) -> bool:
        return any(record.exit is None and record.stall is None for record in self.records)
