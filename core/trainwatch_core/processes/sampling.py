"""One look at all the Python processes of a job, taken side by side."""

import os
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from trainwatch_core.processes import py_spy
from trainwatch_core.processes.frames import Stack, collective_of
from trainwatch_core.processes.py_spy import Samples, UnreadableProcess
from trainwatch_core.processes.stacks import ProcessStack
from trainwatch_core.processes.tree import Member, is_alive, members_of, ranks_of

_AT_ONCE = 64
_SPAWN_ENTRY = "torch/multiprocessing/spawn.py:_wrap"
_ACCELERATORS = ("/dev/nvidia", "/dev/kfd", "/dev/accel", "/dev/vfio", "/dev/neuron")
_MOSTLY = 0.8


@dataclass(frozen=True)
class Usage:
    """Counters that only a process at work moves."""

    cpu_seconds: float = 0.0
    bytes_moved: int = 0  # read and written
    memory: int = 0


@dataclass(frozen=True)
class Sampled:
    member: Member
    usage: Usage
    main: Samples  # empty if it is not Python, or could not be read
    other_threads: list[Samples]
    stack: ProcessStack | None  # None if it is not Python
    is_computing: bool = False  # on the CPU, inside one native call


def stays_at(samples: Samples, stack: Stack) -> bool:
    """Mostly: a loop that sleeps is seen awake now and then."""
    return samples[stack] >= _MOSTLY * samples.total()


def usual_stack(samples: Samples) -> Stack:
    return max(samples, key=samples.__getitem__, default=())


def sample_job(root: psutil.Process, seconds: int, without: Collection[psutil.Process] = ()) -> list[Sampled]:
    """It takes that long. Processes that end meanwhile are left out."""
    members = members_of(root, without)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = [each for each in pool.map(lambda member: _sample(member, seconds), members) if each]
    places = ranks_of([each.member for each in found], [each.member.pid for each in found if _is_spawned(each)])
    return [
        replace(each, stack=replace(each.stack, role=places[each.stack.pid][0], rank=places[each.stack.pid][1]))
        if each.stack
        else each
        for each in found
    ]


def _sample(member: Member, seconds: int) -> Sampled | None:
    main: Samples = Counter()
    others: list[Samples] = []
    stack = None
    if member.is_python:
        try:
            main, others = py_spy.sample(member.pid, seconds)
            frames = usual_stack(main)
            stack = ProcessStack(member.pid, frames=frames, is_moving=not stays_at(main, frames))
        except UnreadableProcess as error:
            stack = ProcessStack(member.pid, problem=str(error))
    is_computing = len(main) == 1 and _is_computing(member.process, usual_stack(main))
    return (
        Sampled(member, _usage(member.process), main, others, stack, is_computing) if is_alive(member.process) else None
    )


def _is_computing(process: psutil.Process, stack: Stack) -> bool:
    """A wait for an accelerator or for MPI keeps a core just as busy, and so does an endless loop of Python."""
    with suppress(psutil.Error, OSError, ValueError, UnreadableProcess):
        if process.status() == psutil.STATUS_RUNNING and not collective_of(stack):
            return not (_uses_an_accelerator(process.pid) or py_spy.holds_the_gil(process.pid))
    return False


def _uses_an_accelerator(pid: int) -> bool:
    opened = (os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").glob("*"))
    return any(path.startswith(_ACCELERATORS) for path in opened)


def _usage(process: psutil.Process) -> Usage:
    with suppress(psutil.Error, OSError):
        times, moved = process.cpu_times(), 0
        with suppress(AttributeError, psutil.AccessDenied):  # only Linux counts these
            counters = process.io_counters()
            moved = counters.read_chars + counters.write_chars
        return Usage(times.user + times.system, moved, process.memory_info().rss)
    return Usage()


def _is_spawned(process: Sampled) -> bool:
    return any(frame.label == _SPAWN_ENTRY for frame in usual_stack(process.main))
