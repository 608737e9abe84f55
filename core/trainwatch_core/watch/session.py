"""Everything that is being watched. One thread calls `advance`; what `view` returns may go anywhere."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.watch.ages import SteadyClock
from trainwatch_core.watch.config import Config
from trainwatch_core.watch.context import SessionContext
from trainwatch_core.watch.open_sources import OpenSources
from trainwatch_core.watch.pacing import Pacer
from trainwatch_core.watch.process import JobProcess
from trainwatch_core.watch.resume import CheckpointChecker
from trainwatch_core.watch.run_names import RunNames
from trainwatch_core.watch.schedule import Schedule, judging_can_wait
from trainwatch_core.watch.stall_watch import StallWatch
from trainwatch_core.watch.views import RunView, Snapshot

_WRITER_PAUSE_SECONDS = 0.002


class Session:
    def __init__(
        self,
        config: Config,
        following: bool,
        clock: Callable[[], float] | None = None,
        pid: int | None = None,
        baseline: RunView | None = None,
    ) -> None:
        self.clock = clock or SteadyClock()
        self.config = config
        self.following = following
        self.process = None if pid is None else JobProcess(pid, self.clock())
        self.checker = CheckpointChecker(waits=not following)
        self.sources = OpenSources(
            SessionContext(config, following, self.clock(), self.checker, self.process, baseline)
        )
        self.schedule = Schedule(self.sources, following)
        self._stalls = self.process and StallWatch(self.process, config.settings.thresholds, self.clock())
        self._baseline = baseline
        self._pacer = Pacer()
        self._snapshot = Snapshot(loaded=0)

    def open(
        self, sources: Sequence[str], listen: Sequence[str] = (), record: Path | None = None, stdin: int = 0
    ) -> None:
        try:
            self.sources.open(sources, listen, record, stdin)
        except TrainwatchError:
            self.close()
            raise

    def add_path(self, path: Path) -> None:
        """One more file or folder, while the others are being followed."""
        self.sources.add_path(path)
        self.schedule.search_soon()

    def advance(self) -> bool:
        """Read for a moment, and judge if that is due. Returns whether more is waiting already."""
        is_busy = self._read()
        if self.sources.on_disk.has_new_steps_in_a_console:  # or one incident could be judged as that of two runs
            self.schedule.start_over()
            return True
        has_just_loaded = self._snapshot.loaded is not None and self.sources.is_settled
        if has_just_loaded or self._pacer.is_due(has_whole_run=any(job.is_settled for job in self.sources.jobs)):
            self._judge(may_skip_quiet_runs=self.schedule.has_many_jobs)
        return is_busy and self.schedule.is_behind

    def view(self) -> Snapshot:
        """As of the last judgement. It is the same object until something changes."""
        return self._snapshot

    def read_to_end(self) -> Snapshot:
        """All that the files hold now. Unless following, also all that the pipes and connections will bring."""
        while (is_busy := self._read()) or (not self.following and self.sources.awaits_a_writer):
            time.sleep(0 if is_busy else _WRITER_PAUSE_SECONDS)
        return self.judge_now()

    def judge_now(self) -> Snapshot:
        self._judge(may_skip_quiet_runs=False)
        return self._snapshot

    def _read(self) -> bool:
        now = self.clock()
        if self.process:
            self.process.look(now)
        if self.sources.record:
            self.sources.record.flush()
        return self.schedule.read(now)

    def _judge(self, may_skip_quiet_runs: bool) -> None:
        started, before, sources = time.monotonic(), self._snapshot, self.sources
        if self._stalls and sources.is_settled:
            self._stalls.look(sources.jobs, self.clock())
        runs, notices = self._judged_runs(may_skip_quiet_runs), tuple(sources.notices())
        snapshot = Snapshot(runs, notices, sources.share_loaded, sources.on_disk.files)
        if (snapshot.runs, snapshot.notices, snapshot.loaded) != (before.runs, before.notices, before.loaded):
            self._snapshot = snapshot
        # Among many runs, even finding that nothing has changed is worth a frame's pause.
        is_frame = self._snapshot is not before or may_skip_quiet_runs
        self._pacer.judged(time.monotonic() - started, snapshot if is_frame else None)

    def _judged_runs(self, may_skip_quiet_runs: bool) -> tuple[RunView, ...]:
        now, names, views = self.clock(), RunNames(), []
        for job in self.sources.jobs:
            is_awaited = self.following and not job.failure
            for label, watched in job.runs.items():
                name = names.claim(label or job.info.title, job.info.checkpoint_folders)
                if not (may_skip_quiet_runs and judging_can_wait(watched, now)):
                    watched.judge(name, now, job.is_settled)
                if (watched.has_results or is_awaited) and not self._is_baseline(watched.view):
                    views.append(watched.view)
        return tuple(views)

    def _is_baseline(self, run: RunView) -> bool:
        has_its_files = self._baseline is not None and bool(run.files) and run.files == self._baseline.files
        return has_its_files and len(self.sources.jobs) > 1

    @property
    def has_ended(self) -> bool:
        """Whether nothing more can ever arrive."""
        return not self.sources.paths and all(job.has_ended for job in self.sources.jobs)

    @property
    def failure(self) -> str | None:
        return next(filter(None, (job.failure for job in self.sources.jobs)), None)

    def close(self) -> None:
        if self.process:
            self.process.close()
        self.checker.close()
        self.sources.close()
