"""Finds a job by the files that it writes, or by the process that its Recorder names."""

import json
import os
import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.processes.tree import descendants, members_of, runs_python

_LAUNCHER_WORDS = ("torchrun", "torch.distributed", "accelerate", "deepspeed")
_START_EVENT = b'{"event":"start"'  # as the Recorder writes it
_CLOCK_SLACK_SECONDS = 1  # a process's start is counted from the boot, whose time is known to a second


def writers_of(paths: Collection[str]) -> Iterator[psutil.Process]:
    """This user's other processes that have one of these files open for writing."""
    with suppress(psutil.Error, OSError):
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_ours = process.pid != os.getpid() and process.uids().real == os.getuid()
                files = process.open_files() if is_ours else []
                if any(file.path in paths and getattr(file, "mode", "w") != "r" for file in files):
                    yield process


def _start_lines(paths: Collection[str]) -> Iterator[bytes]:
    for path in filter(Path.is_file, map(Path, paths)):  # to read a pipe would take its rows away
        with suppress(OSError), path.open("rb") as file:
            yield from (line for line in file if line.startswith(_START_EVENT))


def _recorders_of(paths: Collection[str]) -> Iterator[psutil.Process]:
    """This user's processes that the files' start events name. One that began after its event only has the same id."""
    for line in _start_lines(paths):
        with suppress(psutil.Error, OSError, KeyError, TypeError, ValueError, OverflowError):
            start = json.loads(line)
            if start["host"] != socket.gethostname() or start["pid"] == os.getpid():
                continue
            process = psutil.Process(start["pid"])
            was_there = process.create_time() <= start["time"] + _CLOCK_SLACK_SECONDS
            if was_there and process.uids().real == os.getuid() and runs_python(process):
                yield process


def job_writing(paths: Collection[str]) -> int:
    """The id of the process below which that job runs."""
    tops = {top for writer in (*writers_of(paths), *_recorders_of(paths)) if (top := _top_of(writer))}
    tops -= {child for top in tops for child in descendants(top)}
    with suppress(psutil.Error):
        parents = {top.ppid() for top in tops}
        if len(tops) > 1 and len(parents) == 1 and min(parents) > 1:  # ranks that srun or mpirun has started
            return min(parents)
    if not tops:
        raise TrainwatchError(
            "no process of yours on this machine holds this run's log open or is named in it by a Recorder. "
            "Where the job runs, use `trainwatch-tui stacks PID --seconds 10`"
        )
    return min(top.pid for top in tops)


def _top_of(writer: psutil.Process) -> psutil.Process | None:
    """Often only rank 0 writes, or a `tee` behind the job."""
    with suppress(psutil.Error, OSError):
        if not any(member.is_python for member in members_of(writer)):
            return psutil.Process(os.getpgid(writer.pid))
        parent = writer.parent()
        return parent if parent and _is_a_launcher(parent) else writer
    return None


def _is_a_launcher(process: psutil.Process) -> bool:
    words = " ".join(process.cmdline()[:3])
    return runs_python(process) and any(word in words for word in _LAUNCHER_WORDS)
