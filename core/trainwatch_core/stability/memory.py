"""Memory that climbs at a steady pace, as opposed to caches that fill and then hold."""

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.baseline import Finite
from trainwatch_core.stability.detector import Detector
from trainwatch_core.stability.evidence import Evidence, Finding
from trainwatch_core.stability.reviews import at_reviews

_FEWEST_SAMPLES, _FEWEST_STEPS = 24, 100
_STRETCHES = (0.8, 0.3)  # the latest shares of the run that are looked at
_PARTS, _SAMPLES_IN_A_PART = 8, 256
_SAMPLES_FOR_NOISE = 4096
_LEAST_GROWTH = 0.05
_STEADY_SHARE = 0.75  # of the pace of the first half, which the second must keep; a high-water mark keeps under half
_NOISE_SIGMAS = 3
_SETTLED_SHARE = 0.2  # of the pace that raised the alert

_GROWS = "{metric} has climbed steadily from {before} to {now} since {began}"
_GROWING = Finding(f"{_GROWS}, by {{pace:rough}} every 1,000 steps.")
_RUNS_OUT = Finding(f"{_GROWS}. At this pace it reaches {{capacity}} near step {{full:count}}.")
_SETTLED = Finding("{metric} climbed from {began}, and had settled by {key:step}.")


def _is_steady_climb(values: Floats) -> bool:
    parts = values[len(values) % _PARTS :].reshape(_PARTS, -1)
    parts = np.sort(parts[:, :: 1 + parts.shape[1] // _SAMPLES_IN_A_PART])
    levels = parts[:, parts.shape[1] // 2]
    growth = levels[-1] - levels[0]
    if not growth > _LEAST_GROWTH * levels[0]:
        return False
    gains = np.diff(levels)
    is_large = growth > _NOISE_SIGMAS * np.median(np.abs(np.diff(values[-_SAMPLES_FOR_NOISE:], 2)))
    earlier, later = gains[: len(gains) // 2].sum(), gains[-(len(gains) // 2) :].sum()
    keeps_rising = (gains > 0).sum() >= len(gains) - 1
    return bool(levels[0] > 0 and is_large and keeps_rising and later >= _STEADY_SHARE * earlier > 0)


class MemoryGrowth(Detector):
    kind = "memory_growth"
    calm_samples = 1
    reads = Finite

    def suspects(self, start: int, stop: int) -> Mask:
        return at_reviews(start, stop)

    def confirm(self, sample: int) -> Alert | None:
        for share in _STRETCHES:
            onset = int(sample * (1 - share))
            is_long = self.history.counts_epochs or self.steps_between(onset, sample) >= _FEWEST_STEPS
            if (
                is_long
                and sample - onset >= _FEWEST_SAMPLES
                and _is_steady_climb(self.trace.values[onset : sample + 1])
            ):
                self._first_pace = self._pace(onset, sample)
                return self.begin(onset, sample, self._evidence(onset, sample))
        return None

    def _pace(self, first: int, last: int) -> float:
        """The growth in a step."""
        middle = (first + last) // 2
        early, late = np.median(self.trace.values[first:middle]), np.median(self.trace.values[middle : last + 1])
        return 2 * float(late - early) / max(1, self.steps_between(first, last))

    def _evidence(self, onset: int, sample: int) -> Evidence:
        before, now = float(self.trace.values[onset]), float(self.trace.values[sample])
        pace, capacity = self._pace(onset, sample), self.history.memory_capacity
        if capacity is None or pace <= 0 or now > capacity:
            return _GROWING.of(before=before, now=now, pace=1000 * pace)
        full = step_of(self.key(sample)) + (capacity - now) / pace
        return _RUNS_OUT.of(before=before, now=now, capacity=capacity, full=full)

    def follow(self, start: int, stop: int) -> None:
        assert self.onset is not None
        if len(reviews := np.flatnonzero(at_reviews(start, stop))):
            self.revise(evidence=self._evidence(self.onset, start + int(reviews[-1])))

    def end(self, sample: int) -> None:
        super().end(sample)
        self.revise(severity="info", evidence=_SETTLED.of(key=self.key(sample)))

    def is_calm(self, samples: Ints) -> Mask:
        calm = at_reviews(int(samples[0]), int(samples[-1]) + 1)
        for place in np.flatnonzero(calm).tolist():
            sample = int(samples[place])
            calm[place] = self._pace(sample * 3 // 4, sample) < _SETTLED_SHARE * self._first_pace
        return calm
