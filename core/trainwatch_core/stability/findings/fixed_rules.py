"""The classic validator's findings about a run."""

import numpy as np

from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import SeriesView
from trainwatch_core.stability import fixed
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.finding import Effect, Finding
from trainwatch_core.stability.fixed import Stability
from trainwatch_core.stability.settings import FixedThresholds


class FixedRules:
    def __init__(self, run: Run, limits: FixedThresholds) -> None:
        self._run = run
        self._limits = limits
        self._onsets: dict[tuple[str, str], int] = {}

    def judge(self) -> tuple[Stability, list[Finding]]:
        roles = self._run.roles
        loss, norm = self._view(roles.loss), self._view(roles.grad_norm)
        stability, problems = fixed.judge(
            loss.values[-self._limits.window :].tolist() if loss else [],
            norm.last if norm else None,
            loss.nonfinite if loss else 0,
            norm.nonfinite if norm else 0,
            self._limits,
        )
        findings, onsets = [], {}
        for kind, role, words in problems:
            if kind and (view := loss if role == "loss" else norm):
                if (key := self._onsets.get((kind, role))) is None:
                    key = int(view.keys[np.argmin(np.isfinite(view.values)) if kind == "nonfinite" else -1])
                onsets[kind, role] = key
                effect: Effect = "real" if kind == "stagnation" else "fatal"
                findings.append(Finding(kind, getattr(roles, role), Span(key, key), words, effect))
        self._onsets = onsets
        return stability, findings

    def _view(self, name: str | None) -> SeriesView | None:
        series = self._run.series.get(name or "")
        return series.view() if series else None
