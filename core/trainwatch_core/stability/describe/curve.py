"""One description of any metric with a known direction, be it a loss, a score or a norm.

The description is brought up to date at *readings*, which fall on fixed sample counts and see only the samples so far.
So it is causal, and the same however the samples were batched.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trainwatch_core.common.arrays import Floats, Growing, Ints, Mask
from trainwatch_core.stability.describe.samples import Samples
from trainwatch_core.stability.describe.windows import centre, centres, growths, jitters, windows_before

FEWEST_SAMPLES, WIDEST_WINDOW = 3, 64  # that make a level
OPENING = 32  # samples; with fewer, an average cannot be told from single batches
# From so many samples on, there is a reading after each so many.
_STRIDES = ((0, 1), (256, 16), (1 << 14, 64), (1 << 18, 512))
_WINDOW_SHARE = 8  # a level covers an eighth of the samples so far
_EARLY_SHARE = 16  # gain is counted from this far into the run, so that a huge first loss does not set the scale
_NOISE_WINDOW = 128
_NO_MEMORY_GROWTH = 1.2
_NO_JITTER = 0.001  # of the level
_DOUBTFUL_SAMPLES = 12
# Over this lag independent samples differ as neighbours do, and an average's over twice as much.
_MEMORY_LAG, _MEMORY_GROWTH = 6, 1.6


@dataclass(frozen=True)
class Orientation:
    """How logged values are turned into those of a curve, on which lower is always better."""

    higher_is_better: bool = False
    is_logarithmic: bool = False  # perplexity, whose logarithm is a loss

    def described(self, values: Floats) -> Floats:
        return np.log(values) if self.is_logarithmic else -values if self.higher_is_better else values

    def shown(self, value: float) -> float:
        return float(np.exp(value) if self.is_logarithmic else 0.0 - value if self.higher_is_better else value)


class Curve(Samples):
    """Finite samples, and their level at each reading. Noise is measured only where a rule asks for it."""

    def __init__(self, orientation: Orientation, inherited: int = 0, start: float | None = None) -> None:
        super().__init__()
        self.orientation = orientation
        self.inherited = inherited  # how many of its samples are from before a resume
        self._start = start
        self._seen, self._levels = Growing(np.int64), Growing(np.float64)
        self._measured: dict[Callable[[Ints], Floats], Floats] = {}

    def grow_to(self, keys: Ints, values: Floats) -> None:
        seen = _readings_between(len(self), len(values))
        super().grow_to(keys, values)
        if len(seen):
            self._seen.extend(seen)
            self._levels.extend(centres(windows_before(values, seen, window_at(seen), WIDEST_WINDOW)))

    @property
    def seen(self) -> Ints:
        """How many samples each reading has seen."""
        return self._seen.items

    @property
    def levels(self) -> Floats:
        return self._levels.items

    @property
    def start(self) -> float:
        """Where the untrained model was. One huge first value does not count."""
        return centre(self.values[:FEWEST_SAMPLES]) if self._start is None else self._start

    def reading_before(self, samples: Ints) -> Ints:
        """The latest reading that has not seen the sample. The very first sample has only its own."""
        return np.maximum(self.seen.searchsorted(samples, "right") - 1, 0)

    def level_before(self, samples: Ints) -> Floats:
        return self.levels[self.reading_before(samples)]

    def usual_at(self, sample: int) -> float:
        return float(self.level_before(np.array(sample)))

    def highest_earlier(self, samples: Ints) -> Floats:
        """The largest size that the level had in the first half of the run so far. Slow growth cannot hide from it."""
        return np.maximum.accumulate(np.abs(self.levels))[self.reading_before(samples // 2)]

    def size_at_stake(self, origins: Ints, readings: Ints) -> Floats:
        """Of a loss at each origin: its size or, where that is next to nothing, a share of its way down to there.

        That way is counted from a little into the run as it stands at each reading.
        """
        early = self.level_before(np.maximum(self.seen[readings] // _EARLY_SHARE, FEWEST_SAMPLES))
        gains = (early if self._start is None else min(self._start, self.levels[0])) - self.levels[origins]
        return np.maximum(np.abs(self.levels[origins]), gains / 3)

    def noise(self, readings: Ints) -> Floats:
        """Of a single sample. NaN where there are too few to tell."""
        return self._once(self._measure_noise, readings)

    def roughness(self, readings: Ints) -> Floats:
        """The same, with rare large jumps at their full weight."""
        return self._once(self._measure_roughness, readings)

    def has_memory(self, readings: Ints) -> Mask:
        """Whether it may be a running mean or a moving average, which jitters little but wanders far."""
        is_independent = self._once(self._measure_growth, readings) < _MEMORY_GROWTH / doubt(self.seen[readings]) ** 2
        # The mean of thousands moves only in its last printed digit, where nothing can be told.
        return ~(is_independent & (self.noise(readings) > _NO_JITTER * np.abs(self.levels[readings])))

    def _latest_samples(self, readings: Ints) -> Floats:
        """About the later half of a short run, so that its steep opening soon drops out."""
        seen = self.seen[readings]
        return windows_before(self.values, seen, np.minimum(seen, seen // 2 + 2 * FEWEST_SAMPLES), _NOISE_WINDOW)

    def _measure_noise(self, readings: Ints) -> Floats:
        return jitters(self._latest_samples(readings))

    def _measure_roughness(self, readings: Ints) -> Floats:
        squares = np.diff(self._latest_samples(readings), 2) ** 2
        means: Floats = np.nansum(squares, axis=1) / np.isfinite(squares).sum(axis=1)
        return np.sqrt(means)

    def has_memory_between(self, first: int, last: int) -> bool:
        """The same of one stretch, giving it the benefit of any doubt."""
        stretch = self.values[None, max(first, last - _NOISE_WINDOW) : last + 1]
        return stretch.size < OPENING or bool(growths(stretch, _MEMORY_LAG) > _NO_MEMORY_GROWTH)

    def _measure_growth(self, readings: Ints) -> Floats:
        seen = self.seen[readings]
        windows = windows_before(self.values, seen, seen, _NOISE_WINDOW)
        return np.where(seen >= OPENING, growths(windows, _MEMORY_LAG), np.nan)

    def _once(self, measure: Callable[[Ints], Floats], readings: Ints) -> Floats:
        known = self._measured.get(measure, np.empty(0))
        if len(known) < len(self.seen):
            known = self._measured[measure] = np.r_[known, np.full(2 * len(self.seen) - len(known), -1.0)]
        if len(missing := np.unique(readings[known[readings] == -1])):
            known[missing] = measure(missing)
        return known[readings]


def doubt(count: Ints | int) -> Floats:
    """A few samples say little about noise, so it is taken to be this many times what was measured."""
    return np.asarray(1 + _DOUBTFUL_SAMPLES / np.maximum(count, 1))


def extra_sigmas(count: Ints | int) -> Floats:
    """More samples give chance more tries, so the bar rises with length and false alarms do not pile up."""
    return np.asarray(0.7 * np.log10(np.maximum(count, 100) / 1000))


def window_at(seen: Ints) -> Ints:
    """How many samples make the level."""
    return np.minimum(seen, np.clip(seen // _WINDOW_SHARE, FEWEST_SAMPLES, WIDEST_WINDOW))


def _readings_between(known: int, count: int) -> Ints:
    limits = [*(since for since, _ in _STRIDES[1:]), count]
    stretches = (
        np.arange((max(known, since) // stride + 1) * stride, min(count, limit) + 1, stride)
        for (since, stride), limit in zip(_STRIDES, limits, strict=True)
    )
    return np.concatenate(list(stretches))
