"""Whose turn it is: when the folders are searched again, and which jobs are read and judged."""

import math
import time
from collections import deque
from typing import TYPE_CHECKING

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.watch.open_sources import OpenSources

if TYPE_CHECKING:
    from trainwatch_core.watch.job_reader import JobReader
    from trainwatch_core.watch.watched_run import WatchedRun

_SEARCH_SECONDS, _LONGEST_SEARCH_SECONDS = 1.0, 15.0  # between two searches
_SEARCH_SHARE = 0.01  # of the time; a slow file system is asked less often
_READ_SECONDS = 0.1  # then what has been read is shown
_SHORTEST_PAUSE_SECONDS, _PAUSE_FOR_A_JOB_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 0.002, 1.0
_FEW_JOBS = 8  # among more, those that have been quiet for a while are looked after less often
_QUIET_SECONDS, _QUIET_POLL_SECONDS = 30, 2


class Schedule:
    """Jobs are read in rounds, one piece each. A long round is spread over several calls to `read`."""

    def __init__(self, sources: OpenSources, following: bool) -> None:
        self._sources = sources
        self._following = following
        self._round: deque[JobReader] = deque()  # those that have yet to be read in this round
        self._search_at = 0.0

    def search_soon(self) -> None:
        """Before the next round, however lately the folders were searched."""
        self._search_at = 0

    def start_over(self) -> None:
        self._round.clear()
        self.search_soon()

    def read(self, now: float) -> bool:
        """For a moment. Returns whether anything was found, or may yet be in this round."""
        was_in_a_round = bool(self._round)  # its earlier part may have left something
        if not was_in_a_round:
            self._search_if_due(now)
            self._round = deque(self._jobs_due(now))
        is_busy, deadline = was_in_a_round, time.monotonic() + _READ_SECONDS
        while self._round and time.monotonic() < deadline:
            job = self._round.popleft()
            is_busy |= job.read(now)
            if job.failure and not job.is_expected and len(self._sources.jobs) > 1:
                job.set_failures_aside()  # a file that nobody named must not cost the other runs their verdicts
            if job.failure and not self._following:
                raise TrainwatchError(job.failure)
        return is_busy or bool(self._round)

    @property
    def is_behind(self) -> bool:
        return bool(self._round) or any(job.is_behind or not job.is_settled for job in self._sources.jobs)

    @property
    def pause_seconds(self) -> float:
        """Between rounds that found nothing. One over many files costs more, but a writer must not wait for us."""
        for_files = 0 if self._sources.streams else _PAUSE_FOR_A_JOB_SECONDS * len(self._sources.jobs)
        return min(max(_SHORTEST_PAUSE_SECONDS, for_files), _LONGEST_PAUSE_SECONDS)

    @property
    def has_many_jobs(self) -> bool:
        return len(self._sources.jobs) > _FEW_JOBS

    def _search_if_due(self, now: float) -> None:
        if now < self._search_at:
            return
        started = time.monotonic()
        self._sources.on_disk.look()
        pause = min(max(_SEARCH_SECONDS, (time.monotonic() - started) / _SEARCH_SHARE), _LONGEST_SEARCH_SECONDS)
        self._search_at = now + pause if self._following else math.inf

    def _jobs_due(self, now: float) -> list["JobReader"]:
        streams, on_disk = self._sources.streams.values(), self._sources.on_disk.newest_first
        if not self._following:
            return [*streams, *(job for job in on_disk if not job.is_settled)]
        has_many = self.has_many_jobs
        return [job for job in (*streams, *on_disk) if not (has_many and _reading_can_wait(job, now))]


def _reading_can_wait(job: "JobReader", now: float) -> bool:
    is_quiet = job.is_settled and now - job.active_at > _QUIET_SECONDS
    return is_quiet and now - job.polled_at < _QUIET_POLL_SECONDS


def judging_can_wait(watched: "WatchedRun", now: float) -> bool:
    """Among many jobs."""
    return not (watched.has_news or watched.view.loading) and now - watched.judged_at < _QUIET_POLL_SECONDS
