"""Sudden moves of the loss: a spike up, or a collapse to zero."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.averaging import OPENING, is_smoothed, looks_independent
from trainwatch_core.stability.baseline import FEWEST_SAMPLES, block_of, by_block, surprising_sigmas
from trainwatch_core.stability.detector import Detector, held
from trainwatch_core.stability.evidence import Finding
from trainwatch_core.stability.smoothing import is_opening_climb, one_batch_may_reach

_LEAST_RISE = 0.25  # of the level, for a run that has no progress to give back
_ALWAYS_LARGE = 100  # times the level, however small beside a huge first loss
_ABSURD = 4  # times the sigmas of a spike
_EXTREMES_AMONG, _FEWEST_FOR_EXTREMES = 1024, 32
_FEWEST_FOR_A_RECORD, _LITTLE_NOISE = 48, 0.2  # samples; of the level
_RECORD_SHARE, _RECORD_MARGIN = 0.8, 2.2  # of the sigmas of a spike; times the largest jump so far
_RECENT_ALERTS = 64
_TAIL_AMONG, _TAIL_SHARE, _FEWEST_IN_TAIL = 8192, 16, 8  # the largest sixteenth of the jumps is their tail
_TAIL_LENGTHS = 0.25, 0.5  # one over the power
_BEYOND_NORMAL = 1.4  # times the jump that normal noise would have reached by now
_BEYOND_ANY_TAIL = 15  # times the second largest jump
_TAIL_ODDS = 2000  # against a healthy run's largest jump being called a spike
_TAIL_KNOWN_AT = 1024  # samples
_P95_SIGMAS = 1.645

_COLLAPSED = 1e-5  # of the level
_ZEROS, _LASTING, _BEYOND_CHANCE = 3, 5, 20  # in a row: for a warning, for critical, and where zeros are no news
_ZEROS_AMONG, _ROUNDING_AMONG = 128, 512
_CONVERGED_SHARE, _SMALL_SHARE = 1e-3, 0.1  # of the first loss
_NEAR_LAST_DIGIT = 20

_SPIKED = Finding("Loss spiked to {first} at {began} (normally {usual} ± {spread:rough}).")
_SPIKED_AND_PEAKED = Finding(
    "Loss spiked to {first} at {began} (normally {usual} ± {spread:rough}), and peaked at {peak}."
)
_PROVED_USUAL = Finding("The loss jumped to {peak} at {began}. Such jumps have since proved usual for this run.")
_FELL = Finding("Loss fell from {usual} to {now} at {began}.")


def _outgrows_normal_noise(sorted_jumps: Floats) -> bool:
    """Goes by the third largest, so that one or two real spikes do not count."""
    middle, upper_quartile = np.quantile(sorted_jumps, (0.5, 0.75))
    sigma = (upper_quartile - middle) / NormalDist().inv_cdf(0.75)
    expected = sigma * NormalDist().inv_cdf(1 - 3 / len(sorted_jumps))
    return bool(sorted_jumps[-3] - middle > _BEYOND_NORMAL * expected)


class LossSpike(Detector):
    """One value that is both a statistical surprise and large enough to undo much of the run's progress."""

    kind = "loss_spike"
    _has_looked_back = False

    def advance(self) -> None:
        super().advance()
        if len(self.trace) > _TAIL_KNOWN_AT and not self._has_looked_back:
            self._has_looked_back = True
            self.alerts[:] = [self._in_hindsight(alert) for alert in self.alerts]

    def _in_hindsight(self, alert: Alert) -> Alert:
        """A run's first samples cannot show how long its tail is, so a lone early spike is judged again."""
        sample = int(np.searchsorted(self.trace.keys, alert.began))
        if sample + self.calm_samples >= _TAIL_KNOWN_AT or alert.ended != self.key(sample + 1):
            return alert
        level = float(self.history.loss.level[self.block(sample)[0]])
        if not self.excused_as_long_tail(sample, level, known=_TAIL_KNOWN_AT):
            return alert
        return replace(alert, severity="info", evidence=_PROVED_USUAL.of(peak=float(self.trace.values[sample])))

    def _lines(self, blocks: Ints, for_records: bool = False) -> Floats:
        """`for_records` gives the lower line, for a jump that dwarfs all before it in a run of little noise."""
        loss = self.history.loss
        level, start = loss.level[blocks], loss.starting_level(blocks)
        sigmas = surprising_sigmas(blocks, self.thresholds.spike_sigmas)
        progress = np.maximum(start - level, 0)
        # In very noisy runs the ratio test sets no useful line, but far worse than untrained is always a surprise.
        absurd = np.maximum(loss.line(level, blocks, _ABSURD * sigmas, skewed=False), level + 2 * progress)
        surprise = np.minimum(loss.line(level, blocks, sigmas), absurd)
        if for_records:
            is_calm = (blocks >= _FEWEST_FOR_A_RECORD) & (loss.noise[blocks] < _LITTLE_NOISE * level)
            plain = loss.line(level, blocks, _RECORD_SHARE * sigmas, skewed=False)
            surprise = np.where(is_calm, np.minimum(surprise, plain), surprise)
        size = np.minimum(self.thresholds.spike_share * progress, np.where(level > 0, _ALWAYS_LARGE * level, np.inf))
        line: Floats = np.maximum(surprise, level + np.maximum(size, _LEAST_RISE * np.abs(level)))
        line = np.where(blocks >= FEWEST_SAMPLES, line, _ALWAYS_LARGE * level)
        return np.where(line > level, line, np.inf)

    def suspects(self, start: int, stop: int) -> Mask:
        lines = by_block(np.arange(start, stop), lambda blocks: self._lines(blocks, for_records=True))
        return self.trace.values[start:stop] > lines

    def confirm(self, sample: int) -> Alert | None:
        loss, block = self.history.loss, self.block(sample)
        level, value = float(loss.level[block[0]]), float(self.trace.values[sample])
        line = float(self._lines(block)[0])
        if value <= line and not self._is_a_record(sample, value - level):
            return None
        if (
            self.excused_as_usual_extreme(sample, value - level)
            or self.excused_as_long_tail(sample, level, known=sample)
            or self.excused_as_wide_in_ratios(sample, level)
            or self.excused_as_averaging(sample, level)
        ):
            return None
        self._calm_below = level + (line - level) / 2
        self._figures = {"first": value, "peak": value, "usual": level, "spread": 2 * float(loss.noise[block[0]])}
        return self.begin(sample, sample, _SPIKED.of(**self._figures))

    def _is_a_record(self, sample: int, jump: float) -> bool:
        recent = np.arange(max(1, sample - _TAIL_AMONG), sample)
        largest = (self.trace.values[recent] - self.history.loss.level[block_of(recent)]).max()
        return bool(jump > _RECORD_MARGIN * largest)

    def excused_as_wide_in_ratios(self, sample: int, level: float) -> bool:
        """Where one batch in twenty is at five times the level, one in thousands is at a hundred times."""
        recent = np.arange(max(1, sample - _TAIL_AMONG), sample)
        if len(recent) < _FEWEST_FOR_EXTREMES or level <= 0:
            return False
        ratio = np.quantile(self.trace.values[recent] / self.history.loss.level[block_of(recent)], 0.95)
        level = max(level, float(self.history.loss.slow[self.block(sample)[0]]))  # in such noise the quick level wavers
        sigmas = -NormalDist().inv_cdf(1 / (_TAIL_ODDS * sample))
        is_alone = self.trace.values[sample - 1] < level * ratio**2
        return bool(is_alone and self.trace.values[sample] < level * ratio ** (sigmas / _P95_SIGMAS))

    def excused_as_long_tail(self, sample: int, level: float, known: int) -> bool:
        """Where the largest jumps so far fall off as slowly as a power does, a far larger one is bound to come."""
        recent = np.arange(max(1, known - _TAIL_AMONG), known)
        recent = recent[recent != sample]
        if len(recent) < _FEWEST_FOR_EXTREMES or level <= 0 or self.trace.values[sample - 1] > 2 * level:
            return False
        levels = self.history.loss.level[block_of(recent)]
        jumps = np.sort(self.trace.values[recent] / levels - 1)
        tail = jumps[-max(_FEWEST_IN_TAIL, len(jumps) // _TAIL_SHARE) :]
        if not tail[0] > 0 or not _outgrows_normal_noise(jumps):
            return False
        # Hill's estimate, from the median so that an earlier real spike does not lengthen the tail.
        length = float(np.median(np.log(tail / tail[0]))) / np.log(2)
        reach = tail[0] * (len(tail) * _TAIL_ODDS * max(1, sample / len(recent))) ** np.clip(length, *_TAIL_LENGTHS)
        reach = min(reach, _BEYOND_ANY_TAIL * tail[-2])
        return bool(self.trace.values[sample] / level - 1 < reach)

    def excused_as_averaging(self, sample: int, level: float) -> bool:
        """An average is still climbing to its true level, or has started afresh with an epoch."""
        values = self.trace.values
        if sample < OPENING // 4 or not is_smoothed(values[:sample]) or looks_independent(values[:sample]):
            return False
        is_gradual = values[sample] - values[sample - 1] < (values[sample] - level) / 2
        if is_gradual and is_opening_climb(values[: sample + 1], sample):
            return True
        return bool(values[sample] < one_batch_may_reach(values[:sample], level))

    def excused_as_usual_extreme(self, sample: int, jump: float) -> bool:
        """The loss has lately jumped half as far without an alert. Where few batches err, quantiles do not show it."""
        recent = np.arange(max(1, sample - _EXTREMES_AMONG), sample)
        if len(recent) < _FEWEST_FOR_EXTREMES:
            return False
        jumps = self.trace.values[recent] - self.history.loss.level[block_of(recent)]
        keys = self.trace.keys[recent]
        for alert in self.alerts[-_RECENT_ALERTS:]:
            jumps[(keys >= alert.began) & (keys <= (alert.ended or 0))] = 0
        third_largest = float(np.sort(jumps)[-3])
        return jump < 2 * third_largest

    def follow(self, start: int, stop: int) -> None:
        peak = float(self.trace.values[start:stop].max())
        if peak > self._figures["peak"]:
            self._figures["peak"] = peak
            self.revise(evidence=_SPIKED_AND_PEAKED.of(**self._figures))

    def is_calm(self, samples: Ints) -> Mask:
        return self.trace.values[samples] <= self._calm_below


class LossCollapse(Detector):
    """A loss that was clearly positive is suddenly zero: labels are masked, or a NaN is being logged as 0."""

    kind = "loss_collapse"

    def _is_zero(self, samples: Ints) -> Mask:
        return np.abs(self.trace.values[samples]) <= _COLLAPSED * self.history.loss.slow[block_of(samples)]

    def suspects(self, start: int, stop: int) -> Mask:
        return held(self._is_zero, start, stop, _ZEROS)

    def confirm(self, sample: int) -> Alert | None:
        zeros = self._is_zero(np.arange(max(1, sample + 1 - _ZEROS_AMONG), sample + 1))
        streak = len(zeros) if zeros.all() else int(np.argmin(zeros[::-1]))
        onset = sample - streak + 1
        level = float(self.history.loss.level[self.block(onset)[0]])
        if self.excused_as_converged(onset, sample, level):
            self.excuse(sample)
            return None
        if self.excused_as_sporadic(zeros, streak):
            return None
        self._zero_below = _COLLAPSED * level
        return self.begin(onset, sample, _FELL.of(usual=level, now=float(self.trace.values[onset])))

    def excused_as_converged(self, onset: int, sample: int, level: float) -> bool:
        """The loss was next to nothing already, or so small that the log rounds it to zero."""
        start = abs(self.history.loss.starting_level(self.block(onset))[0])
        distinct = np.unique(self.trace.values[max(0, onset - _ROUNDING_AMONG) : sample + 1])
        last_digit = np.diff(distinct).min(initial=np.inf)
        is_rounded = level < min(_NEAR_LAST_DIGIT * last_digit, _SMALL_SHARE * start)
        return bool(level <= _CONVERGED_SHARE * start or is_rounded)

    def excused_as_sporadic(self, zeros: Mask, streak: int) -> bool:
        """Where some batches have no labels, a few in a row may be chance."""
        return bool(zeros[:-streak].any()) and streak < _BEYOND_CHANCE

    def follow(self, start: int, stop: int) -> None:
        """A few batches without labels are no reason to cancel a job."""
        assert self.onset is not None
        if self.alerts[-1].severity != "critical":
            calm = self.is_calm(np.arange(self.onset, min(stop, self.onset + _LASTING)))
            last = self.onset + (int(np.argmax(calm)) if calm.any() else len(calm)) - 1
            if last - self.onset + 1 >= _LASTING or self.steps_between(self.onset, last) >= 2 * _LASTING:
                self.revise(severity="critical")

    def is_calm(self, samples: Ints) -> Mask:
        return np.abs(self.trace.values[samples]) > self._zero_below
