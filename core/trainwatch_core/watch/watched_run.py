"""One run while it is being read: it is judged again whenever its rows or its circumstances change."""

import math
from dataclasses import replace

from trainwatch_core.runs.borrowing import Borrower
from trainwatch_core.runs.keys import step_of
from trainwatch_core.runs.rank_map import RankMap
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.findings.behind_baseline import BaselineGap, gap_to_baseline
from trainwatch_core.stability.findings.stall import Liveness
from trainwatch_core.stability.judge import JobFacts, Judge, Judgement
from trainwatch_core.watch.ages import AgeTracker
from trainwatch_core.watch.collective_search import CollectiveSearch
from trainwatch_core.watch.context import SessionContext
from trainwatch_core.watch.end_state import EndStateReader
from trainwatch_core.watch.job_info import JobInfo, MergedSettings
from trainwatch_core.watch.measurements import Measurements, measure
from trainwatch_core.watch.process_findings import ProcessFindings
from trainwatch_core.watch.rank_lags import RankLags
from trainwatch_core.watch.resume import ResumePoints
from trainwatch_core.watch.sample_findings import SampleFindings
from trainwatch_core.watch.view_builder import RunStatus, ViewBuilder
from trainwatch_core.watch.views import RunView, State

_RANK_PATIENCE_SECONDS = 2  # merging waits for a rank that lags, but not for long: it may be dead


class WatchedRun:
    def __init__(self, info: JobInfo, context: SessionContext) -> None:
        self.run = Run(context.config.roles)
        self.liveness = Liveness(context.config.settings.thresholds.stall_seconds)
        self.ages = AgeTracker(self.run, context.began)
        self.has_news = True
        self.was_cut_short = False  # its log was past a limit, perhaps before the first step
        self.is_catching_up = True  # a pipe may bring a history too
        self.judged_at = -math.inf
        self.view = RunView(info.name, "", "")  # the same object until something changes
        self._info = info
        self._context = context
        self._judge = Judge(self.run, context.config.settings)
        self._end_states = EndStateReader(
            self.run, info.readers, self.liveness, self.ages, context.process, context.following
        )
        self._of_processes = ProcessFindings(self.run, info, self.liveness, context)
        self._collectives = CollectiveSearch(info)
        self._of_samples = SampleFindings(self.run, info, context.config.settings)
        self._lags = RankLags(self.run, context.following)
        self._borrower = Borrower(self.run, context.following)
        self._rank_map = RankMap(self.run)
        self._resume_points = ResumePoints(self.run, context.checker)
        self._views = ViewBuilder(info, self.liveness, self._resume_points, context)
        self._settings = MergedSettings(info)
        self._awaited_ranks: set[int] = set()
        self._measured = Measurements()
        self._baseline_gap: BaselineGap | None = None
        self._judgement = Judgement()
        self._judged_under: tuple[JobFacts, bool] | None = None

    @property
    def has_results(self) -> bool:
        has_a_step = self.run.last_key is not None or self.view.step is not None
        return has_a_step or self.view.has_ended or self.was_cut_short

    def judge(self, name: str, now: float, settled: bool) -> None:
        """Brings `view` up to date. `settled` says that the job's inputs have been read to their end."""
        self.judged_at = now
        lags = self._lags.seconds(now, settled)
        has_grown = self._merge({rank for rank, lag in lags.items() if lag < _RANK_PATIENCE_SECONDS})
        step, total = self._progress()
        end = self._end_states.read(now, step, total)
        if self._context.following:
            self.liveness.check(self.run, now, end.state is not None or self._of_processes.watches(end))
        of_processes = self._of_processes.findings(end, now)

        quiet_ranks = {rank for rank, lag in lags.items() if lag > self.liveness.patience}
        behind = self._baseline_gap.findings if self._baseline_gap else ()
        state = end.state or self._running_state(now)
        config = self._settings.including(self.run.settings)
        has_stopped_short = settled and state not in ("live", "finished")
        mismatch = self._collectives.find(end.crashes.latest, now) if has_stopped_short else None
        may_wait = self._context.checker.waits
        if settled and (may_wait or (self.view.step is not None and not self.view.loading)):  # the charts come first
            self._of_samples.look(now, state == "live", may_wait)
        findings = (*self._of_samples.findings, *self.liveness.findings, *of_processes, *end.findings, *behind)
        job = JobFacts(state != "live", config, end.crashes, quiet_ranks, findings, mismatch)
        has_changed = has_grown or (job, settled) != self._judged_under
        if has_changed:
            self._judged_under = job, settled
            self._judgement = self._judge.judge(job, settled)
        if settled:
            self._resume_points.look(self._info.checkpoint_folders, self._judgement, step, now)

        loading = not settled or (self.is_catching_up and self._context.following)
        status = RunStatus(name, state, end.stop_reason, end.exit_status, step, total, loading, config, end.doubts)
        self._show(status, has_changed)

    def _merge(self, awaited_ranks: set[int]) -> bool:
        """Takes in the new rows. Returns whether there may be any."""
        if not self.has_news and awaited_ranks == self._awaited_ranks:
            return False
        self.has_news, self._awaited_ranks = False, awaited_ranks
        self.run.merge(awaited_ranks)
        for reader in (*self._info.second_logs, *self._info.readers):
            if reader.own_run and self._borrower.borrow_from(reader.own_run, is_console=reader in self._info.readers):
                self.run.merge(awaited_ranks)
        self._measured = measure(self.run, self._rank_map, self.liveness.arrival_rate())
        if baseline := self._context.baseline:
            self._baseline_gap = gap_to_baseline(self._measured, baseline, self._context.config.x_key)
        return True

    def _progress(self) -> tuple[int | None, int | None]:
        """The step and the total. A console's count is taken only if it fits the metrics' own."""
        run, loss = self.run, self.run.series.get(self.run.roles.loss or "")
        step = None if run.last_key is None else step_of(max(run.last_key, loss.last_key) if loss else run.last_key)
        shown = self._info.progress
        if shown is None or (run.total_steps and shown.total != run.total_steps) or run.counts_epochs:
            return step, run.total_steps
        if step is not None and shown.total and step > shown.total:
            return step, run.total_steps
        return max(step or 0, shown.step), shown.total

    def _running_state(self, now: float) -> State:
        if self.liveness.is_stalled or self._of_processes.is_stalled:
            return "stalled"
        written = self.liveness.last_write
        return "live" if self._context.following and written and now - written <= self.liveness.patience else "unknown"

    def _show(self, status: RunStatus, has_changed: bool) -> None:
        alerts = self.view.alerts
        if has_changed or self._resume_points.by_incident != self.view.resume_points:
            with_examples = map(self._of_samples.with_example, self._judgement.alerts)
            alerts = tuple(self.ages.marked(self._with_checkpoint(alert)) for alert in with_examples)
        view = self._views.build(status, self._measured, self._judgement, alerts, self._baseline_gap)
        if has_changed or not view.shows_the_same_as(self.view):
            self.view = view

    def _with_checkpoint(self, alert: Alert) -> Alert:
        point = self._resume_points.by_incident.get(alert.incident)
        return replace(alert, checkpoint=str(point.checkpoint.path)) if point and point.checkpoint else alert
