"""Finds a job by the files that it writes."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.processes.tree import descendants, members_of, runs_python

_LAUNCHER_WORDS = ("torchrun", "torch.distributed", "accelerate", "deepspeed")


def writers_of(paths: Collection[str]) -> Iterator[psutil.Process]:
    """This user's other processes that have one of these files open for writing."""
    with suppress(psutil.Error, OSError):
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_ours = process.pid != os.getpid() and process.uids().real == os.getuid()
                files = process.open_files() if is_ours else []
                if any(file.path in paths and getattr(file, "mode", "w") != "r" for file in files):
                    yield process


def job_writing(paths: Collection[str]) -> int:
    """The id of the process below which that job runs."""
    tops = {top for writer in writers_of(paths) if (top := _top_of(writer))}
    tops -= {child for top in tops for child in descendants(top)}
    with suppress(psutil.Error):
        parents = {top.ppid() for top in tops}
        if len(tops) > 1 and len(parents) == 1 and min(parents) > 1:  # ranks that srun or mpirun has started
            return min(parents)
    if not tops:
        raise TrainwatchError(
            "no process of yours on this machine has this run's log open. "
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
