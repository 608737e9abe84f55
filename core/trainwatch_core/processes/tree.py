"""The processes under a launcher, and which of them are ranks."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePath

import psutil

from trainwatch_core.processes.stacks import Role

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")  # the nearest first
_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_JOB_VARIABLES = (("MASTER_ADDR", "MASTER_PORT"), ("SLURM_JOB_ID", "SLURM_STEP_ID"), ("PMIX_NAMESPACE",))
_OWN_PROGRAMS = ("trainwatch-tui", "trainwatch_tui")  # as a script, and as a module
_OPTIONS_WITH_A_VALUE = ("-X", "-W")  # Python's own


@dataclass(frozen=True)
class Member:
    process: psutil.Process
    parent: int
    name: str
    is_python: bool
    variables: dict[str, str]  # only those that place it in a job

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def place(self) -> tuple[str | None, ...]:
        return tuple(map(self.variables.get, _RANK_VARIABLES))

    @property
    def stated_rank(self) -> int | None:
        return self._first_number(_RANK_VARIABLES)

    @property
    def world_size(self) -> int | None:
        return self._first_number(_SIZE_VARIABLES)

    @property
    def job_key(self) -> str | None:
        """The same on every node of a job: where its ranks meet."""
        stated = (names for names in _JOB_VARIABLES if all(name in self.variables for name in names))
        return ":".join(self.variables[name] for name in next(stated, ())) or None

    def _first_number(self, names: tuple[str, ...]) -> int | None:
        return next((int(self.variables[name]) for name in names if self.variables.get(name, "").isdecimal()), None)


def descendants(root: psutil.Process, without: Collection[psutil.Process] = ()) -> list[psutil.Process]:
    """Those that live, except `without` and all below them."""
    # Going down from the branches that are kept, a process that is just being started elsewhere is never taken in.
    branches = [child for child in _below(root, recursive=False) if child not in without]
    found = [each for branch in branches for each in (branch, *_below(branch))]
    left_out = {each for process in without if process in found for each in (process, *_below(process))}
    return [process for process in found if process not in left_out and is_alive(process)]


def _below(process: psutil.Process, recursive: bool = True) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return process.children(recursive)
    return []


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except (psutil.Error, OSError):  # as when we are out of file descriptors
        return True


def members_of(root: psutil.Process, without: Collection[psutil.Process] = ()) -> list[Member]:
    """The process and all below it, in the order of their ids. trainwatch-tui itself is left out."""
    us = psutil.Process()
    found = []
    for process in (root, *descendants(root, [*without, *([us] if us != root else [])])):
        with suppress(psutil.Error, OSError):
            if not _is_ours(process):
                found.append(Member(process, process.ppid(), process.name(), runs_python(process), _variables(process)))
    return sorted(found, key=lambda member: member.pid)


def _is_ours(process: psutil.Process) -> bool:
    words = process.cmdline()
    programs = (*words[:1], _script_of(words))
    return process.pid == os.getpid() or any(PurePath(program).name in _OWN_PROGRAMS for program in programs)


def _script_of(words: list[str]) -> str:
    """What an interpreter runs. Its options come first, such as the -E that pipx puts in a script's first line."""
    for before, word in pairwise(words):
        if not word.startswith("-") and before not in _OPTIONS_WITH_A_VALUE:
            return word
    return ""


def runs_python(process: psutil.Process) -> bool:
    names = [process.name(), *process.cmdline()[:1]]
    with suppress(psutil.AccessDenied):
        names.append(process.exe())
    return any(PurePath(name).name.lower().startswith("python") for name in names)


def _variables(process: psutil.Process) -> dict[str, str]:
    wanted = (*_RANK_VARIABLES, *_SIZE_VARIABLES, *(name for names in _JOB_VARIABLES for name in names))
    with suppress(psutil.AccessDenied):
        environment = process.environ()
        return {name: environment[name] for name in wanted if name in environment}
    return {}


def ranks_of(members: list[Member], spawned: Collection[int] = ()) -> dict[int, tuple[Role, int | None]]:
    """By the id of each Python process. `spawned` are those that torch.multiprocessing.spawn has started.

    A launcher gives each rank a place of its own in the environment, and a rank's helpers inherit its place.
    """
    parents = _python_parents(members)
    numbers: dict[int, int] = {}
    for member, parent in parents:
        if member.pid in spawned:  # they are started in the order of their ranks
            numbers[member.pid] = sorted(spawned).index(member.pid)
        elif parent is None or parent.place != member.place:
            numbers[member.pid] = member.stated_rank or 0
    for member, _ in parents:
        started = [child for child, parent in parents if parent is member and child.pid in numbers]
        # Under Lightning the first process starts the others, and then is rank 0 itself.
        is_first_rank = all(child.variables.get("LOCAL_RANK", "0") != "0" for child in started)
        if started and not is_first_rank:
            numbers.pop(member.pid, None)
    above_a_rank = {parent.pid for member, parent in parents if parent and member.pid in numbers}
    launchers = _with_ancestors(above_a_rank, parents)
    return {
        member.pid: ("rank", numbers[member.pid])
        if member.pid in numbers and member.pid not in launchers - above_a_rank
        else ("launcher" if member.pid in launchers else "helper", None)
        for member, _ in parents
    }


def _python_parents(members: list[Member]) -> list[tuple[Member, Member | None]]:
    """Each Python process with the nearest one above it. A shell may stand between them."""
    by_pid = {member.pid: member for member in members}
    pairs = []
    for member in (member for member in members if member.is_python):
        parent = by_pid.get(member.parent)
        while parent and not parent.is_python:
            parent = by_pid.get(parent.parent)
        pairs.append((member, parent))
    return pairs


def _with_ancestors(pids: set[int], parents: list[tuple[Member, Member | None]]) -> set[int]:
    above = {parent.pid for member, parent in parents if parent and member.pid in pids}
    return pids if above <= pids else _with_ancestors(pids | above, parents)
