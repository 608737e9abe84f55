"""A loss that rises and stays up, quickly or over thousands of steps."""

import numpy as np

from trainwatch_core.common.arrays import Floats, Growing, Ints, Mask
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.averaging import OPENING, is_smoothed, may_be_averaged
from trainwatch_core.stability.baseline import FEWEST_SAMPLES, Trace, block_of, by_block, sample_of, slow_window
from trainwatch_core.stability.detector import held
from trainwatch_core.stability.evidence import Finding
from trainwatch_core.stability.history import History
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.lasting import LastingRise
from trainwatch_core.stability.smoothing import (
    SURE_AFTER,
    is_lifted_by_one_batch,
    is_opening_climb,
    one_batch_may_reach,
    wander,
)

_SUSTAINED = 6

# How large a rise must be.
_MOST_OF_LEVEL = 0.8  # always enough, for a positive loss
_LEAST_OF_LEVEL = 0.15
_LEAST_OF_PROGRESS = 0.05
_WORSE_THAN_AT_FIRST = 0.5  # of the first loss
_DRIFT_SHARE = 0.5  # of the size that a jump needs; the median of many samples can be trusted with less
_FEWEST_FOR_DRIFT = 128
_LEAST_LOST_IF_AVERAGED = 0.5  # of the level
_STILL_GROWING = 2  # times the level of half a run ago
_CALM_SHARE = 0.75  # of the rise; below it the alert ends

# How sure it must be, in units of the noise.
_VALUE_SIGMAS = 3.5
_LEVEL_SIGMAS = 20  # of the median's own error
_OPENING_SIGMAS = 4

_FAMILIAR_AMONG, _FEWEST_FOR_FAMILIAR = 1024, 32
_FAMILIAR_HEIGHT, _FAMILIAR_SHARE = 0.8, 0.1

_DIVERGING = (
    Finding("Loss diverging since {began} ({best} → {now})."),
    Finding("Loss diverging since {began} ({best} → {now}), and not recovering."),
)


_RESUME_ADVICE = KINDS["resume_jump"].advice
_SINCE_RESUME = (Finding(_DIVERGING[0].sentence, _RESUME_ADVICE), Finding(_DIVERGING[1].sentence, _RESUME_ADVICE))


class _Ceiling:
    """The lowest of the lines drawn so far. A trailing baseline follows slow growth; this does not."""

    def __init__(self) -> None:
        self.lowest = Growing(np.float64)
        self._lines = Growing(np.float64)
        self._since = 0

    def extend(self, lines: Floats) -> None:
        carried = self.lowest.items[-1:] if len(self.lowest) > self._since else np.array([np.inf])
        self._lines.extend(lines)
        self.lowest.extend(np.fmin.accumulate(np.concatenate((carried, lines)))[1:])

    def origin(self, block: int) -> int:
        """The block that drew the line in force at `block`."""
        lowest = self.lowest.items[self._since : block + 1]
        return self._since + int(np.searchsorted(-lowest, -lowest[-1]))

    def forget_before(self, block: int) -> None:
        lines = self._lines.items[block:]
        self._lines.keep_first(block)
        self.lowest.keep_first(block)
        self._since = block
        self.extend(lines)


class Divergence(LastingRise):
    """One ceiling, for single values, catches a jump. A lower one, for their median, catches a drift."""

    def __init__(self, history: History, trace: Trace, metric: str | None) -> None:
        super().__init__(history, trace, metric)
        self._for_values, self._for_level = _Ceiling(), _Ceiling()
        self._has_opening = True  # False once the first value has turned out to mean nothing

    def advance(self) -> None:
        loss = self.history.loss
        blocks = np.arange(len(self._for_level.lowest), len(loss.slow))
        if len(blocks):
            level, share = loss.slow[blocks], self.thresholds.divergence_share
            large = self._large_rise(blocks, share)
            drift = self._large_rise(blocks, np.where(sample_of(blocks) < _FEWEST_FOR_DRIFT, 1, _DRIFT_SHARE) * share)
            level_sigmas = _LEVEL_SIGMAS / np.sqrt(np.maximum(slow_window(sample_of(blocks)), 1))
            self._for_values.extend(np.maximum(large, loss.line(level, blocks, _VALUE_SIGMAS)))
            self._for_level.extend(np.maximum(drift, loss.line(level, blocks, level_sigmas)))
        super().advance()

    def _large_rise(self, blocks: Ints, share: Floats | float) -> Floats:
        """The loss that would give back a share of the progress, or most of a positive level."""
        loss = self.history.loss
        level = loss.slow[blocks]
        progress = np.maximum(loss.starting_level(blocks) - level, 0)
        by_level = np.where(level > 0, np.maximum(_MOST_OF_LEVEL * level, _LEAST_OF_PROGRESS * progress), np.inf)
        size = np.minimum(by_level, share * progress)
        size = np.maximum(size, _LEAST_OF_LEVEL * np.abs(level))
        return np.where((blocks >= FEWEST_SAMPLES) & (size > 0), level + size, np.inf)

    def _is_high(self, samples: Ints) -> Mask:
        return self.trace.values[samples] > self._for_values.lowest.items[block_of(samples)]

    def _opening(self) -> float:
        return float(self.trace.values[0]) if self.history.resumed_from is None else self.history.resumed_from

    def _worse_than_at_first(self, blocks: Ints) -> Floats:
        """A run that fails at once never has a good level for the ceilings to start from."""
        opening, level = self._opening(), self.history.loss.slow[blocks]
        noise = self.history.loss.line(level, blocks, _OPENING_SIGMAS, skewed=False) - level
        line = opening + np.maximum(noise, _WORSE_THAN_AT_FIRST * abs(opening))
        return np.where((blocks >= _SUSTAINED) & (opening != 0) & self._has_opening, line, np.inf)

    def _drift_lines(self, blocks: Ints) -> Floats:
        loss = self.history.loss
        lines = np.minimum(self._for_level.lowest.items[blocks], self._worse_than_at_first(blocks))
        return np.where(np.minimum(loss.slow[blocks], loss.level[blocks]) > lines, lines, np.inf)

    def suspects(self, start: int, stop: int) -> Mask:
        found: Mask = self.trace.values[start:stop] > by_block(np.arange(start, stop), self._drift_lines)
        return found | held(self._is_high, start, stop, _SUSTAINED)

    def confirm(self, sample: int) -> Alert | None:
        if not self.suspects(sample, sample + 1)[0]:  # the ceilings were forgotten since it was picked
            return None
        block = self.block(sample)
        best, line, earliest = self._crossed(block)
        halfway_up = (best + line) / 2
        half_undone = (float(self.history.loss.starting_level(block)[0]) + best) / 2
        onset = self.rose_at(sample, halfway_up, earliest)
        now = float(np.median(self.trace.values[max(onset, sample - _SUSTAINED) : sample + 1]))
        if now < half_undone and self.excused_as_warm_restart(sample):
            self._start_afresh(sample)
            return None
        if self.excused_as_opening_climb(onset, sample):
            if sample >= SURE_AFTER:
                self._has_opening = False
                self._start_afresh(sample)
            return None
        chance = self._wander(earliest, sample, best)
        if self.excused_as_familiar(onset, now, halfway_up) or self.excused_as_wandering(now - best, chance):
            self.excuse(sample)
            return None
        if chance and self.excused_as_one_batch(sample, best):
            return None
        self._calm_below = min(best + _CALM_SHARE * (min(line, now) - best), self._better_than_untrained(block, best))
        findings = _SINCE_RESUME if onset == 0 and self.history.resumed_from is not None else _DIVERGING
        beyond_doubt = best + max(chance, _LEAST_LOST_IF_AVERAGED * best) if chance else line
        return self.begin_rise(onset, sample, best, max(line, half_undone, beyond_doubt), findings)

    def _better_than_untrained(self, block: Ints, best: float) -> float:
        """A run that had learnt something, and falls back only to where it began, has not recovered."""
        start = float(self.history.loss.starting_level(block)[0])
        lowest = float(np.nanmin(self.history.loss.level[FEWEST_SAMPLES : block[0] + 1], initial=best))
        has_learnt = start - lowest > _LEAST_OF_LEVEL * abs(start)
        return lowest + _CALM_SHARE * (start - lowest) if has_learnt else np.inf

    def _wander(self, best_at: int, sample: int, best: float) -> float:
        """The rise that chance explains if the loss is an average, and else 0."""
        values = self.trace.values[: sample + 1]
        return wander(values, best_at - int(slow_window(np.array(best_at))), best) if is_smoothed(values) else 0.0

    def is_lost(self, onset: int, sample: int) -> bool:
        """A rise in the first few samples was judged on little, so it gets a second look."""
        if not super().is_lost(onset, sample) or self.excused_as_opening_climb(onset, sample):
            return False
        if self.excused_as_lucky_start(onset, sample):
            return False
        rise = float(self.trace.values[sample]) - self._best
        return onset >= OPENING or not self.excused_as_wandering(rise, self._wander(onset, sample, self._best))

    def is_worse_than_untrained(self, sample: int) -> bool:
        start = float(self.history.loss.starting_level(self.block(sample))[0])
        return self._has_opening and 0 < (1 + _WORSE_THAN_AT_FIRST) * start < float(self.trace.values[sample])

    def _crossed(self, block: Ints) -> tuple[float, float, int]:
        """The level that the loss rose from, the line that it crossed, and the first sample that the rise can be at."""
        ceiling = min(self._for_values, self._for_level, key=lambda ceiling: ceiling.lowest.items[block[0]])
        line = float(ceiling.lowest.items[block[0]])
        if self._worse_than_at_first(block)[0] < line:
            opening = self._opening()
            return opening, opening + _WORSE_THAN_AT_FIRST * abs(opening), 0
        origin = np.array(ceiling.origin(int(block[0])))
        return float(self.history.loss.slow[origin]), line, int(sample_of(origin)) - 2

    def _start_afresh(self, sample: int) -> None:
        """Later rises are measured from here."""
        block = int(self.block(sample)[0])
        self._for_values.forget_before(block)
        self._for_level.forget_before(block)
        self.excuse(sample)

    def excused_as_opening_climb(self, onset: int, sample: int) -> bool:
        """An average starts at zero, or at one batch's loss, and takes a while to reach the true level."""
        values, known_level = self.trace.values[: sample + 1], self.history.resumed_from
        if known_level and values[-1] > (1 + _WORSE_THAN_AT_FIRST) * known_level:
            return False
        return is_opening_climb(values, onset)

    def excused_as_lucky_start(self, onset: int, sample: int) -> bool:
        """An average rose among its first values and has levelled off. Those may be luck, so it stays a warning."""
        values = self.trace.values[: sample + 1]
        if onset >= OPENING // 2 or self.history.resumed_from is not None:
            return False
        _, second, _, last = (np.median(quarter) for quarter in np.array_split(values, 4))
        # A rise that was long excused is raised when the values look independent, which may be a fluke.
        is_unconfirmed = self._raised - onset >= OPENING > sample - self._raised
        return bool(last < _STILL_GROWING * second and (is_unconfirmed or may_be_averaged(values, onset)))

    def excused_as_wandering(self, rise: float, chance: float) -> bool:
        """An average drifts much further than its jitter suggests."""
        return rise < chance

    def excused_as_one_batch(self, sample: int, best: float) -> bool:
        """An average has just jumped by what one bad batch can do, as at the start of an epoch, and is coming down."""
        values = self.trace.values[: sample + 1]
        recent = values[-2 * _SUSTAINED :]
        peak = int(np.argmax(recent))
        is_fading = 0 < peak < len(recent) - 1 and recent[-1] - best < _CALM_SHARE * (recent[peak] - best)
        is_within_reach = is_fading and recent[peak] < one_batch_may_reach(values, best)
        return bool(is_within_reach) or is_lifted_by_one_batch(values, best)

    def excused_as_warm_restart(self, sample: int) -> bool:
        """A learning rate that comes back up lifts the loss for a while."""
        return self.history.follows_lr_restart(self.key(sample))

    def excused_as_familiar(self, onset: int, height: float, low: float) -> bool:
        """The loss has lately come and gone at this height, as where tasks take turns."""
        before = self.trace.values[max(0, onset - _FAMILIAR_AMONG) : onset]
        lows = np.flatnonzero(before <= low)
        if not len(lows) or len(before) - lows[0] < _FEWEST_FOR_FAMILIAR:
            return False
        nearly_as_high = low + _FAMILIAR_HEIGHT * (height - low)
        return bool(np.mean(before[lows[0] :] > nearly_as_high) > _FAMILIAR_SHARE)

    def is_calm(self, samples: Ints) -> Mask:
        level = self.history.loss.level[block_of(samples)]
        return (level <= self._calm_below) & ~self._is_high(samples)
