"""What the rules say about a run."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from trainwatch_core.runs.keys import step_of

Severity = Literal["info", "warning", "critical"]
Health = Literal["ok", "warning", "critical"]
RANK_OF = {"ok": 0, "info": 0, "warning": 1, "critical": 2}

ADVICE = {
    "nonfinite": "Resume from before it with a lower learning rate or bf16, and look at the batches of that step.",
    "loss_spike": "Look at the batches of that step. If spikes recur, lower the learning rate or clip gradients.",
    "divergence": "Resume from before it with a lower learning rate, a longer warm-up or tighter clipping.",
    "exploding_gradients": "Clip gradients or lower the learning rate, and see which layer grew first.",
    "vanishing_gradients": "Look for dead units, frozen or detached layers, and fp16 underflow.",
    "stagnation": "Check that the optimizer steps and holds the right parameters, and try to overfit one batch.",
    "loss_collapse": "Check for fully masked labels. Under Hugging Face, set logging_nan_inf_filter=False to see NaN.",
    "overfitting": "Keep the checkpoint with the best validation loss; stop early, or add data or regularisation.",
    "stall": "See whether the job is alive; py-spy dump shows where it waits.",
    "crash": "Fix the cause, then resume from the last clean checkpoint.",
    "slowdown": "Check the data loader, GPU throttling, and other jobs on this machine or its file system.",
    "straggler": "Check that rank's GPU, its CPU share and its data shard.",
    "overflow_skip": "Nothing, unless it becomes frequent: loss scaling skips such steps.",
    "plateau": "Lower the learning rate, or stop if the loss is good enough.",
    "restart": "Nothing to do.",
}


@dataclass(frozen=True)
class Alert:
    """Places are keys (see runs.keys), so that alerts from before and after a restart keep their order."""

    kind: str
    severity: Severity
    metric: str | None
    began: int
    raised: int
    message: str
    ended: int | None = None
    incident: int = 0
    layer: str | None = None
    rank: int | None = None
    checkpoint: str | None = None
    line: int | None = None  # in the console
    certain: bool = True

    @property
    def step(self) -> int:
        return step_of(self.began)

    @property
    def is_open(self) -> bool:
        return self.ended is None

    @property
    def advice(self) -> str:
        return ADVICE[self.kind]

    @property
    def identity(self) -> tuple[str, str | None, int]:
        return self.kind, self.metric, self.began

    def to_json(self) -> dict[str, object]:
        known = {"layer": self.layer, "rank": self.rank, "checkpoint": self.checkpoint}
        return {
            "kind": self.kind,
            "severity": self.severity,
            "metric": self.metric,
            "step": self.step,
            "raised_at": step_of(self.raised),
            "ended_at": None if self.ended is None else step_of(self.ended),
            "incident": self.incident,
            "message": self.message,
            "advice": self.advice,
        } | {key: value for key, value in known.items() if value is not None}


@dataclass(frozen=True)
class Stability:
    is_stable: bool = True
    has_nan_inf: bool = False
    gradient_health: Literal["healthy", "exploding", "vanishing"] = "healthy"
    loss_trend: Literal["converging", "diverging", "stagnant"] = "converging"
    warnings: tuple[str, ...] = ()


def worst(alerts: Iterable[Alert]) -> Health:
    levels: tuple[Health, ...] = ("ok", "warning", "critical")
    return levels[max((RANK_OF[alert.severity] for alert in alerts), default=0)]


def at_step(key: int) -> str:
    return f"step {step_of(key):,}"
