"""A run at one moment. The screen, the printed report and the JSON all show these."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Literal

from trainwatch_core.charts.ruler import is_rising
from trainwatch_core.formats.transcript import Transcript
from trainwatch_core.inspection.checkpoints.finding import Checkpoint
from trainwatch_core.names import FAMILIES, Roles, find
from trainwatch_core.names.listing import is_routine
from trainwatch_core.runs.keys import LINES_A_CONSOLE
from trainwatch_core.runs.rank_map import RankGrid, RankView
from trainwatch_core.runs.series import SeriesView
from trainwatch_core.samples.library import SampleLibrary
from trainwatch_core.stability.alerts import RANK_OF, Alert, Health, worst
from trainwatch_core.stability.findings.behind_baseline import BaselineGap
from trainwatch_core.stability.fixed import Stability
from trainwatch_core.stability.verdict.basis import Basis
from trainwatch_core.stability.verdict.incidents import Incident, headline, incidents_of
from trainwatch_core.watch.resume import ResumePoint

State = Literal["live", "stalled", "finished", "stopped", "crashed", "unknown"]


@dataclass(frozen=True)
class ConsoleView:
    name: str
    transcript: Transcript
    number: int = 0  # an alert's line is counted on from this times LINES_A_CONSOLE


@dataclass(frozen=True, eq=False)
class RunView:
    name: str
    source: str
    format: str
    state: State = "unknown"
    stop_reason: str = ""
    exit_status: int | None = None  # where `run` has stored it
    step: int | None = None
    total_steps: int | None = None
    rate: float | None = None  # steps a second
    arrival_rate: float | None = None  # the same, as they reach us
    last_write: float | None = None
    skipped_lines: int = 0
    roles: Roles = field(default_factory=Roles)
    metrics: Mapping[str, SeriesView] = field(default_factory=dict)
    bands: Mapping[str, tuple[SeriesView, SeriesView]] = field(default_factory=dict)  # lowest and highest rank
    ranks: tuple[RankView, ...] = ()
    rank_grid: RankGrid | None = None
    clock: SeriesView | None = None
    alerts: tuple[Alert, ...] = ()
    stability: Stability = field(default_factory=Stability)
    basis: Basis = field(default_factory=Basis)  # what the verdict rests on
    checkpoints: tuple[Checkpoint, ...] = ()
    resume_points: Mapping[int, ResumePoint] = field(default_factory=dict)  # by incident
    has_grown: bool = False  # while we watched
    grace: float = 0.0  # the seconds within which its next row is due
    loading: bool = False  # its history is still being read
    has_folder: bool = False  # in which to look for checkpoints
    config: Mapping[str, object] = field(default_factory=dict)  # flat and masked
    settings_notes: tuple[str, ...] = ()  # on the files that could not be read
    inputs: tuple[str, ...] = ()  # all that it was read from
    files: frozenset[str] = frozenset()  # the real paths of those
    doubts: tuple[str, ...] = ()  # what was guessed or left unread
    families: Mapping[str, Mapping[str, SeriesView]] = field(default_factory=dict)  # by family, then by layer
    consoles: tuple[ConsoleView, ...] = ()  # oldest first
    baseline: "RunView | None" = None
    baseline_gap: BaselineGap | None = None  # against the baseline
    x_key: str | None = None
    samples: SampleLibrary = field(default_factory=SampleLibrary)  # read on demand, and never part of the JSON
    has_samples: bool = False

    def shows_the_same_as(self, other: "RunView") -> bool:
        """Series count as the same only if they are the same objects."""
        names = [each.name for each in fields(self)]
        return [getattr(self, name) for name in names] == [getattr(other, name) for name in names]

    @property
    def layers(self) -> Mapping[str, SeriesView]:
        """The gradient norm of each."""
        return self.families.get("grad_norm", {})

    @property
    def layer_series(self) -> dict[str, SeriesView]:
        """Those of every family, under the names that they are logged with."""
        return {
            FAMILIES[family] + layer: own for family, layers in self.families.items() for layer, own in layers.items()
        }

    @property
    def transcript(self) -> Transcript | None:
        return self.consoles[-1].transcript if self.consoles else None

    @property
    def has_pending_alert(self) -> bool:
        return any(alert.is_pending for alert in self.alerts)

    @property
    def checkpoint_notes(self) -> dict[int, str]:
        return {incident: point.note for incident, point in self.resume_points.items()}

    @cached_property
    def all_doubts(self) -> list[str]:
        """As sentences. Settings that could not be read are not among them, as no rule needs those."""
        return [doubt if doubt.endswith(".") else f"{doubt[0].upper()}{doubt[1:]}." for doubt in self.doubts]

    @property
    def run_kind(self) -> str:
        return self.roles.kind

    def console_line(self, alert: Alert) -> tuple[ConsoleView, int] | None:
        """The console that tells of an alert, and the number of the line in it."""
        if alert.line is None:
            return None
        number, line = divmod(alert.line, LINES_A_CONSOLE)
        return next(((console, line) for console in self.consoles if console.number == number), None)

    @property
    def health(self) -> Health:
        return worst(alert for alert in self.alerts if alert.is_open)

    @property
    def verdict(self) -> Health:
        return worst(self.alerts)

    @property
    def banner_alert(self) -> Alert | None:
        """The open alert that the banner speaks of."""
        present = [alert for alert in self.alerts if alert.is_open and alert.severity != "info"]
        return headline(present) if present else None

    @cached_property
    def incidents(self) -> list[Incident]:
        return incidents_of(self.alerts)

    def present(self, *names: str | None) -> list[str]:
        return [name for name in names if name and name in self.metrics]

    @cached_property
    def leading_metrics(self) -> list[str]:
        roles = self.roles
        of_rl = (roles.reward, roles.kl, roles.entropy) if roles.kind == "rl" else ()
        return self.present(*of_rl, roles.loss, roles.val_loss, roles.grad_norm, roles.lr)

    @cached_property
    def metric_names(self) -> list[str]:
        """Those with a role first, then the scores, and times and counters last."""
        scores = self.present(*self.roles.scores)
        return [*dict.fromkeys([*self.leading_metrics, *scores, *sorted(self.metrics, key=is_routine)])]

    @property
    def loss(self) -> SeriesView | None:
        return self.metrics.get(self.roles.loss or "")

    @property
    def missing_roles(self) -> list[str]:
        """A validation loss may come late, but a run without its named loss or norm is not being judged."""
        x_key = self.x_key and (find(self.x_key, self.metrics) or self.x_key)
        named = (self.roles.loss, self.roles.grad_norm, x_key)
        has = ", ".join(list(self.metrics)[:12])
        if x_key in self.metrics and len(axis := self.metrics[x_key or ""]) > 1 and not is_rising(axis):
            return [f"{self.source}: {x_key} does not keep rising, so it cannot be the x-axis"]
        return [
            f"{self.source}: no metric {name}; it has {has}"
            for name in named
            if name and has and name not in self.metrics
        ]

    @property
    def has_ended(self) -> bool:
        return self.state in ("finished", "stopped", "crashed")

    @property
    def seconds_left(self) -> float | None:
        if self.state != "live" or not self.rate or not self.total_steps or self.step is None:
            return None
        return max(0, self.total_steps - self.step) / self.rate

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "format": self.format,
            "skipped_lines": self.skipped_lines,
            "step": self.step,
            "total_steps": self.total_steps,
            "state": self.state,
            **({} if self.exit_status is None else {"exit_status": self.exit_status}),
            "run_kind": self.run_kind,
            "inputs": list(self.inputs),
            "config": dict(self.config),
            "doubts": [*self.all_doubts, *self.settings_notes],
            "health": self.health,
            "judged": list(self.basis.judged),
            "roles": {role: getattr(self.roles, role) for role in ("loss", "val_loss", "grad_norm", "lr")},
            "metrics": {name: _summary(series) for name, series in self.metrics.items()},
            "layers": {name: _summary(series) for name, series in self.layer_series.items()},
            "ranks": [asdict(rank) for rank in self.ranks],
            "stability": asdict(self.stability),
            "alerts": [alert.to_json() for alert in self.alerts],
        }


def _summary(series: SeriesView) -> dict[str, object]:
    return {
        "count": len(series),
        "first": float(series.values[0]),
        "last": series.last,
        "last_step": series.last_step,
        "min": series.low,
        "max": series.high,
        "nonfinite": series.nonfinite,
    }


@dataclass(frozen=True, eq=False)
class Snapshot:
    runs: tuple[RunView, ...] = ()
    notices: tuple[str, ...] = ()  # about the sources: one is missing, unreadable or has no metrics
    loaded: float | None = None  # the share of the history that has been read, until all of it has
    files: tuple[Path, ...] = ()  # every log that was found, whether or not it gave the curves

    @property
    def problems(self) -> list[str]:
        """What makes a one-off reading wrong: a source gave nothing, or a metric that was named is not there."""
        return [*self.notices, *(problem for run in self.runs for problem in run.missing_roles)]

    def was_read_from(self, path: Path) -> bool:
        return path.exists() and any(log.exists() and path.samefile(log) for log in self.files)

    @property
    def verdict(self) -> Health:
        return max((run.verdict for run in self.runs), key=RANK_OF.__getitem__, default="ok")

    def to_json(self) -> dict[str, object]:
        return {"schema": 1, "verdict": self.verdict, "runs": [run.to_json() for run in self.runs]}
