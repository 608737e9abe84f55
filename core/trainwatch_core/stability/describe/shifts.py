"""Stretches in which a curve's level lies above an earlier one: when they began, and whether they mend."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.describe.curve import (
    FEWEST_SAMPLES,
    OPENING,
    WIDEST_WINDOW,
    Curve,
    doubt,
    extra_sigmas,
    window_at,
)
from trainwatch_core.stability.describe.samples import MOST_EPISODES
from trainwatch_core.stability.describe.windows import centre

_LEVEL_SIGMAS = 9  # of a level's own error; the best of thousands of levels is a lucky one
_WANDER = 25  # times its roughness: how far an average may stray
_SHORT_WANDER = 4
_STILL_CLIMBING = 1.05  # times the level of half a run ago
_NOISE_GROWTH = 3  # a blow-up brings noise of its own, which must not hide it
_LONGEST_CLIMB = 4096
_OFF_THE_PEAK = 0.8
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
        opening = values[self.first : min(sample + 1, self.first + _SUDDEN_SAMPLES)]
        return (
            centre(lately) - self.base < height / 5
            and centre(opening[len(opening) // 2 :]) - self.base > height * 2 / 3
        )

    def is_clear_at(self, sample: int) -> bool:
        """Whether it stands out of the noise as that has turned out to be, which was a guess when it was raised."""
        level, reading = self.level_at(sample), self.curve.reading_before(np.array([sample + 1]))
        error = float(self.curve.noise(reading)[0] / np.sqrt(window_at(self.curve.seen[self.origin])))
        is_few = sample - self.first < OPENING  # the rise itself would pass for noise
        return is_few or self.base <= 0 or bool(np.log(level / self.base) > _LEVEL_SIGMAS * error / level)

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
        is_off_its_peak = third < FEWEST_SAMPLES and height < _OFF_THE_PEAK * (
            self.curve.values[self.first : sample].max() - self.base
        )
        return bool(is_off_its_peak) or height < (1 - pace) * (middle - self.base)

    def has_eased_at(self, sample: int) -> bool:
        """Whether its last third is well below its first."""
        at_first = self._centre(self.first, self.first + (sample - self.first) // 3)
        return self.level_at(sample) - self.base < _OFF_THE_PEAK * (at_first - self.base)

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


def rises_from_best(
    curve: Curve,
    least_rise: Callable[[Ints], Floats],
    since: int = 0,
    may_be_averaged: bool = False,
    is_dense: bool = False,
) -> Iterator[Shift]:
    """Where the level is above its best by `least_rise` of the best's reading, and by more than noise can explain.

    The best is looked for from sample `since` on.
    """
    readings = np.flatnonzero(curve.seen - window_at(curve.seen) >= since)
    levels = curve.levels[readings]
    if not (levels - np.minimum.accumulate(levels) > least_rise(readings[_origins(levels)])).any():
        return  # as in most runs, and then no noise need be measured
    origins = _origins(_safe_levels(curve, readings, may_be_averaged and not since, is_dense))
    lines = least_rise(readings[origins])
    seen = curve.seen[readings]
    is_apart = (origins >= 0) & (seen - window_at(seen) >= seen[origins])
    high = np.flatnonzero(is_apart & (levels - levels[origins] > lines))
    readings, origins, lines = readings[high], readings[origins[high]], lines[high]
    chance = chance_rise(curve, origins, readings, may_be_averaged, is_dense)
    is_clear = ~(curve.levels[readings] - curve.levels[origins] <= chance)
    yield from shifts_at(curve, readings[is_clear], origins[is_clear], lines[is_clear])


def _origins(levels: Floats) -> Ints:
    """For each place, that of the best level so far, or -1."""
    is_best = np.isfinite(levels) & (levels <= np.minimum.accumulate(levels))
    return np.maximum.accumulate(np.where(is_best, np.arange(len(levels)), -1))


def _safe_levels(curve: Curve, readings: Ints, may_be_averaged: bool, is_dense: bool) -> Floats:
    """As candidates for the best. A level of few samples may be luck, so it is taken to be a little worse."""
    levels, seen = curve.levels[readings].copy(), curve.seen[readings]
    early = np.flatnonzero(window_at(seen) < WIDEST_WINDOW)
    errors = np.nan_to_num(curve.noise(readings[early])) * (window_at(seen[early]) ** -0.5 - WIDEST_WINDOW**-0.5)
    levels[early] += np.minimum(_LEVEL_SIGMAS / 2 * errors, np.abs(levels[early]) / 4)
    if is_dense:  # the first few batches may all be lucky
        levels[seen < OPENING // 4] = np.inf
    if may_be_averaged:  # an average climbs from zero, and has no level until it stops
        is_climbing = curve.levels[readings] > _STILL_CLIMBING * curve.level_before(seen // 2)
        levels[(is_climbing & (curve.levels[readings] > 0)) | (seen < 2)] = np.inf
    return levels


def chance_rise(curve: Curve, origins: Ints, readings: Ints, may_be_averaged: bool, is_dense: bool = False) -> Floats:
    """How far chance may lift the level from each origin to its reading."""
    most_growth = _NOISE_GROWTH * doubt(curve.seen[origins])
    noise = np.fmin(curve.noise(readings), most_growth * curve.noise(origins))
    sigmas = (_LEVEL_SIGMAS + 2 * extra_sigmas(curve.seen[readings])) * doubt(curve.seen[readings])
    rise: Floats = sigmas * noise / np.sqrt(window_at(curve.seen[origins]))
    if not may_be_averaged:
        return rise
    then, size = curve.roughness(origins), np.abs(curve.levels[origins])
    roughness = np.fmax(then, np.fmin(curve.roughness(readings), 2 * then))
    # A rough average must have a short memory, or its batches would be noisier than any are.
    wander = np.minimum(_WANDER * roughness, _SHORT_WANDER * np.sqrt(roughness * size)) * doubt(curve.seen[origins])
    has_memory = curve.has_memory(readings) | curve.has_memory(curve.reading_before(curve.seen[readings] * 3 // 4))
    return np.where(has_memory & (is_dense | (curve.seen[readings] >= 2 * OPENING)), np.maximum(rise, wander), rise)


def shifts_at(curve: Curve, readings: Ints, origins: Ints, rises: Floats) -> Iterator[Shift]:
    """One shift for each run of high readings. It is over when the level is well within the rise that made it high."""
    place, earliest = 0, 0
    for _ in range(MOST_EPISODES):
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
