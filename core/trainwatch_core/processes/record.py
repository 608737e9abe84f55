"""What `trainwatch-tui run` knows of a job that the job's output does not say. It is kept in a file beside the log."""

import json
import signal
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from trainwatch_core.common import strict_json
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.whole_file import whole_file
from trainwatch_core.hardware.faults import GpuFault
from trainwatch_core.processes.frames import Frame
from trainwatch_core.processes.stacks import JobStacks, ProcessStack

SUFFIX = ".trainwatch"
SIGNALLED = 128  # a shell's status for death by signal N is this plus N
_VERSION = 1
_LARGEST_BYTES = 16 << 20


@dataclass(frozen=True)
class JobExit:
    status: int
    time: float
    asked_by: str | None = None  # the signal with which somebody asked the job to end
    cancelled_for: str | None = None  # the kind of alert at which --cancel ended it
    log_bytes: int | None = None  # a log of another size has since been written by something else

    @property
    def signal_name(self) -> str | None:
        with suppress(ValueError):
            return signal.Signals(self.status - SIGNALLED).name
        return None


@dataclass(frozen=True)
class Stall:
    """A time without progress, as the stacks show it."""

    since: float
    stacks: JobStacks
    still_seconds: float = 0.0  # for which nothing has moved
    is_overdue: bool = False  # that is too long, as far as this node can tell
    is_hang: bool = False  # and no other node says otherwise


@dataclass(frozen=True)
class JobRecord:
    started: float
    host: str = ""
    sources: tuple[str, ...] = ()  # absolute; they belong to the same run as the log
    job_key: str | None = None  # of a job on several nodes: the same on each
    ranks: tuple[int, ...] = ()  # those on this node
    stall: Stall | None = None  # while it lasts, or if the job ended in it
    gpu_faults: tuple[GpuFault, ...] = ()
    exit: JobExit | None = None

    def is_of_the_same_job(self, other: "JobRecord") -> bool:
        """Whether they are two nodes of it. A later job may well meet at the same address."""
        ends = [record.exit.time for record in (self, other) if record.exit]
        have_overlapped = all(max(self.started, other.started) < end for end in ends)
        return bool(self.job_key) and self.job_key == other.job_key and have_overlapped and self.ranks != other.ranks


def record_path(log: Path) -> Path:
    return log.with_name(log.name + SUFFIX)


def write_record(log: Path, record: JobRecord) -> bool:
    """Whether it could be written."""
    with suppress(TrainwatchError, OSError):
        with whole_file(record_path(log)) as file:
            file.write(strict_json.dumps({"trainwatch_run": _VERSION, **asdict(record)}).encode() + b"\n")
        return True
    return False


def read_record(log: Path) -> JobRecord | None:
    """None if the log has none, or if it is damaged, or if it speaks of what the log once held."""
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError), record_path(log).open("rb") as file:
        record = _record_from(json.loads(file.read(_LARGEST_BYTES)))
        if record.exit is None or record.exit.log_bytes in (None, log.stat().st_size):
            return record
    return None


def _record_from(fields: dict[str, Any]) -> JobRecord:
    ended, stall = fields["exit"], fields["stall"]
    return JobRecord(
        started=float(fields["started"]),
        host=str(fields["host"]),
        sources=tuple(map(str, fields["sources"])),
        job_key=fields["job_key"],
        ranks=tuple(map(int, fields["ranks"])),
        stall=stall and Stall(**stall | {"stacks": JobStacks(tuple(map(_stack_from, stall["stacks"]["processes"])))}),
        gpu_faults=tuple(GpuFault(**fault) for fault in fields["gpu_faults"]),
        exit=ended and JobExit(**ended | {"status": int(ended["status"]), "time": float(ended["time"])}),
    )


def _stack_from(fields: dict[str, Any]) -> ProcessStack:
    return replace(ProcessStack(**fields), frames=tuple(Frame(**frame) for frame in fields["frames"]))
