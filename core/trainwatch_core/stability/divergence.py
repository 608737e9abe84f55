"""A loss that rises and stays up, quickly or over thousands of steps."""

import numpy as np

from trainwatch_core.arrays import Floats, Growing, Ints, Mask
from trainwatch_core.stability.alerts import Alert, at_step
from trainwatch_core.stability.baseline import Baseline, Trace, block_of, sample_of, slow_window
from trainwatch_core.stability.detector import Detector, Evidence, held
from trainwatch_core.text import number

_SUSTAINED = 6
_FEWEST_SAMPLES_TO_GIVE_UP = 10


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


class _Lasting(Detector):
    """A divergence turns critical once it has lasted, is large, and shows no sign of coming down."""

    kind = "divergence"
    calm_samples = 10

    def _begin_rise(self, onset: int, sample: int, best: float, lost_above: float, words: str) -> Alert:
        self._best, self._lost_above, self._words = best, lost_above, words
        self._review_at = max(sample, onset + _FEWEST_SAMPLES_TO_GIVE_UP)
        return self.begin(onset, sample, self._describe(sample))

    def _describe(self, sample: int) -> str:
        now = float(np.median(self.trace.values[max(0, sample - 4) : sample + 1]))
        return self._words.format(rise=f"{number(self._best)} → {number(now)}")

    def follow(self, start: int, stop: int) -> None:
        assert self.onset is not None
        while self._review_at < stop and self.alerts[-1].severity != "critical":
            sample, age = self._review_at, self._review_at - self.onset
            self._review_at += max(1, age // 8)
            quarter = max(3, age // 4)
            before, now = np.median(self.trace.values[sample + 1 - 2 * quarter : sample + 1].reshape(2, -1), axis=1)
            lasted = (
                self.evidence.counts_epochs or self.steps_between(self.onset, sample) >= self.thresholds.critical_steps
            )
            if lasted and now > self._lost_above and now - self._best > 0.95 * (before - self._best):
                self.revise(severity="critical", message=self._describe(sample)[:-1] + ", and not recovering.")


class Divergence(_Lasting):
    def __init__(self, evidence: Evidence, trace: Trace, metric: str | None) -> None:
        super().__init__(evidence, trace, metric)
        self._for_values, self._for_level = _Ceiling(), _Ceiling()

    def advance(self) -> None:
        loss = self.evidence.loss
        blocks = np.arange(len(self._for_level.lowest), len(loss.slow))
        if len(blocks):
            level = loss.slow[blocks]
            progress = np.maximum(loss.starting_level(blocks) - level, 0)
            # A share of the progress, or for a positive loss 2.5 times its level, unless that is next to nothing.
            size = np.where(level > 0, np.maximum(1.5 * level, 0.05 * progress), np.inf)
            size = np.maximum(np.minimum(size, self.thresholds.divergence_share * progress), 0.15 * np.abs(level))
            large = np.where((blocks >= 3) & (size > 0), level + size, np.inf)
            sure = 20 / np.sqrt(np.maximum(slow_window(sample_of(blocks)), 1))
            self._for_values.extend(np.maximum(large, loss.line(level, blocks, 3.5)))
            self._for_level.extend(np.maximum(large, loss.line(level, blocks, sure)))
        super().advance()

    def _is_high(self, samples: Ints) -> Mask:
        return self.trace.values[samples] > self._for_values.lowest.items[block_of(samples)]

    def suspects(self, start: int, stop: int) -> Mask:
        loss, blocks = self.evidence.loss, block_of(np.arange(start, stop))
        lower = np.minimum(np.minimum(loss.slow[blocks], loss.level[blocks]), self.trace.values[start:stop])
        drifted: Mask = lower > self._for_level.lowest.items[blocks]
        return drifted | held(self._is_high, start, stop, _SUSTAINED)

    def confirm(self, sample: int) -> Alert | None:
        if not self.suspects(sample, sample + 1)[0]:  # the ceilings were forgotten since it was picked
            return None
        loss, block = self.evidence.loss, int(block_of(np.array(sample)))
        ceiling = min(self._for_values, self._for_level, key=lambda ceiling: ceiling.lowest.items[block])
        origin = np.array([ceiling.origin(block)])
        best, start = float(loss.slow[origin[0]]), float(loss.starting_level(origin)[0])
        rise = float(ceiling.lowest.items[block]) - best
        onset = self.rose_at(sample, best + rise / 2, int(sample_of(origin)[0]) - 2)
        if self.trace.values[sample] < start and self.evidence.follows_lr_restart(self.key(onset), self.key(sample)):
            self._for_values.forget_before(block)
            self._for_level.forget_before(block)
            return None
        self._calm_below = best + 0.75 * rise
        words = f"Loss diverging since {at_step(self.key(onset))} ({{rise}})."
        return self._begin_rise(onset, sample, best, best + max(rise, (start - best) / 2), words)

    def is_calm(self, samples: Ints) -> Mask:
        level = self.evidence.loss.level[block_of(samples)]
        return (level <= self._calm_below) & ~self._is_high(samples)


class AdversarialDivergence(_Lasting):
    """An RL or GAN loss may drift anywhere. Only a great growth in its size counts, and in RL only as reward falls."""

    trace: Baseline

    def _lines(self, samples: Ints) -> Floats:
        blocks = block_of(samples)
        usual = np.fmax(self.trace.earlier(blocks), self.trace.earlier(blocks, 4))
        factor = 10 if self.evidence.roles.reward else 30
        return np.where((samples >= 20) & (usual > 0), factor * usual, np.inf)

    def suspects(self, start: int, stop: int) -> Mask:
        return held(lambda samples: self.trace.values[samples] > self._lines(samples), start, stop, _SUSTAINED)

    def confirm(self, sample: int) -> Alert | None:
        line = float(self._lines(np.array([sample]))[0])
        onset, fall = self.rose_at(sample, line / 2, sample // 2), ""
        if self.evidence.roles.reward:
            before = self.evidence.reward.before(self.key(onset), 64)
            since = self.evidence.reward.before(self.key(sample), min(sample - onset, 64))
            if (
                not (len(before) and len(since))
                or not since.mean() < before.mean() - 2 * before.std() / len(since) ** 0.5
            ):
                return None
            fall = f" while reward fell from {number(before.mean())} to {number(since.mean())}"
        self._calm_below = line / 2
        usual = float(self.trace.earlier(block_of(np.array([sample])))[0])
        words = f"Loss growing in size since {at_step(self.key(onset))} ({{rise}}){fall}."
        return self._begin_rise(onset, sample, usual, line, words)

    def is_calm(self, samples: Ints) -> Mask:
        return self.trace.values[samples] <= self._calm_below
