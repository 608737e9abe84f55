"""Puts what is known of a run into one immutable view."""

from collections.abc import Mapping
from dataclasses import dataclass

from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.findings.behind_baseline import BaselineGap
from trainwatch_core.stability.findings.stall import Liveness
from trainwatch_core.stability.judge import Judgement
from trainwatch_core.watch.context import SessionContext
from trainwatch_core.watch.job_info import JobInfo
from trainwatch_core.watch.measurements import Measurements
from trainwatch_core.watch.resume import ResumePoints
from trainwatch_core.watch.views import RunView, State


@dataclass(frozen=True)
class RunStatus:
    """What may change without a new row."""

    name: str
    state: State
    stop_reason: str
    exit_status: int | None
    step: int | None
    total_steps: int | None
    loading: bool
    config: Mapping[str, object]
    doubts: tuple[str, ...]  # about how it ended


class ViewBuilder:
    def __init__(self, info: JobInfo, liveness: Liveness, resume_points: ResumePoints, context: SessionContext) -> None:
        self._info = info
        self._liveness = liveness
        self._resume_points = resume_points
        self._context = context

    def build(
        self,
        status: RunStatus,
        measured: Measurements,
        judgement: Judgement,
        alerts: tuple[Alert, ...],
        baseline_gap: BaselineGap | None,
    ) -> RunView:
        """`alerts` are the judgement's, each with its age and its checkpoint."""
        info, liveness = self._info, self._liveness
        return RunView(
            name=status.name,
            state=status.state,
            stop_reason=status.stop_reason,
            exit_status=status.exit_status,
            step=status.step,
            total_steps=status.total_steps,
            loading=status.loading,
            roles=measured.roles,
            metrics=measured.metrics,
            families=measured.families,
            bands=measured.bands,
            ranks=measured.ranks,
            rank_grid=measured.rank_grid,
            clock=measured.clock,
            rate=measured.rate,
            arrival_rate=liveness.arrival_rate() if status.state == "live" else None,
            last_write=liveness.last_write,
            grace=liveness.grace,
            has_grown=liveness.has_grown,
            source=info.readers[0].input.name,
            format=info.readers[0].reading.format,
            inputs=tuple(path for reader in (*info.readers, *info.second_logs) for path in reader.names),
            files=frozenset(path for reader in info.readers for path in reader.paths),
            consoles=info.consoles,
            skipped_lines=info.skipped_lines,
            config=status.config,
            settings_notes=tuple(info.settings_notes),
            has_folder=bool(info.checkpoint_folders),
            checkpoints=self._resume_points.checkpoints,
            resume_points=self._resume_points.by_incident,
            alerts=alerts,
            stability=judgement.stability,
            basis=judgement.basis,
            doubts=(*status.doubts, *info.doubts(measured.points), *judgement.doubts),
            baseline=self._context.baseline,
            baseline_gap=baseline_gap,
            samples=info.samples.library,
            has_samples=info.has_samples,
            x_key=self._context.config.x_key,
        )
