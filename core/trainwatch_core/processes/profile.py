"""Where each process of a job is now and, if it was sampled for a while, where its time goes."""

import math
from collections import Counter
from dataclasses import dataclass, field

import psutil

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import ranks_named
from trainwatch_core.processes.frames import ACTIVITIES, Activity, Frame, activity_of, own_frame
from trainwatch_core.processes.py_spy import Samples
from trainwatch_core.processes.sampling import sample_job
from trainwatch_core.processes.stacks import JobStacks, ProcessStack

_NOTABLE_SHARE = 0.3
_WHAT_IT_DOES: dict[Activity, str] = {"data": "loading data", "checkpoint": "saving"}


@dataclass(frozen=True)
class TimeSpent:
    """By the main thread of one process."""

    shares: dict[Activity, float]
    hottest: Frame | None  # the line of the user's code that takes the most time, with all that it calls
    hottest_share: float

    @classmethod
    def of(cls, samples: Samples) -> "TimeSpent":
        activities: Counter[Activity] = Counter()
        lines: Counter[Frame | None] = Counter()
        for stack, count in samples.items():
            activities[activity_of(stack)] += count
            lines[own_frame(stack)] += count
        ((hottest, count),), total = lines.most_common(1), samples.total()
        return cls({activity: activities[activity] / total for activity in ACTIVITIES}, hottest, count / total)


@dataclass(frozen=True)
class Profile:
    stacks: JobStacks
    spent: dict[int, TimeSpent] = field(default_factory=dict)  # by process id; empty after a single look

    @property
    def ranks(self) -> list[tuple[int, TimeSpent]]:
        timed = (process for process in self.stacks.processes if process.pid in self.spent)
        found = [(process.rank, self.spent[process.pid]) for process in timed if process.rank is not None]
        return sorted(found, key=lambda pair: pair[0])

    def _held_up_by(self, activity: Activity) -> list[tuple[int, TimeSpent]]:
        return [(rank, spent) for rank, spent in self.ranks if spent.shares[activity] >= _NOTABLE_SHARE]

    @property
    def suspects(self) -> list[int]:
        """The ranks that the others wait for: in a slow job, those that alone spend long loading or saving."""
        for activity in _WHAT_IT_DOES:
            if 0 < len(slow := self._held_up_by(activity)) < len(self.ranks):
                return [rank for rank, _ in slow]
        return self._awaited or self.stacks.suspects

    @property
    def _awaited(self) -> list[int]:
        """Those that work on, while the others spend long in collectives."""
        waiting = {rank for rank, _ in self._held_up_by("communication")}
        return [rank for rank, _ in self.ranks if waiting and rank not in waiting]

    @property
    def summary(self) -> str:
        for activity, doing in _WHAT_IT_DOES.items():
            if slow := self._held_up_by(activity):
                share = sum(spent.shares[activity] for _, spent in slow) / len(slow)
                who = ranks_named(rank for rank, _ in slow) if len(self.ranks) > 1 else "the job"
                spends = f"spends {share:.0%} of its" if len(slow) == 1 else f"spend {share:.0%} of their"
                return f"{who} {spends} time {doing}; the hottest line is in {slow[0][1].hottest}"
        if self._awaited:
            share = max(spent.shares["communication"] for _, spent in self.ranks)
            hottest = dict(self.ranks)[self._awaited[0]].hottest
            awaited = ranks_named(self._awaited)
            return f"the others wait for {awaited} up to {share:.0%} of the time; its hottest line is in {hottest}"
        return self.stacks.summary

    def to_json(self) -> dict[str, object]:
        processes = [self._process_json(process) for process in self.stacks.processes]
        return {"schema": 1, "summary": self.summary, "suspects": self.suspects, "processes": processes}

    def _process_json(self, process: ProcessStack) -> dict[str, object]:
        fields: dict[str, object] = {"pid": process.pid, "rank": process.rank, "role": process.role}
        fields["frames"] = [_frame_json(frame) for frame in process.frames]
        if spent := self.spent.get(process.pid):
            fields["shares"] = {activity: round(share, 3) for activity, share in spent.shares.items()}
            fields["hottest"] = spent.hottest and _frame_json(spent.hottest)
        return fields | ({"problem": process.problem} if process.problem else {})


def _frame_json(frame: Frame) -> dict[str, object]:
    return {"function": frame.name, "file": frame.file, "line": frame.line}


def take_profile(pid: int, seconds: float | None = None) -> Profile:
    """Without `seconds` it takes one, which is enough to tell a process that waits from one that works."""
    try:
        root = psutil.Process(pid)
    except psutil.NoSuchProcess:
        raise TrainwatchError(f"there is no process {pid}") from None
    look = sample_job(root, math.ceil(seconds or 1))
    stacks = JobStacks(tuple(each.stack for each in look if each.stack))
    if not any(process.frames for process in stacks.processes):
        raise TrainwatchError(f"process {pid}: {stacks.problem}")
    if seconds is None:
        return Profile(stacks)
    return Profile(stacks, {each.member.pid: TimeSpent.of(each.main) for each in look if each.main})
