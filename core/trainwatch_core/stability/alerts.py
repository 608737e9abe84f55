"""What the rules say about a run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from trainwatch_core.processes.stacks import JobStacks
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.evidence import Evidence, Figure, at_step
from trainwatch_core.stability.kinds import KINDS

Severity = Literal["info", "warning", "critical"]
Health = Literal["ok", "warning", "critical"]
Identity = tuple[str, str | None, int, int]
RANK_OF = {"ok": 0, "info": 0, "warning": 1, "critical": 2}
_RESUME = "Fix the cause, then resume from the last clean checkpoint."


@dataclass(frozen=True)
class Alert:
    """Places are keys (see runs.keys), so that alerts from before and after a restart keep their order."""

    kind: str
    severity: Severity
    metric: str | None
    began: int
    raised: int
    evidence: Evidence | str  # figures, or a finished sentence
    ended: int | None = None
    incident: int = 0
    layer: str | None = None
    rank: int | None = None
    checkpoint: str | None = None
    line: int | None = None  # in the console
    number: int = 0  # tells apart alerts of one kind, metric and step
    is_old: bool = False  # all its evidence was written before the watching began
    is_pending: bool = False  # the next lines, or their absence, will settle it
    error: str = ""  # of a crash, as the job printed it
    causes: tuple[Evidence, ...] = ()  # what moved first, the most telling first
    stacks: JobStacks | None = field(default=None, hash=False)  # of a stall or a hang
    batch: tuple[object, ...] | None = field(default=None, hash=False)  # what the Recorder was told of its first step

    @property
    def step(self) -> int:
        return step_of(self.began)

    @property
    def ended_step(self) -> int | None:
        """A restart may take the steps back to before it began, but it did not end before that."""
        return None if self.ended is None else max(self.step, step_of(self.ended))

    @property
    def is_open(self) -> bool:
        return self.ended is None

    @property
    def identity(self) -> Identity:
        return self.kind, self.metric, self.began, self.number

    @property
    def summary(self) -> str:
        """What the rule saw, without the causes."""
        return self.evidence if isinstance(self.evidence, str) else self.say(self.evidence)

    @property
    def message(self) -> str:
        return self.message_with(self.causes)

    def message_with(self, causes: Iterable[Evidence]) -> str:
        told = " ".join(map(self.say, causes))
        if not told:
            return self.summary
        return f"{self.summary.removesuffix('.')}. {told}"  # a job's own error may lack its full stop

    def say(self, evidence: Evidence) -> str:
        return evidence.fill(evidence.wording.sentence, self._figures)

    @property
    def advice(self) -> str:
        """From the most exact evidence that has any: a cause, then what the rule saw, then the kind."""
        for evidence in (*self.causes, self.evidence):
            if isinstance(evidence, Evidence) and evidence.wording.advice:
                return evidence.fill(evidence.wording.advice, self._figures)
        return _RESUME if self.kind == "crash" and self.checkpoint else KINDS[self.kind].advice

    @property
    def _figures(self) -> dict[str, Figure]:
        return {"metric": self.metric or "", "began": at_step(self.began), "rank": str(self.rank)}

    def to_json(self) -> dict[str, object]:
        batch = None if self.batch is None else list(self.batch)
        known = {"layer": self.layer, "rank": self.rank, "checkpoint": self.checkpoint, "batch": batch}
        return {
            "kind": self.kind,
            "severity": self.severity,
            "metric": self.metric,
            "step": self.step,
            "raised_at": step_of(self.raised),
            "ended_at": self.ended_step,
            "incident": self.incident,
            "message": self.message,
            "advice": self.advice,
        } | {key: value for key, value in known.items() if value is not None}


def worst(alerts: Iterable[Alert]) -> Health:
    levels: tuple[Health, ...] = ("ok", "warning", "critical")
    return levels[max((RANK_OF[alert.severity] for alert in alerts), default=0)]
