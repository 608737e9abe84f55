"""Groups the equal stacks of a job, finds the ranks that the others wait for, and says so."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from trainwatch_core.common.text import plural, ranks_named
from trainwatch_core.processes.frames import Stack, collective_of, library_call, may_wait_for_peers, own_frame

Role = Literal["rank", "launcher", "helper"]  # a helper is a loader's worker, a compiler or a tracker's service

_GROUPS_IN_A_SENTENCE = 3
_FRAMES_SHOWN = 8
_ALWAYS_IDLE = "multiprocessing/resource_tracker.py"
_DECORATORS = frozenset({"wrapper", "decorate_context", "_call_impl", "_wrapped_call_impl"})


@dataclass(frozen=True)
class ProcessStack:
    pid: int
    role: Role = "helper"
    rank: int | None = None
    frames: Stack = ()  # those of its main thread that were seen most often
    is_moving: bool = False
    problem: str | None = None  # why it could not be read


@dataclass(frozen=True)
class StackGroup:
    """Processes of one role that are in the same place."""

    processes: tuple[ProcessStack, ...]

    @property
    def first(self) -> ProcessStack:
        return self.processes[0]

    @property
    def ranks(self) -> list[int]:
        return sorted(process.rank for process in self.processes if process.rank is not None)

    @property
    def is_moving(self) -> bool:
        return any(process.is_moving for process in self.processes)

    @property
    def who(self) -> str:
        return ranks_named(self.ranks) if self.ranks else plural(len(self.processes), self.first.role)

    @property
    def place(self) -> str:
        """The user's own line, and the library's function in which it is."""
        own, call = own_frame(self.first.frames), library_call(self.first.frames)
        inside = collective_of(self.first.frames) or (call.function if call and call != own else None)
        return f"{own}, inside {inside}" if inside else str(own)

    @property
    def waiting(self) -> int:
        """How surely it waits for other ranks: 2 in a collective, 1 where such a wait may hide, 0 elsewhere."""
        if self.is_moving:
            return 0
        return 2 if collective_of(self.first.frames) else int(may_wait_for_peers(self.first.frames))

    @property
    def shown_frames(self) -> Stack:
        """The user's own first, and then the libraries' that they have called. Each part has its innermost first."""
        frames = self.first.frames
        own = [frame for frame in frames if frame.is_own]
        called = frames[: frames.index(own[0])] if own else frames
        called = tuple(frame for frame in called if frame.name not in _DECORATORS) or called
        return (*own[:_FRAMES_SHOWN], *called[:_FRAMES_SHOWN])


@dataclass(frozen=True)
class JobStacks:
    processes: tuple[ProcessStack, ...]

    @cached_property
    def groups(self) -> list[StackGroup]:
        """Suspects first, then the other ranks, then the helpers. Launchers only wait, and are left out."""
        others = [group for group in self._ranks if group not in self._suspects]
        helpers = _grouped(each for each in self.processes if each.role == "helper")
        return [*self._suspects, *others, *(group for group in helpers if group.first.frames[0].file != _ALWAYS_IDLE)]

    @cached_property
    def _ranks(self) -> list[StackGroup]:
        ranks = (process for process in self.processes if process.role == "rank")
        return _grouped(sorted(ranks, key=lambda process: process.rank or 0))

    @cached_property
    def _suspects(self) -> list[StackGroup]:
        """Those that do not wait while others do. Failing that, those that stand apart from most."""
        groups = self._ranks
        if len(groups) < 2:
            return []
        if any(group.waiting for group in groups) and (absent := [group for group in groups if not group.waiting]):
            return absent
        largest = max(groups, key=lambda group: len(group.processes))
        if not largest.is_moving and 2 * len(largest.processes) > sum(len(group.processes) for group in groups):
            return [group for group in groups if group is not largest]
        return [group for group in groups if group.waiting < max(other.waiting for other in groups)]

    @property
    def suspects(self) -> list[int]:
        return sorted(rank for group in self._suspects for rank in group.ranks)

    @property
    def problem(self) -> str | None:
        """Why the stacks are missing, or those of a rank."""
        if not self.processes:
            return "no Python process of the job runs on this machine"
        return next((process.problem for process in self.processes if process.role == "rank" and process.problem), None)

    @property
    def summary(self) -> str:
        """As in "rank 1 is in wait_for_lock (train.py:18); ranks 0 and 2–7 wait for it in all_reduce (train.py:31)"."""
        groups = [group for group in self.groups if group.ranks]
        clauses = [self._clause(group) for group in groups[:_GROUPS_IN_A_SENTENCE]]
        if rest := sum(len(group.ranks) for group in groups[_GROUPS_IN_A_SENTENCE:]):
            clauses.append(f"{rest:,} more elsewhere")
        return "; ".join(clauses)

    def _clause(self, group: StackGroup) -> str:
        is_one = len(group.ranks) == 1
        is_alone = is_one and group.ranks == [0] and len(self._ranks) == 1
        who = "the job" if is_alone else group.who
        own = own_frame(group.first.frames)
        if own and self._suspects and group.waiting and group not in self._suspects:
            operation = collective_of(group.first.frames) or _outermost_call(group.first.frames)
            whom = "it" if len(self.suspects) == 1 else "them"
            return f"{who} {'waits' if is_one else 'wait'} for {whom} in {operation} ({own.file}:{own.line})"
        return f"{who} {'is' if is_one else 'are'} {'at work ' * group.is_moving}in {group.place}"


def _outermost_call(frames: Stack) -> str:
    """The library's function that the user's code has called."""
    first_own = next((place for place, frame in enumerate(frames) if frame.is_own), 1)
    return frames[max(0, first_own - 1)].name


def _grouped(processes: Iterable[ProcessStack]) -> list[StackGroup]:
    alike: dict[Stack, list[ProcessStack]] = defaultdict(list)
    for process in processes:
        if process.frames:
            alike[process.frames].append(process)
    return [StackGroup(tuple(members)) for members in alike.values()]
