"""Ranks that hold the others up."""

from dataclasses import replace

import numpy as np

from trainwatch_core.runs.rank_map import medians_by_slot, work_metric
from trainwatch_core.runs.rank_values import RankValues
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.series import Series
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_WINDOW = 16
_WINDOWS_IN_HISTORY = 256  # a long history is sampled, to stay quick

_SLOW = Wording(
    "Rank {rank} works {ratio:rough}× as long as the others since {began} ({own} s against {usual} s a step),"
    " so they wait for it."
)


class Stragglers:
    """Compares each rank with the median of the others, over windows of steps that all of them have logged."""

    def __init__(self, factor: float) -> None:
        self._factor = factor
        self._basis: Series | None = None

    def find(self, run: Run) -> list[Finding]:
        times = run.metrics.by_rank.get(work_metric(run) or "")
        if times is None:
            return []
        if times.mean is not self._basis:  # a rank came late
            self._basis, self._judged = times.mean, 0
            self._findings: list[Finding] = []
            self._open: dict[int, int] = {}
            self._suspects: dict[int, int] = {}
        while self._judged + _WINDOW <= len(times.mean):
            keys = times.mean.keys.items[self._judged : self._judged + _WINDOW]
            self._judge(times, list(run.ranks), int(keys[0]), int(keys[-1]))
            self._judged += max(_WINDOW, self._judged // _WINDOWS_IN_HISTORY)
        return list(self._findings)

    def _judge(self, times: RankValues, ranks: list[int], first: int, last: int) -> None:
        medians = medians_by_slot(times, first, last)
        ordered = np.sort(medians[~np.isnan(medians)])
        usual = float(ordered[(len(ordered) - 1) // 2]) if len(ordered) else 0.0
        slow = np.flatnonzero(medians > self._factor * usual).tolist() if usual > 0 else []
        self._suspects = {slot: self._suspects.get(slot, first) for slot in slow}
        for slot in self._open.keys() - self._suspects.keys():
            place = self._open.pop(slot)
            self._findings[place] = replace(
                self._findings[place], span=self._findings[place].span._replace(ended=first)
            )
        for slot, since in self._suspects.items():
            if since != first and slot not in self._open:
                own, rank = float(medians[slot]), ranks[slot]
                evidence = _SLOW.of(ratio=own / usual, own=own, usual=usual)
                self._open[slot] = len(self._findings)
                self._findings.append(Finding("straggler", None, Span(since, last), evidence, rank=rank, number=rank))
