"""Stretches in which a curve's level lies above an earlier one: when they began, and whether they mend."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.curve import (
    FEWEST_SAMPLES,
    OPENING,
    Curve,
    window_at,
)
from trainwatch_core.stability.describe.samples import next_place
from trainwatch_core.stability.describe.windows import centre

LEVEL_SIGMAS = 9  # of a level's own error; the best of thousands of levels is a lucky one
_LONGEST_CLIMB = 4096
_OFF_THE_PEAK = 0.8  # of its height
_SUDDEN_SAMPLES = 6
_THINNED_TO = 512


@dataclass(frozen=True)
class Shift:
    """Places are indices of samples."""

    curve: Curve
    origin: int  # the reading that it rose from
    base: float
    first: int
    raised: int
    stop: int | None  # None while it goes on

    def is_sudden_at(self, sample: int) -> bool:
        """Whether it went from near its base to most of its height within a few samples."""
        height, values = self.level_at(sample) - self.base, self.curve.values
        lately = values[max(0, self.first - _SUDDEN_SAMPLES) : max(1, self.first)]
        opening = values[self.first : self.first + min(2 + (sample - self.first) // 8, _SUDDEN_SAMPLES)]
        was_low = centre(lately) - self.base < height / 5
        return was_low and centre(opening[len(opening) // 2 :]) - self.base > height * 2 / 3

    @cached_property
    def usual(self) -> float:
        """The level over the later half of the time before it. The base is the best of many levels, and may be luck."""
        return max(self.base, self._centre(self.first // 2, self.first - 1)) if self.first > OPENING // 2 else self.base

    def is_clear_at(self, sample: int) -> bool:
        """Whether it stands out of the noise as that has turned out to be, which was a guess when it was raised."""
        level, reading = self.level_at(sample), self.curve.reading_before(np.array([sample + 1]))
        error = float(self.curve.noise(reading)[0] / np.sqrt(window_at(self.curve.seen[self.origin])))
        is_few = sample - self.first < OPENING  # the rise itself would pass for noise
        return is_few or min(self.base, level) <= 0 or bool(np.log(level / self.base) > LEVEL_SIGMAS * error / level)

    @property
    def level(self) -> float:
        """When it was raised."""
        return self.level_at(self.raised)

    def level_at(self, sample: int) -> float:
        """Over the latest third of it."""
        return self._centre(sample - (sample - self.first) // 3, sample)

    def is_mending_at(self, sample: int, pace: float) -> bool:
        """Whether its last third is lower than its middle third, by that share of its height."""
        third = (sample + 1 - self.first) // 3
        middle = self._centre(sample + 1 - 2 * third, sample - third)
        height = self.level_at(sample) - self.base
        # Three samples make no trend, so they are held against their peak.
        peak = float(self.curve.values[self.first : sample].max()) if third < FEWEST_SAMPLES else self.base
        return height < max(_OFF_THE_PEAK * (peak - self.base), (1 - pace) * (middle - self.base))

    def has_eased_at(self, sample: int) -> bool:
        return self._change_at(sample) < _OFF_THE_PEAK

    def is_climbing_at(self, sample: int) -> bool:
        return self._change_at(sample) > 1 / _OFF_THE_PEAK

    def _change_at(self, sample: int) -> float:
        """The height of its last third, as a share of its first."""
        at_first = self._centre(self.first, self.first + (sample - self.first) // 3)
        return float(np.divide(self.level_at(sample) - self.base, at_first - self.base))

    def ages(self) -> Iterator[int]:
        return ages(self.first, self.raised, len(self.curve) if self.stop is None else self.stop)

    def _centre(self, first: int, last: int) -> float:
        return centre(self.curve.values[first : last + 1 : 1 + (last - first) // _THINNED_TO])


def ages(first: int, raised: int, stop: int) -> Iterator[int]:
    """The samples at which something is looked at again: each time that it has grown an eighth older."""
    sample = max(raised, first + FEWEST_SAMPLES - 1)
    while sample < stop:
        yield sample
        sample += max(1, (sample - first) // 8)


def shifts_at(curve: Curve, readings: Ints, origins: Ints, rises: Floats) -> Iterator[Shift]:
    """One shift for each run of high readings. It is over when the level is well within the rise that made it high."""
    place, earliest = 0, 0
    for found in itertools.count():
        place = next_place(place, found, len(readings))
        if place >= len(readings):
            return
        reading, origin = int(readings[place]), int(origins[place])
        base = float(curve.levels[origin])
        raised = int(curve.seen[reading]) - 1
        halfway = (base + float(curve.levels[reading])) / 2
        first = rose_at(curve.values, raised, halfway, max(earliest, int(curve.seen[origin]) - FEWEST_SAMPLES))
        is_calm: Mask = curve.levels[reading:] <= base + rises[place] * 2 / 3
        if not is_calm.any():
            yield Shift(curve, origin, base, first, raised, None)
            return
        healed = reading + int(is_calm.argmax())
        earliest = int(curve.seen[healed]) - 1
        yield Shift(curve, origin, base, first, raised, earliest)
        place = int(readings.searchsorted(healed, "right"))


def rose_at(values: Floats, sample: int, line: float, earliest: int) -> int:
    """Where the climb that reached `sample` began: the start of the stretch that is mostly above `line`."""
    backwards = np.where(values[max(0, earliest, sample - _LONGEST_CLIMB) : sample + 1] > line, 1, -1)[::-1]
    return sample - int(np.argmax(np.cumsum(backwards)))
