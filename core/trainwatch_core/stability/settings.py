"""What users may tune. docs/alerts.md explains each threshold."""

import math
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Thresholds:
    spike_sigmas: float = 6.0
    spike_share: float = 0.4
    divergence_share: float = 0.3
    critical_steps: int = 200
    gradient_growth: float = 10.0
    gradient_decay: float = 1e-4
    overflow_streak: int = 5
    stagnation_steps: int = 500
    overfit_rise: float = 0.1
    slowdown_factor: float = 2.0
    straggler_factor: float = 1.5
    stall_seconds: float = 60.0
    hang_seconds: float = 600.0
    memory_capacity: float = math.inf  # in the unit of the memory metric


@dataclass(frozen=True)
class FixedThresholds:
    window: int = 5
    exploding: float = 10.0
    vanishing: float = 1e-6
    stagnation: float = 0.001
    trend: float = 0.001


@dataclass(frozen=True)
class OwnRule:
    metric: str
    above: float = math.inf
    below: float = -math.inf
    samples: int = 1
    severity: Literal["info", "warning", "critical"] = "warning"


@dataclass(frozen=True)
class Settings:
    rules: Literal["adaptive", "fixed"] = "adaptive"
    thresholds: Thresholds = field(default_factory=Thresholds)
    fixed: FixedThresholds = field(default_factory=FixedThresholds)
    muted: frozenset[str] = frozenset()
    own_rules: tuple[OwnRule, ...] = ()
