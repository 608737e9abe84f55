"""What runs are ranked by, and how well each did."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.checkpoints.finding import Checkpoint
from trainwatch_core.names.listing import is_routine
from trainwatch_core.names.spelling import essence
from trainwatch_core.runs.keys import step_of
from trainwatch_core.runs.series import SeriesView
from trainwatch_core.runs.surviving import surviving
from trainwatch_core.watch.views import RunView

_WINDOWS = 20
_MOST_READ_WHOLE = 100_000
_SMALLEST_WINDOW = 5
_FEWEST_TO_SMOOTH = 10
_ROLES = ("val_loss", "loss", "reward")
_MOST_NAMES_LISTED = 12


class Score(NamedTuple):
    value: float
    step: int
    smoothed: bool
    checkpoint: Checkpoint | None  # the best on disk


@dataclass(frozen=True)
class Objective:
    metric: str
    highest_wins: bool
    role: str | None = None  # lets one run's val_loss stand beside another's eval/loss

    @property
    def identity(self) -> Hashable:
        """The same for two spellings of one metric."""
        return self.role or essence(self.metric), self.highest_wins

    def turned(self) -> "Objective":
        return replace(self, highest_wins=not self.highest_wins)

    def metric_in(self, run: RunView) -> str | None:
        if self.metric in run.metrics:
            return self.metric
        by_role = run.present(getattr(run.roles, self.role)) if self.role else []
        return by_role[0] if by_role else names.find(self.metric, run.metrics)

    def series_in(self, run: RunView) -> SeriesView | None:
        return run.metrics.get(self.metric_in(run) or "")

    def best_first(self, value: float | None) -> tuple[bool, float]:
        """A sort key, by which no value comes last."""
        if value is None:
            return True, 0
        return False, -value if self.highest_wins else value


def default_objective(run: RunView) -> Objective | None:
    """The user's own score, the reward in RL, or else the validation loss, the loss or a score.

    The losses of a policy or a GAN say nothing of which run is better.
    """
    roles = run.roles
    losses = (roles.val_loss, roles.loss) if roles.kind in ("supervised", "preference") else ()
    reward = roles.reward if roles.kind == "rl" else None
    own = roles.score and roles.score.removeprefix("-")
    return next((_objective(metric, run) for metric in run.present(own, reward, *losses, *roles.scores)), None)


def _objective(metric: str, run: RunView) -> Objective:
    role = next((role for role in _ROLES if getattr(run.roles, role) == metric), None)
    return Objective(metric, run.roles.higher_is_better(metric), role)


def objective_named(wanted: str, runs: Sequence[RunView]) -> Objective:
    known = metrics_of(runs)
    metric = names.find(wanted, known)
    if metric is None:
        listed = ", ".join(known[:_MOST_NAMES_LISTED]) or "no metrics"
        raise TrainwatchError(f"no run has the metric {wanted}; they have {listed}")
    return _objective(metric, next(run for run in runs if metric in run.metrics))


def metrics_of(runs: Sequence[RunView]) -> list[str]:
    """Every metric of any run: those of validation first, and bookkeeping last."""
    known = dict.fromkeys(name for run in runs for name in run.metric_names)
    return sorted(known, key=lambda name: (is_routine(name), not names.is_validation(name)))


_scores: WeakKeyDictionary[RunView, dict[tuple[str | None, bool], Score | None]] = WeakKeyDictionary()


def score_of(run: RunView, objective: Objective) -> Score | None:
    """Remembered for as long as the view lives, since most runs of a sweep have not changed."""
    known = _scores.setdefault(run, {})
    question = objective.metric_in(run), objective.highest_wins
    if question not in known:
        known[question] = _score(run, objective)
    return known[question]


@np.errstate(all="ignore")
def _score(run: RunView, objective: Objective) -> Score | None:
    metric = objective.metric_in(run)
    if metric is None:
        return None
    steps, values, smoothed = _course(run, metric)
    if not len(values):
        return None
    costs = -values if objective.highest_wins else values
    best = int(costs.argmin())
    return Score(float(values[best]), int(steps[best]), smoothed, _best_checkpoint(run, steps, costs))


def _course(run: RunView, metric: str) -> tuple[Ints, Floats, bool]:
    """The steps and values that count, and whether they were smoothed."""
    series = run.metrics[metric]
    # A loss of zero from masked labels or hidden NaN would otherwise win the sweep.
    collapses = [a for a in run.alerts if (a.kind, a.metric) == ("loss_collapse", metric) and a.severity != "info"]
    is_long = len(series) > _MOST_READ_WHOLE and series.nonfinite < _MOST_READ_WHOLE // _WINDOWS
    if is_long and not collapses and len(series.stretches) == 1 and _is_of_single_batches(run, metric):
        # From the series' own summaries, so that a live update costs no more in a long run than in a short one.
        edges = np.linspace(0, len(series), _WINDOWS + 1).astype(np.int64)
        _, blocks = series.buckets(edges)
        return step_of(series.keys[edges[1:] - 1]), blocks.total / blocks.finite, True
    keys, values = surviving(series)
    counted = np.isfinite(values)
    for alert in collapses:
        counted &= (keys < alert.began) | (keys >= (alert.ended or keys[-1] + 1))
    if not counted.all():
        keys, values = keys[counted], values[counted]
    smoothed = len(values) >= _FEWEST_TO_SMOOTH and _is_of_single_batches(run, metric)
    if smoothed:
        size = max(_SMALLEST_WINDOW, len(values) // _WINDOWS)
        spare = len(values) % size
        windows = values[spare:].reshape(-1, size)
        # Without its highest and lowest value, so that no single batch decides.
        keys, values = keys[spare + size - 1 :: size], np.partition(windows, (0, size - 1))[:, 1:-1].mean(axis=1)
    return step_of(keys), values, smoothed


def _best_checkpoint(run: RunView, steps: Ints, costs: Floats) -> Checkpoint | None:
    """Of those on disk, as the best step's own may never have been saved, or have been rotated away."""
    harm = [alert.step for alert in run.alerts if alert.is_open and alert.severity == "critical" and alert.metric]
    candidates = [checkpoint for checkpoint in run.checkpoints if checkpoint.step < min(harm, default=np.inf)]
    best_step = int(steps[costs.argmin()])

    def merit(checkpoint: Checkpoint) -> tuple[float, int]:
        return float(np.interp(checkpoint.step, steps, costs, left=np.inf)), abs(checkpoint.step - best_step)

    return min(candidates, key=merit, default=None)


def _is_of_single_batches(run: RunView, metric: str) -> bool:
    """A metric that is logged far less often than the training loss is taken for an evaluation."""
    if names.is_validation(metric) or metric == run.roles.val_loss:
        return False
    return run.loss is None or 2 * len(run.metrics[metric]) >= len(run.loss)
