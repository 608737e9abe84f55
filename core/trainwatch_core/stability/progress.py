"""Whether the run learns: it never did, it has levelled off, or it now learns only its training data."""

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.runs.keys import step_of
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.baseline import SLOW_WINDOW, Trace, block_of, sample_of
from trainwatch_core.stability.detector import Detector, held
from trainwatch_core.stability.evidence import Finding
from trainwatch_core.stability.history import History
from trainwatch_core.stability.reviews import MAY_HAVE_MOVED_SIGMAS, MOVED_SIGMAS, at_reviews, strongest_change

_FEWEST_TO_TELL = 20
_LEAST_GAIN, _LEAST_EARLY_GAIN, _LEAST_VALIDATION_GAIN = 0.03, 0.002, 0.01  # of the level
_RATE_SAMPLES, _STILL_RISING = 16, 1.001
_FROZEN = 20

_LEAST_PLATEAU = 1000
_REAL_PROGRESS_SIGMAS = 5
_LEVEL_WITHIN = 0.01  # of the progress, or of the loss if that is smaller

_EVALUATIONS = 3
_OVERFIT_SIGMAS = 4
_SIGMAS_IN_A_BEND = 1.65  # the median size of a second difference of noise
_MOST_PROGRESS = 3  # times the best loss, so that a huge first loss does not set the line
_TRAINING_GAIN = 0.05

_NOT_LEARNING = Finding("Loss has not moved from {level} in {steps:count} steps: the run is not learning.")
_SLOW_START = Finding("Loss was slow to move, until {key:step}.")
_ONE_NUMBER = Finding("Loss has been exactly {level} since {began}.")
_LEVELLED_OFF = Finding("Loss has stayed near {level} since {began}.")
_OVERFITS = Finding(
    "Validation loss rose from {best} at {began} to {latest} while training loss fell from {then} to {now}."
)


class Stagnation(Detector):
    """A loss that cannot be told from where it began, once there is enough of it to tell."""

    kind = "stagnation"
    calm_samples = 1
    _has_moved = False

    def suspects(self, start: int, stop: int) -> Mask:
        return at_reviews(start, stop) & (not self._has_moved and self.history.resumed_from is None)

    def confirm(self, sample: int) -> Alert | None:
        values = self.trace.values[: sample + 1]
        if self._has_moved:
            return None
        if sample < _FEWEST_TO_TELL and np.ptp(values) > 0:
            return None
        change, error = strongest_change(values)
        self._has_moved |= change > MOVED_SIGMAS
        span = self.steps_between(0, sample)
        if self._has_moved or change > MAY_HAVE_MOVED_SIGMAS or self.excused_as_joined_late(span):
            return None
        if not values.any():  # a loss of zero has a rule of its own
            return None
        if np.ptp(values) > 0:
            long_enough = span >= self.thresholds.stagnation_steps or self.history.counts_epochs
            least_gain = (_LEAST_GAIN if long_enough else _LEAST_EARLY_GAIN) * abs(float(values.mean()))
            could_tell = MAY_HAVE_MOVED_SIGMAS * error < least_gain
            if not could_tell or self.excused_as_warming_up(sample) or self.excused_as_validating_better(sample):
                return None
        return self.begin(0, sample, _NOT_LEARNING.of(level=float(values.mean()), steps=span + 1))

    def excused_as_joined_late(self, span: int) -> bool:
        """The log begins in mid-run, so the learning may lie before it."""
        return step_of(self.key(0)) > span

    def excused_as_warming_up(self, sample: int) -> bool:
        """The learning rate is still rising."""
        rates = self.history.lr.before(self.key(sample), _RATE_SAMPLES)
        return len(rates) > 1 and bool(rates[-1] > rates[0] * _STILL_RISING)

    def excused_as_validating_better(self, sample: int) -> bool:
        """The validation loss is less noisy, and shows a gain."""
        losses = self.history.val_loss.before(self.key(sample))
        return len(losses) > 1 and bool(losses[-1] < losses[0] - _LEAST_VALIDATION_GAIN * abs(losses[0]))

    def end(self, sample: int) -> None:
        super().end(sample)
        self._has_moved = True
        self.revise(severity="info", evidence=_SLOW_START.of(key=self.key(sample)))

    def is_calm(self, samples: Ints) -> Mask:
        calm = at_reviews(int(samples[0]), int(samples[-1]) + 1)
        for place in np.flatnonzero(calm).tolist():
            calm[place] = strongest_change(self.trace.values[: samples[place] + 1])[0] > MOVED_SIGMAS
        return calm


class Frozen(Detector):
    """A loss that used to vary from batch to batch is now one exact number."""

    kind = "stagnation"
    calm_samples = 1

    def _repeats(self, samples: Ints) -> Mask:
        values = self.trace.values
        same: Mask = (values[samples] == values[samples - 1]) & (values[samples] != 0) & (samples > 0)
        return same

    def suspects(self, start: int, stop: int) -> Mask:
        frozen = held(self._repeats, start, stop, _FROZEN)
        return frozen & ~held(self._repeats, start, stop, _FROZEN + 1) if frozen.any() else frozen

    def confirm(self, sample: int) -> Alert | None:
        onset = sample - _FROZEN
        if self.excused_as_rounded(onset):
            return None
        return self.begin(onset, sample, _ONE_NUMBER.of(level=float(self.trace.values[sample])))

    def excused_as_rounded(self, onset: int) -> bool:
        """A loss that is printed with few digits repeats itself anyway."""
        return len(np.unique(self.trace.values[max(0, onset - _FROZEN) : onset])) < _FROZEN // 2

    def is_calm(self, samples: Ints) -> Mask:
        return ~self._repeats(samples)


class Plateau(Detector):
    """After real progress, the later half of the run has brought none."""

    kind = "plateau"

    def suspects(self, start: int, stop: int) -> Mask:
        return at_reviews(start, stop) & (np.arange(start, stop) >= _LEAST_PLATEAU) & (not self.alerts)

    def confirm(self, sample: int) -> Alert | None:
        eighth = sample // 8
        then = float(np.median(self.trace.values[sample // 2 - eighth : sample // 2]))
        now = float(np.median(self.trace.values[sample - eighth : sample]))
        block = self.block(sample)
        progress = float(self.history.loss.starting_level(block)[0]) - now
        noise = float(self.history.loss.noise[block[0]])
        slack = _LEVEL_WITHIN * min(progress, abs(now))
        if progress < _REAL_PROGRESS_SIGMAS * noise or abs(then - now) > slack:
            return None
        self._calm_below = now - max(noise, 2 * slack)
        return self.begin(sample // 2, sample, _LEVELLED_OFF.of(level=now), "info")

    def is_calm(self, samples: Ints) -> Mask:
        return self.history.loss.slow[block_of(samples)] < self._calm_below


class Overfitting(Detector):
    """Validation loss climbs from its best while training loss goes on falling. A gap between them is normal."""

    kind = "overfitting"
    calm_samples = 3

    def __init__(self, history: History, trace: Trace, metric: str | None) -> None:
        super().__init__(history, trace, metric)
        self._best = Trace()  # for each block, the lowest slow level so far

    def advance(self) -> None:
        levels = self.history.val_loss.slow[len(self._best) :]
        lowest = np.fmin.accumulate(np.concatenate((self._best.values[-1:], levels)))
        self._best.extend(np.zeros(len(levels), np.int64), lowest[len(lowest) - len(levels) :])
        super().advance()

    def _lines(self, samples: Ints) -> Floats:
        blocks = block_of(samples)
        best = self._best.values[blocks]
        progress = self.history.val_loss.starting_level(blocks) - best
        rise = self.thresholds.overfit_rise * np.maximum(
            np.abs(best), np.minimum(progress, _MOST_PROGRESS * np.abs(best))
        )
        lines: Floats = best + rise
        return lines

    def suspects(self, start: int, stop: int) -> Mask:
        samples = np.arange(start, stop)
        high = held(lambda samples: self.trace.values[samples] > self._lines(samples), start, stop, _EVALUATIONS)
        high &= sample_of(block_of(samples)) == samples
        return high

    def confirm(self, sample: int) -> Alert | None:
        values = self.trace.values
        best = float(self._best.values[self.block(sample)[0]])
        bends = np.diff(values[max(0, sample + 1 - SLOW_WINDOW) : sample + 1], 2)
        noise = float(np.median(np.abs(bends))) / _SIGMAS_IN_A_BEND
        if values[sample + 1 - _EVALUATIONS : sample + 1].min() < best + _OVERFIT_SIGMAS * noise:
            return None
        turn = int(np.argmin(values[: sample + 1]))
        losses = self.history.loss.before(self.key(sample))
        at_turn = max(1, len(self.history.loss.before(self.key(turn) + 1)))
        if len(losses) <= at_turn:
            return None
        width = min(SLOW_WINDOW, max(1, (len(losses) - at_turn) // 3))
        then, now = float(np.median(losses[max(0, at_turn - width) : at_turn])), float(np.median(losses[-width:]))
        has_fallen = now != 0 and now < then - _TRAINING_GAIN * abs(then)
        if not has_fallen or self.excused_as_warm_restart(sample, now, losses[at_turn:]):
            return None
        self._calm_below = (best + float(self._lines(np.array([sample]))[0])) / 2
        evidence = _OVERFITS.of(best=float(values[turn]), latest=float(values[sample]), then=then, now=now)
        return self.begin(turn, sample, evidence)

    def excused_as_warm_restart(self, sample: int, now: float, since_turn: Floats) -> bool:
        """A learning rate that comes back up lifts both losses."""
        return self.history.follows_lr_restart(self.key(sample)) and bool(now > np.quantile(since_turn, 0.25))

    def is_calm(self, samples: Ints) -> Mask:
        return self.trace.values[samples] <= self._calm_below
