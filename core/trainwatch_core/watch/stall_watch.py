"""Takes a job's stacks again and again while it makes no progress, and decides whether it hangs."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import psutil

from trainwatch_core.processes.record import Stall
from trainwatch_core.processes.sampling import Sampled, sample_job
from trainwatch_core.processes.stacks import JobStacks
from trainwatch_core.processes.standstill import moved, works_elsewhere
from trainwatch_core.stability.settings import Thresholds
from trainwatch_core.watch.process import JobProcess
from trainwatch_core.watch.progress_signs import ProgressSigns

if TYPE_CHECKING:
    from trainwatch_core.watch.job_reader import JobReader

_TIMES_THE_NORMAL_GAP = 5
_LOOK_SECONDS = 1
_LOOKS_IN_A_HANG, _LONGEST_PAUSE_SECONDS = 20, 15
_FEWEST_STILL_LOOKS = 2
_SUSPENDED_SECONDS = 120  # between two looks: we were suspended, and so presumably was the job


class StallWatch:
    def __init__(self, process: JobProcess, thresholds: Thresholds, now: float) -> None:
        self._process = process
        self._hang_seconds = thresholds.hang_seconds
        self._first_look_seconds = min(thresholds.stall_seconds, thresholds.hang_seconds) / 2
        self._signs = ProgressSigns(now)
        self._since = now
        self._thread: threading.Thread | None = None
        self._taken: tuple[float, list[Sampled]] | None = None  # by the thread: for which stall, and what
        self._start_afresh(now)

    def _start_afresh(self, now: float) -> None:
        self._last: list[Sampled] | None = None
        self._last_at = self._still_since = now
        self._still_looks = 0
        self._look_at = now + self._first_look_seconds

    def look(self, jobs: Sequence["JobReader"], now: float) -> None:
        """It never waits."""
        process = self._process
        if process.root is None or process.ended is not None or process.is_being_cancelled:
            return
        jobs = [job for job in jobs if process.writes_one_of(job.info.files)]
        process.latest_files = max(jobs, key=_last_write).info.files if jobs else frozenset()
        self._signs.look(jobs, now)
        # A hung job that is being ended prints again, so only a step shows that it has come back.
        progress_at = self._signs.stepped_at if self._is_hung else self._signs.last_at
        if progress_at > self._since or process.is_output_lost or any(job.is_behind for job in jobs):
            self._since = self._signs.last_at
            self._start_afresh(now)
            process.note_stall(None)
        if self._thread and self._thread.is_alive():
            return
        taken, self._taken = self._taken, None
        if taken and taken[0] == self._since and not process.is_output_lost:
            self._judge(taken[1], jobs, now)
        if now >= self._look_at:
            self._look_at = now + min(self._hang_seconds / _LOOKS_IN_A_HANG, _LONGEST_PAUSE_SECONDS)
            self._thread = threading.Thread(target=self._take, args=(process.root,), name="stacks", daemon=True)
            self._thread.start()

    @property
    def _is_hung(self) -> bool:
        stall = self._process.record.stall
        return stall is not None and stall.is_hang

    def _take(self, root: psutil.Process) -> None:
        self._taken = self._since, sample_job(root, _LOOK_SECONDS, self._process.not_of_the_job)

    def _judge(self, look: list[Sampled], jobs: Sequence["JobReader"], now: float) -> None:
        before, seconds = self._last, now - self._last_at
        self._last, self._last_at = look, now
        ranks = sum(each.stack is not None and each.stack.role == "rank" for each in look)
        if self._is_hung and ranks < max(1, len(self._process.record.ranks)):
            return  # it is being ended, and what is left of it says less
        moving = moved(before, look, seconds, self._signs.is_retrying) if before else None
        stacks = JobStacks(
            tuple(
                each.stack if moving is None else replace(each.stack, is_moving=each.stack.pid in moving)
                for each in look
                if each.stack
            )
        )
        if moving is None or moving or stacks.problem or works_elsewhere(look) or seconds > _SUSPENDED_SECONDS:
            self._still_since, self._still_looks = now, 0
        else:
            self._still_looks += 1
        limit = max(self._hang_seconds, _TIMES_THE_NORMAL_GAP * self._signs.longest_normal_gap(jobs))
        is_overdue = now - self._still_since >= limit and self._still_looks >= _FEWEST_STILL_LOOKS
        stall = Stall(self._since, stacks, now - self._still_since, is_overdue)
        if moving is None and not stacks.problem:
            return  # one look cannot tell whether it moves
        self._process.note_stall(self._as_a_hang(stall) if is_overdue and self._do_the_others_agree() else stall)

    def _do_the_others_agree(self) -> bool:
        """A node that prints nothing cannot tell by itself: it needs the word of all the others."""
        process, peers = self._process, self._process.peers.read()
        if any(peer.exit is None and not (peer.stall and peer.stall.is_overdue) for peer in peers):
            return False
        known = {*process.record.ranks, *(rank for peer in peers for rank in peer.ranks)}
        return self._signs.has_seen_steps or len(known) >= process.world_size

    def _as_a_hang(self, stall: Stall) -> Stall:
        if not self._is_hung:
            peers = self._process.peers.records
            self._process.found_the_hang = not any(peer.stall and peer.stall.is_hang for peer in peers)
        theirs = [
            process
            for peer in self._process.peers.records
            for process in (peer.stall.stacks.processes if peer.stall else ())
            if process.rank in peer.ranks
        ]
        return replace(stall, stacks=JobStacks((*stall.stacks.processes, *theirs)), is_hang=True)


def _last_write(job: "JobReader") -> float:
    return max((reader.last_write or 0 for reader in job.readers), default=0)
