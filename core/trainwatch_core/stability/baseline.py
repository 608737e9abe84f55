"""What is normal for a series, going by its own past.

The baseline refreshes at fixed sample indices, from earlier samples only. So it is causal, it is the same however the
samples were batched, and it can be computed for a whole batch at once.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainwatch_core.common.arrays import Floats, Growing, Ints, Repeating
from trainwatch_core.runs.series import Series

FEWEST_SAMPLES = 3  # that make a level
EVERY_SAMPLE_UNTIL = 64
STRIDE = 16
_EXTRA_REFRESHES = EVERY_SAMPLE_UNTIL - EVERY_SAMPLE_UNTIL // STRIDE
SLOW_WINDOW = 64
NOISE_WINDOW = 256
MAD_SIGMAS = 1.48  # standard deviations in a median absolute deviation
_P90_SIGMAS = 1.2816
_DOUBTFUL_SAMPLES = 8  # with this many, the noise is taken to be twice what was measured
_UNSEEN_NOISE = 1.5  # of the level, after one sample
_SIGMAS_FOR_TENFOLD_LENGTH = 0.7


def block_of(samples: Ints) -> Ints:
    """The refresh that is in force at each sample."""
    return np.minimum(samples, samples // STRIDE + _EXTRA_REFRESHES)


def by_block(samples: Ints, compute: Callable[[Ints], Floats]) -> Floats:
    """For each of some ascending samples, a figure that is computed only once for each refresh."""
    blocks = block_of(samples)
    figures: Floats = compute(np.arange(blocks[0], blocks[-1] + 1))[blocks - blocks[0]]
    return figures


def sample_of(blocks: Ints) -> Ints:
    """How many samples each refresh has seen."""
    return np.maximum(blocks, EVERY_SAMPLE_UNTIL + (blocks - EVERY_SAMPLE_UNTIL) * STRIDE)


def slow_window(seen: Ints) -> Ints:
    return np.minimum(seen, np.clip(seen // 4, FEWEST_SAMPLES, SLOW_WINDOW))


def _sorted_windows(values: Floats, ends: Ints, widths: Ints, shares: tuple[float, ...]) -> list[Floats]:
    """Quantiles of the `width` values before each end. NaN where there are none."""
    widest = int(widths.max(initial=0))
    if not widest:
        return [np.full(len(ends), np.nan) for _ in shares]
    # A narrower window is filled up with infinities, which sort to its end.
    windows = sliding_window_view(values, widest)[np.maximum(ends - widest, 0)]
    if len(narrow := np.flatnonzero(widths < widest)):
        early = slice(narrow[-1] + 1)
        places = np.arange(widest, dtype=np.int16)  # short integers are quicker to compare
        stops = np.minimum(ends[early, None], widest).astype(np.int16)
        starts = stops - widths[early, None].astype(np.int16)
        windows[early][(places < starts) | (places >= stops)] = np.inf
    windows.sort(axis=1)
    row_starts, lasts, results = np.arange(len(ends)) * widest, np.maximum(widths - 1, 0), []
    for share in shares:
        place = (share * lasts).astype(np.int64)
        fraction = share * lasts - place
        below, above = windows.take(row_starts + place), windows.take(row_starts + np.minimum(place + 1, lasts))
        with np.errstate(invalid="ignore"):  # an empty window gives NaN
            results.append(below + (above - below) * fraction)
    return results


class Trace:
    """The samples of one metric in one attempt."""

    def __init__(self) -> None:
        self._keys = Growing(np.int64)
        self._values = Growing(np.float64)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def keys(self) -> Ints:
        return self._keys.items

    @property
    def values(self) -> Floats:
        return self._values.items

    def extend(self, keys: Ints, values: Floats) -> None:
        self._keys.extend(keys)
        self._values.extend(values)

    def expect(self, series: Series) -> None:
        """Before its first sample. For as long as it is fed just what the series holds, it keeps no copy."""
        self._keys, self._values = Repeating(series.keys), Repeating(series.values)

    def before(self, key: int, most: int | None = None) -> Floats:
        """The last samples strictly before `key`. Those at `key` itself may not have been read yet."""
        stop = int(np.searchsorted(self.keys, key))
        return self.values[0 if most is None else max(0, stop - most) : stop]


class Finite(Trace):
    """Without NaN and Inf."""

    def extend(self, keys: Ints, values: Floats) -> None:
        finite = np.isfinite(values)
        super().extend(*((keys, values) if finite.all() else (keys[finite], values[finite])))


class Baseline(Finite):
    """Finite samples, and at each refresh: a quick and a slow median, and the noise above the quick one.

    Noise comes from quantiles of what the level failed to predict, so neither a trend nor a spike inflates it.
    """

    def __init__(self, starting_level: float | None = None) -> None:
        super().__init__()
        self._inherited_start = starting_level
        self._surprises = Growing(np.float64)
        self._tables = {name: Growing(np.float64) for name in ("level", "slow", "noise", "floor")}

    @property
    def level(self) -> Floats:
        return self._tables["level"].items

    @property
    def slow(self) -> Floats:
        return self._tables["slow"].items

    @property
    def noise(self) -> Floats:
        return self._tables["noise"].items

    def starting_level(self, blocks: Ints) -> Floats:
        """Where the untrained model began: the median of the first three samples, so one huge loss does not count."""
        if self._inherited_start is not None:
            return np.full(len(blocks), self._inherited_start)
        return self.slow[np.minimum(blocks, FEWEST_SAMPLES)]

    def extend(self, keys: Ints, values: Floats) -> None:
        known = len(self)
        super().extend(keys, values)
        if len(self) == known:
            return
        blocks = np.arange(len(self.level), int(block_of(np.array(len(self) - 1))) + 1)
        seen = sample_of(blocks)
        quick = np.minimum(seen, np.clip(seen // 2, FEWEST_SAMPLES, STRIDE))
        self._tables["level"].extend(_sorted_windows(self.values, seen, quick, (0.5,))[0])
        predicted = self.level[block_of(np.arange(known, len(self)))]
        self._surprises.extend(np.nan_to_num(self.values[known:] - predicted))
        if len(blocks):
            floor, slow = _sorted_windows(self.values, seen, slow_window(seen), (0, 0.5))
            # Noise changes slowly, and its long window is the costly one, so it refreshes less often.
            ends, places = np.unique(
                np.where(seen < NOISE_WINDOW, seen, seen - seen % SLOW_WINDOW), return_inverse=True
            )
            usual, high = _sorted_windows(self._surprises.items, ends, np.minimum(ends, NOISE_WINDOW), (0.5, 0.9))
            self._tables["slow"].extend(slow)
            self._tables["floor"].extend(floor)
            self._tables["noise"].extend((high - usual)[places] / _P90_SIGMAS)

    def line(self, centre: Floats, blocks: Ints, sigmas: Floats | float, skewed: bool = True) -> Floats:
        """The value that lies `sigmas` above `centre`. A positive series is measured in ratios, as its tail is long."""
        # A few samples say little about noise, so early on it is taken to be larger, and never to be absent.
        seen = np.maximum(sample_of(blocks), 1)
        noise = np.hypot(self.noise[blocks] * (1 + _DOUBTFUL_SAMPLES / seen), _UNSEEN_NOISE * centre / seen)
        in_ratios = (self._tables["floor"].items[blocks] >= 0) & (centre > 0) & skewed
        ratio = (1 + _P90_SIGMAS * noise / centre) ** (sigmas / _P90_SIGMAS)
        return np.where(in_ratios, centre * ratio, centre + sigmas * noise)

    def earlier(self, blocks: Ints, divisor: int = 2) -> Floats:
        """The slow level when the attempt was a fraction of its age. Unlike a trailing window it shows slow drift."""
        return self.slow[block_of(sample_of(blocks) // divisor)]

    def highest_earlier(self, blocks: Ints) -> Floats:
        """The higher of the levels at half and at a quarter of the age, so that a passing dip is no yardstick."""
        return np.fmax(self.earlier(blocks), self.earlier(blocks, 4))


class Magnitudes(Baseline):
    """Of a series whose sign means little."""

    def extend(self, keys: Ints, values: Floats) -> None:
        super().extend(keys, np.abs(values))


class Peaks(Baseline):
    """Of a series that should not fall. For each refresh it keeps the highest slow level so far."""

    def __init__(self) -> None:
        super().__init__()
        self._highest = Growing(np.float64)

    @property
    def highest(self) -> Floats:
        return self._highest.items

    def extend(self, keys: Ints, values: Floats) -> None:
        super().extend(keys, values)
        carried = self.highest[-1:]
        levels = np.concatenate((carried, self.slow[len(self._highest) :]))
        self._highest.extend(np.fmax.accumulate(levels)[len(carried) :])


def surprising_sigmas(blocks: Ints, base: float) -> Floats:
    """More samples give chance more tries, so the bar rises with length and false alarms do not pile up."""
    sigmas: Floats = base + _SIGMAS_FOR_TENFOLD_LENGTH * np.log10(np.maximum(sample_of(blocks) / 1000, 1))
    return sigmas
