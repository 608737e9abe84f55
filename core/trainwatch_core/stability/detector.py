"""The base of the adaptive detectors: one alert for each episode in a series."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.alerts import Alert, Severity
from trainwatch_core.stability.baseline import Baseline, Trace, block_of
from trainwatch_core.stability.evidence import Evidence
from trainwatch_core.stability.history import History

_SHORTEST_SLICE, _LONGEST_SLICE = 1 << 10, 1 << 14
_LONGEST_CLIMB = 4096
_EXCUSE_LASTS = 64  # a 64th of the samples so far
MOST_ALERTS = 500  # from one detector in one attempt; past it, each new one displaces an old one


def held(condition: Callable[[Ints], Mask], start: int, stop: int, times: int, within: int = 0) -> Mask:
    """For each sample from `start` to `stop`: whether the condition holds, as it has `times` in the last `within`.

    By default that is `times` in a row.
    """
    within = max(times, within)
    first = max(0, start - within + 1)
    now = condition(np.arange(first, stop))
    if times == 1 or not now.any():
        return now[start - first :]
    totals: Ints = np.concatenate((np.zeros(within, np.int64), np.cumsum(now)))
    lasted: Mask = now & (totals[within:] - totals[:-within] >= times)
    return lasted[start - first :]


class Detector(ABC):
    """Looks at each sample once, and only at what came before it.

    NumPy finds the suspects of a whole batch. Only those reach `confirm`, which may take its time.
    Each exception to a rule is a method named `excused_as_...`, with its reason, and a case in tests/rules.
    """

    kind: str
    calm_samples = 5
    reads: type[Trace] | None = Baseline  # what its metric is fed through; None for the values as logged

    def __init__(self, history: History, trace: Trace, metric: str | None) -> None:
        self.history = history
        self.thresholds = history.thresholds
        self.trace = trace
        self.metric = metric
        self.alerts: list[Alert] = []
        self.onset: int | None = None  # the first sample of the open episode
        self._cursor = self._asleep_until = 0

    @abstractmethod
    def suspects(self, start: int, stop: int) -> Mask: ...

    @abstractmethod
    def confirm(self, sample: int) -> Alert | None:
        """Call `begin` if an episode starts here."""

    @abstractmethod
    def is_calm(self, samples: Ints) -> Mask: ...

    def follow(self, start: int, stop: int) -> None:  # noqa: B027 - most episodes never change
        """See more samples of the open episode, and `revise` its alert."""

    def advance(self) -> None:
        length = _LONGEST_SLICE
        while self._cursor < len(self.trace):
            start, stop = self._cursor, min(len(self.trace), self._cursor + length)
            self._cursor = self._seek(start, stop) if self.onset is None else self._await_calm(start, stop)
            # The rest of a slice is wasted when an episode begins or ends in it, and one is often followed by more.
            length = min(2 * length, _LONGEST_SLICE) if self._cursor == stop else _SHORTEST_SLICE

    def _seek(self, start: int, stop: int) -> int:
        for sample in (start + np.flatnonzero(self.suspects(start, stop))).tolist():
            if sample >= self._asleep_until and (alert := self.confirm(sample)):
                self.alerts.append(alert)
                if len(self.alerts) > MOST_ALERTS:
                    del self.alerts[MOST_ALERTS // 2]
                self._raised = sample
                self.follow(sample, sample + 1)
                return sample + 1
        return stop

    def _await_calm(self, start: int, stop: int) -> int:
        calm = start + np.flatnonzero(held(self.is_calm, start, stop, self.calm_samples))
        calm = calm[calm >= self._raised + self.calm_samples]
        if not len(calm):
            self.follow(start, stop)
            return stop
        end = int(calm[0])
        self.follow(start, end + 1)
        self.end(end - self.calm_samples + 1)
        return end + 1

    def end(self, sample: int) -> None:
        self.revise(ended=self.key(sample))
        self.onset = None

    def excuse(self, sample: int) -> None:
        """Pass over the next few suspects too, as the same excuse would hold for them."""
        self._asleep_until = sample + 1 + sample // _EXCUSE_LASTS

    def key(self, sample: int) -> int:
        return int(self.trace.keys[sample])

    def block(self, sample: int) -> Ints:
        """The baseline's refresh at this sample, as an array of one."""
        return block_of(np.array([sample]))

    def steps_between(self, first: int, last: int) -> int:
        return step_of(self.key(last)) - step_of(self.key(first))

    def begin(self, onset: int, sample: int, evidence: Evidence, severity: Severity = "warning") -> Alert:
        self.onset = onset
        return Alert(self.kind, severity, self.metric, self.key(onset), self.key(sample), evidence)

    def revise(self, **changes: object) -> None:
        self.alerts[-1] = replace(self.alerts[-1], **changes)  # type: ignore[arg-type]

    def rose_at(self, sample: int, line: float, earliest: int) -> int:
        """Where the climb that reached `sample` began: the start of the stretch that is mostly above `line`."""
        first = max(earliest, sample - _LONGEST_CLIMB)
        backwards = np.where(self.trace.values[first : sample + 1] > line, 1, -1)[::-1]
        return sample - int(np.argmax(np.cumsum(backwards)))
