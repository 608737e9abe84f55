"""Compares one look at a job's processes with the next, to tell a hang from slow work."""

import re
from collections.abc import Sequence

from trainwatch_core.processes.py_spy import Samples
from trainwatch_core.processes.sampling import Sampled, stays_at, usual_stack

_BUSY_CORES = 0.2
_BYTES_A_SECOND = 100_000  # a save or a download moves far more, and a heartbeat far less
_MEMORY_CHANGE = 16 << 20  # as a compiler's, which may stay inside one call for minutes

# What these wait for runs where its stacks cannot be read from here.
_REMOTE_PROGRAMS = frozenset({"srun", "ssh", "pdsh", "docker", "podman", "kubectl"})
_REMOTE_LIBRARIES = re.compile(r"(?:ray|submitit|distributed|pyspark|modal)/")


def works_elsewhere(look: Sequence[Sampled]) -> bool:
    ranks = [each.stack for each in look if each.stack and each.stack.role == "rank"]
    is_a_driver = any(_REMOTE_LIBRARIES.match(frame.file) for rank in ranks for frame in rank.frames[:1])
    return is_a_driver or any(each.member.name in _REMOTE_PROGRAMS for each in look)


def moved(before: Sequence[Sampled], after: Sequence[Sampled], seconds: float, is_retrying: bool) -> set[int]:
    """The processes that have done something in the `seconds` between two looks.

    Using the CPU is not enough by itself, as a rank that waits for a GPU or for NCCL spins. Going round in
    a loop that `is_retrying`, with the CPU idle, is not enough either.
    """
    earlier = {each.member.process: each for each in before}
    found = set()
    for now in after:
        then = earlier.get(now.member.process)
        if now.stack and now.stack.role == "launcher":
            continue
        if _has_moved(then, now, seconds, is_retrying) if then else not is_retrying:
            found.add(now.member.pid)
    return found


def _has_moved(then: Sampled, now: Sampled, seconds: float, is_retrying: bool) -> bool:
    if now.usage.bytes_moved - then.usage.bytes_moved > _BYTES_A_SECOND * seconds:
        return True
    if abs(now.usage.memory - then.usage.memory) > _MEMORY_CHANGE:
        return True
    is_busy = now.usage.cpu_seconds - then.usage.cpu_seconds > _BUSY_CORES * seconds
    if not (now.main and then.main):
        return is_busy
    if is_busy:
        return now.is_computing or len(now.main.keys() | then.main.keys()) > 1 or any(map(_wanders, now.other_threads))
    return not (is_retrying or stays_at(now.main, usual_stack(then.main)))


def _wanders(thread: Samples) -> bool:
    return not stays_at(thread, usual_stack(thread))
