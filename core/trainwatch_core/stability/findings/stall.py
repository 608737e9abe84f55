"""Whether a run that is being followed still writes. The only rule that uses the wall clock."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trainwatch_core.common.text import duration
from trainwatch_core.runs.keys import attempt_of, step_of
from trainwatch_core.runs.run import Run
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Wording
from trainwatch_core.stability.finding import Finding

_PATIENCE = 5  # times the longest normal gap
_LONGEST_LONE_GAP = 600
_RATE_SECONDS = 30

_SILENT = Wording("Nothing written for over {silence}, since {began}.")
_STOPPED_FIRST = Wording(
    "Rank {rank} stopped first.", "Look at rank {rank}: `trainwatch-tui stacks PID` shows where it waits."
)


class Liveness:
    def __init__(self, floor_seconds: float) -> None:
        self._floor = floor_seconds
        self.last_write: float | None = None
        self.has_grown = False
        self.findings: list[Finding] = []
        self._gaps = [0.0, 0.0]  # the two longest
        self._clock_seen = 0
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=4096)

    @property
    def _longest_gap(self) -> float:
        """One long wait, as for a requeued job, does not make long waits normal."""
        return max(self._gaps[0], min(self._gaps[1], _LONGEST_LONE_GAP))

    def _note_gaps(self, gaps: list[float]) -> None:
        self._gaps = sorted([*self._gaps, *gaps])[-2:]

    @property
    def patience(self) -> float:
        return max(self._floor, _PATIENCE * self._longest_gap)

    @property
    def grace(self) -> float:
        """How long to wait for the next row before taking a traceback for the end."""
        return min(5 + 2 * self._longest_gap, _LONGEST_LONE_GAP)

    @property
    def is_stalled(self) -> bool:
        return bool(self.findings) and self.findings[-1].span.ended is None

    def saw_history(self, modified: float | None) -> None:
        self.last_write = max(filter(None, (self.last_write, modified)), default=None)

    def saw_growth(self, now: float, key: int | None) -> None:
        if self.is_stalled:
            self._end_stall(key or 0)
        elif self.has_grown and self.last_write is not None:
            self._note_gaps([min(now - self.last_write, self.patience)])
        self.last_write, self.has_grown = now, True
        if key is not None and (not self._arrivals or key != self._arrivals[-1][1]):
            if self._arrivals and attempt_of(key) != attempt_of(self._arrivals[-1][1]):
                self._arrivals.clear()
            self._arrivals.append((now, key))
            while len(self._arrivals) > 2 and now - self._arrivals[1][0] > _RATE_SECONDS:
                self._arrivals.popleft()

    def _end_stall(self, key: int) -> None:
        span = self.findings[-1].span
        self.findings[-1] = replace(self.findings[-1], span=span._replace(ended=max(key, span.began)))

    def arrival_rate(self) -> float | None:
        """Steps a second, for a log that has no times of its own."""
        if len(self._arrivals) < 2 or self._arrivals[-1][0] - self._arrivals[0][0] < 0.5:
            return None
        (then, first), (now, last) = self._arrivals[0], self._arrivals[-1]
        return (step_of(last) - step_of(first)) / (now - then)

    def check(self, run: Run, now: float, ended: bool) -> bool:
        """Whether a stall has begun or been explained."""
        self._learn_gaps(run)
        if self.is_stalled and ended:
            self._end_stall(0)
            return True
        if ended or not self.has_grown or self.is_stalled or now - (self.last_write or now) <= self.patience:
            return False
        key, rank = run.last_key or 0, run.lone_laggard
        evidence = _SILENT.of(silence=duration(self.patience))
        causes = () if rank is None else (_STOPPED_FIRST.of(),)
        number = sum(finding.span.began == key for finding in self.findings)
        self.findings.append(Finding("stall", None, Span(key, key), evidence, rank=rank, number=number, causes=causes))
        return True

    def _learn_gaps(self, run: Run) -> None:
        """Pauses that the log has had before, for evaluation or saving, are normal."""
        clock = run.clock
        if len(clock) <= self._clock_seen + 1:
            return
        keys, times = clock.keys.items[self._clock_seen :], clock.values.items[self._clock_seen :]
        gaps = np.diff(times)[np.diff(attempt_of(keys)) == 0]
        self._note_gaps(np.sort(gaps)[-2:].tolist())
        self._clock_seen = len(clock) - 1


def open_until_death(findings: Sequence[Finding], last_key: int) -> list[Finding]:
    """For a job that has crashed. Its last words were no recovery, unless a step came with them."""
    return [
        replace(finding, span=finding.span._replace(ended=None))
        if finding.kind in ("stall", "hang") and finding.span.began == last_key
        else finding
        for finding in findings
    ]
