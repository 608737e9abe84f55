"""The classic validator, with fixed thresholds. It suits one value an epoch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from trainwatch_core.common.text import number
from trainwatch_core.stability.settings import FixedThresholds

_DEFAULTS = FixedThresholds()


@dataclass(frozen=True)
class Stability:
    is_stable: bool = True
    has_nan_inf: bool = False
    gradient_health: Literal["healthy", "exploding", "vanishing"] = "healthy"
    loss_trend: Literal["converging", "diverging", "stagnant"] = "converging"
    warnings: tuple[str, ...] = ()


class StabilityValidator:
    """Records losses and gradient norms, and says whether training is stable now."""

    def __init__(
        self,
        *,
        window: int = _DEFAULTS.window,
        exploding: float = _DEFAULTS.exploding,
        vanishing: float = _DEFAULTS.vanishing,
        stagnation: float = _DEFAULTS.stagnation,
        trend: float = _DEFAULTS.trend,
    ) -> None:
        if window < 2:
            raise ValueError(f"window must be at least 2, not {window}")
        self._thresholds = FixedThresholds(window, exploding, vanishing, stagnation, trend)
        self.clear()

    def clear(self) -> None:
        self._losses: list[float] = []
        self._norms: list[float] = []
        self._nonfinite_losses = self._nonfinite_norms = 0

    def record_loss(self, loss: SupportsFloat) -> None:
        self._losses.append(float(loss))
        self._nonfinite_losses += not math.isfinite(self._losses[-1])

    def record_gradient_norm(self, norm: SupportsFloat) -> None:
        self._norms.append(float(norm))
        self._nonfinite_norms += not math.isfinite(self._norms[-1])

    @property
    def loss_history(self) -> list[float]:
        return list(self._losses)

    @property
    def gradient_history(self) -> list[float]:
        return list(self._norms)

    @property
    def loss_count(self) -> int:
        return len(self._losses)

    @staticmethod
    def l2_norm(values: ArrayLike) -> float:
        """Accumulated in float64, so half-precision gradients do not overflow."""
        return float(np.linalg.norm(np.asarray(values, np.float64).ravel()))

    def validate(self) -> Stability:
        losses = self._losses[-self._thresholds.window :]
        norm = self._norms[-1] if self._norms else None
        return judge(losses, norm, self._nonfinite_losses, self._nonfinite_norms, self._thresholds)[0]


def judge(
    losses: Sequence[float], norm: float | None, nonfinite_losses: int, nonfinite_norms: int, limits: FixedThresholds
) -> tuple[Stability, list[tuple[str | None, str, str]]]:
    """From the last window of losses and the latest norm. Also each warning's alert kind, role and words."""
    findings: list[tuple[str | None, str, str]] = []
    report = Stability(has_nan_inf=bool(nonfinite_losses or nonfinite_norms))
    if nonfinite_losses:
        findings.append(("nonfinite", "loss", f"NaN or Inf in {nonfinite_losses:,} of the losses."))
    if nonfinite_norms:
        findings.append(("nonfinite", "grad_norm", f"NaN or Inf in {nonfinite_norms:,} of the gradient norms."))

    if norm is None:
        findings.append((None, "grad_norm", "No gradient norms were recorded."))
    elif not math.isfinite(norm) or norm >= limits.exploding:
        report = replace(report, gradient_health="exploding")
        why = f"Exploding gradients: norm {number(norm)} ≥ {limits.exploding:g}."
        why = why if math.isfinite(norm) else f"Invalid gradient norm: {number(norm)}."
        findings.append(("exploding_gradients", "grad_norm", why))
    elif norm <= limits.vanishing:
        report = replace(report, gradient_health="vanishing")
        why = f"Vanishing gradients: norm {number(norm)} ≤ {limits.vanishing:g}."
        findings.append(("vanishing_gradients", "grad_norm", why))

    if len(losses) >= 2:
        newest = len(losses) // 2
        with np.errstate(all="ignore"):
            mean, spread = abs(float(np.mean(losses))), float(np.std(losses))
            new, old = float(np.mean(losses[-newest:])), float(np.mean(losses[:-newest]))
        variation = spread / mean if mean > 1e-10 else spread
        if len(losses) >= limits.window and variation < limits.stagnation:
            report = replace(report, loss_trend="stagnant")
            why = (
                f"Loss is stagnant: it varies by {number(variation)} < {limits.stagnation:g} over {len(losses)} values."
            )
            findings.append(("stagnation", "loss", why))
        elif not new < (1 - limits.trend) * old and new > (1 + limits.trend) * old:
            report = replace(report, loss_trend="diverging")
            findings.append(("divergence", "loss", f"Loss is diverging: {number(old, 5)} → {number(new, 5)}."))

    stable = not report.has_nan_inf and report.gradient_health == "healthy" and report.loss_trend != "diverging"
    return replace(report, is_stable=stable, warnings=tuple(words for _, _, words in findings)), findings
