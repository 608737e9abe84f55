"""Gradient norms against their own past. Their absolute size depends on the model, and says nothing."""

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.baseline import FEWEST_SAMPLES, block_of, by_block, surprising_sigmas
from trainwatch_core.stability.detector import Detector, held
from trainwatch_core.stability.evidence import Finding
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.reinforcement import ALL_GROUPS

_SUSTAINED, _WITHIN = 3, 5
_WARM_UP = 64
_BURST_SIGMAS = 4
_FAR_WORSE = 1.5  # times the first loss
_CALM_SHARE = 1 / 3  # of the growth that raises the alert
_LOSS_SAMPLES = 16

_TINY_SAMPLES = 5
_TINY_SAMPLES_IN_RL = 30  # GRPO has no gradient when all rewards are equal
_FRESH, _REVIEW_EVERY = 8, 256  # a streak is looked at while it is new, and now and then afterwards
_SPORADIC_TIMES = 3
_CONVERGED_SHARE = 0.02  # of the first loss
_RECOVERED = 10  # times the line

_GREW = Finding("Gradient norm up {factor:rough}× since {began} ({usual} → {now}).")
_VANISHED = Finding("Gradient norm is {now} since {began}, from {usual}.")
_NEVER_ANY = Finding("Gradient norm is {now} since {began}.")


class ExplodingGradients(Detector):
    """A burst far above the recent level, or a drift far above the earlier one while the loss gets no better."""

    kind = "exploding_gradients"

    def _burst_lines(self, blocks: Ints) -> Floats:
        norms = self.history.grad_norm
        level = norms.slow[blocks]
        surprise = norms.line(level, blocks, surprising_sigmas(blocks, _BURST_SIGMAS))
        lines = np.maximum(surprise, self.thresholds.gradient_growth * level)
        return np.where((blocks >= FEWEST_SAMPLES) & (level > 0), lines, np.inf)

    def _is_burst(self, samples: Ints) -> Mask:
        return self.trace.values[samples] > by_block(samples, self._burst_lines)

    def _dwarfs_the_first(self, samples: Ints) -> Mask:
        """A run that fails at once has no baseline but its first norm."""
        first = self.trace.values[0]
        above: Mask = (
            (samples < _WARM_UP) & (first > 0) & (self.trace.values[samples] > self.thresholds.gradient_growth * first)
        )
        return above

    def _earlier(self, blocks: Ints) -> Floats:
        return self.history.grad_norm.highest_earlier(blocks)

    def suspects(self, start: int, stop: int) -> Mask:
        samples = np.arange(start, stop)
        blocks = block_of(samples)
        refreshed = np.flatnonzero((samples >= _WARM_UP) & (blocks != block_of(samples - 1)))
        earlier, level = self._earlier(blocks[refreshed]), self.history.grad_norm.level[blocks[refreshed]]
        found = held(self._is_burst, start, stop, _SUSTAINED, _WITHIN)
        if start < _WARM_UP:
            found |= held(self._dwarfs_the_first, start, stop, _SUSTAINED)
        found[refreshed] |= (earlier > 0) & (level > self.thresholds.gradient_growth / 2 * earlier)
        return found

    def confirm(self, sample: int) -> Alert | None:
        norms, block = self.history.grad_norm, self.block(sample)
        if held(self._is_burst, sample, sample + 1, _SUSTAINED, _WITHIN)[0]:
            usual = float(norms.slow[block[0]])
            now = float(self.trace.values[sample - _SUSTAINED + 1 : sample + 1].max())
            if self.excused_as_taking_off(sample):
                return None
        elif sample < _WARM_UP:
            usual, now = float(self.trace.values[0]), float(self.trace.values[sample])
            if not self._loss_is_far_above_its_first(sample):
                return None
        else:
            usual, now = float(self._earlier(block)[0]), float(norms.level[block[0]])
            is_over = self.trace.values[sample] < now / 2
            if is_over or self.excused_as_harmless_drift(sample, now / usual):
                self.excuse(sample)
                return None
        if self.excused_as_warm_restart(sample, now / usual):
            self.excuse(sample)
            return None
        onset = self.rose_at(sample, usual * min(2, (now / usual) ** 0.5), sample // 2)
        self._calm_below = usual * self.thresholds.gradient_growth * _CALM_SHARE
        return self.begin(onset, sample, _GREW.of(factor=now / usual, usual=usual, now=now))

    def excused_as_taking_off(self, sample: int) -> bool:
        """Gradients grow as a new model leaves its first plateau, and then the loss is falling."""
        return sample < _WARM_UP and self._loss_change(sample // 2, sample) < 0

    def excused_as_harmless_drift(self, sample: int, growth: float) -> bool:
        """Norms creep up under weight decay, or as the model sharpens, while the loss gets no worse."""
        return not self._is_vast(growth) and self._loss_change(sample // 2, sample) <= 0

    def excused_as_warm_restart(self, sample: int, growth: float) -> bool:
        """A learning rate that comes back up lifts the norms with it."""
        return not self._is_vast(growth) and self.history.follows_lr_restart(self.key(sample))

    def _is_vast(self, growth: float) -> bool:
        return growth >= self.thresholds.gradient_growth**2

    def _loss_is_far_above_its_first(self, sample: int) -> bool:
        losses = self.history.loss.before(self.key(sample), _WARM_UP)
        if self.history.roles.adversarial or len(losses) < FEWEST_SAMPLES:
            return False
        return bool(losses[-2:].min() > _FAR_WORSE * losses[0] > 0)

    def _loss_change(self, then: int, now: int) -> float:
        """Above zero if the loss has got worse by more than its noise; also where there is no loss to ask."""
        old, new = (self.history.loss.before(self.key(sample), _LOSS_SAMPLES) for sample in (then, now))
        if self.history.roles.adversarial or len(old) == 1:
            return 0
        if not len(old):
            return 1
        return float(np.median(new) - np.median(old) - np.median(np.abs(np.diff(old))))

    def is_calm(self, samples: Ints) -> Mask:
        return self.trace.values[samples] <= self._calm_below


class VanishingGradients(Detector):
    """Norms that have fallen to next to nothing, though the loss has not."""

    kind = "vanishing_gradients"

    def _is_tiny(self, samples: Ints) -> Mask:
        earlier = by_block(samples, lambda blocks: np.nan_to_num(self.history.grad_norm.earlier(blocks)))
        tiny: Mask = np.abs(self.trace.values[samples]) <= self.thresholds.gradient_decay * earlier
        return tiny

    @property
    def _needed(self) -> int:
        return _TINY_SAMPLES_IN_RL if self.history.roles.adversarial else _TINY_SAMPLES

    def suspects(self, start: int, stop: int) -> Mask:
        found = held(self._is_tiny, start, stop, self._needed)
        if found.any():
            is_review = np.arange(start, stop) % _REVIEW_EVERY == 0
            found &= ~held(self._is_tiny, start, stop, self._needed + _FRESH) | is_review
        return found

    def confirm(self, sample: int) -> Alert | None:
        usual = float(self.history.grad_norm.earlier(self.block(sample))[0])
        onset = sample - self._needed + 1
        if (
            self.excused_as_converged(sample, usual)
            or self.excused_as_never_computed(sample, usual)
            or self.excused_as_sporadic(onset)
            or self.excused_as_explained(sample)
        ):
            return None
        self._calm_above = _RECOVERED * self.thresholds.gradient_decay * usual
        finding = _VANISHED if usual > 0 else _NEVER_ANY
        if self.history.roles.kind == "rl":
            finding = Finding(finding.sentence, KINDS["no_reward_spread"].advice)
        return self.begin(onset, sample, finding.of(now=float(self.trace.values[sample]), usual=usual))

    def _recent_losses(self, sample: int) -> Floats:
        return self.history.loss.before(self.key(sample), self._needed - 1)

    def excused_as_converged(self, sample: int, usual: float) -> bool:
        """A loss of next to nothing has no gradient. If it collapsed, that has its own alert."""
        losses = self._recent_losses(sample)
        if not (usual > 0 and len(losses)):
            return False
        seen = len(self.history.loss.before(self.key(sample), FEWEST_SAMPLES + 1))
        start = self.history.loss.starting_level(np.array([seen - 1]))[0]
        return bool(0 <= np.median(losses) < _CONVERGED_SHARE * start)

    def excused_as_never_computed(self, sample: int, usual: float) -> bool:
        """Some trainers log 0 for a norm that they never compute, while the loss moves."""
        losses = self._recent_losses(sample)
        return not usual > 0 and (len(losses) < 2 or bool(np.ptp(losses) > 0))

    def excused_as_explained(self, sample: int) -> bool:
        """Equal rewards give no gradient, nor does a loss that was always zero. Each has its own alert and advice."""
        history, key = self.history, self.key(sample)
        if history.roles.kind != "rl":
            losses = history.loss.before(key)
            return len(losses) > 0 and not losses.any()
        shares = history.logged(history.roles.zero_std_share).before(key, 1)
        spreads = history.logged(history.roles.reward_std).before(key, 1)
        return bool((shares >= ALL_GROUPS).any() or (spreads == 0).any())

    def excused_as_sporadic(self, onset: int) -> bool:
        """A hinge loss, or GRPO, has no gradient for some batches."""
        if onset <= _WARM_UP:
            return False
        earlier = np.arange(max(1, onset - _REVIEW_EVERY), onset - _FRESH)
        return bool(self._is_tiny(earlier).sum() >= _SPORADIC_TIMES)

    def is_calm(self, samples: Ints) -> Mask:
        return self.trace.values[samples] > self._calm_above
