"""Keeps the last few batches, and writes them only around a loss that is unusual or not finite."""

import math
import statistics
from collections import deque
from itertools import pairwise
from typing import NamedTuple

from trainwatch_core.recording.batch_items import BatchItems
from trainwatch_core.recording.measurement import Fields, Measurement
from trainwatch_core.recording.rows import training_loss_among

_STEP_BYTES = 256_000  # past this, a step's oldest micro-batches are forgotten
_STEPS_BEFORE = 2
_LONGEST_STREAK = 3
_LOSSES_KEPT, _LOSSES_FOR_LEVEL, _FEWEST_LOSSES = 64, 9, 5
_UNUSUAL_JITTERS, _UNUSUAL_SHARE = 4, 0.05  # a loss must be above its level by both
_STANDS_OUT = 1.5
# So that a wild run does not copy its data set into the log: a store of writes, and the steps that earn one more.
_MOST_WRITES, _STEPS_PER_WRITE = 30, 100


class MicroBatch(NamedTuple):
    items: BatchItems
    loss: BatchItems | None = None  # its part of the step's loss, and that for each of its labels


class Batches:
    """The training thread's side."""

    def __init__(self) -> None:
        self._current: deque[MicroBatch] = deque()
        self._bytes = 0
        self._selector = _BatchSelector()

    @property
    def has_any(self) -> bool:
        return bool(self._current)

    def add(self, batch: MicroBatch) -> None:
        self._current.append(batch)
        self._bytes += batch.items.byte_count
        while self._bytes > _STEP_BYTES and len(self._current) > 1:
            self._bytes -= self._current.popleft().items.byte_count

    def end_step(self) -> list[Measurement]:
        step = _StepBatches(list(self._current), self._bytes, self._selector)
        self._current, self._bytes = deque(), 0
        return [step] if step.batches else []


class _StepBatches(Measurement):
    def __init__(self, batches: list[MicroBatch], byte_count: int, selector: "_BatchSelector") -> None:
        self.batches = batches
        self.byte_count = byte_count
        self._selector = selector

    def is_ready(self) -> bool:
        return all(part.is_ready() for batch in self.batches for part in batch if part is not None)

    def events(self, fields: Fields) -> list[Fields]:
        own_losses = [batch.loss.values()[0] for batch in self.batches if batch.loss]
        loss = sum(own_losses) if own_losses else fields.get(training_loss_among(fields) or "")
        return [] if loss is None else self._selector.judge(_StepWithLoss(fields.get("step"), loss, self.batches))


class _StepWithLoss(NamedTuple):
    step: int | None
    loss: float
    batches: list[MicroBatch]

    def event(self, is_unusual: bool) -> Fields:
        chosen = self._suspects() if is_unusual else self.batches
        items = [item for batch in chosen for item in batch.items.values()]
        return {"event": "batch", "step": self.step, "value": self.loss, "unusual": is_unusual, "items": items}

    def _suspects(self) -> list[MicroBatch]:
        """Where each micro-batch's own loss is known: those that stand out, the worst first."""
        losses = [batch.loss.values()[1] for batch in self.batches if batch.loss]
        if len(losses) < len(self.batches):
            return self.batches
        if broken := [batch for batch, loss in zip(self.batches, losses, strict=True) if not math.isfinite(loss)]:
            return broken
        worst_first = sorted(range(len(losses)), key=losses.__getitem__, reverse=True)
        outstanding = [place for place in worst_first if losses[place] > _STANDS_OUT * min(losses)]
        return [self.batches[place] for place in outstanding or worst_first]


class _BatchSelector:
    """The writer's side, where the losses are known."""

    def __init__(self) -> None:
        self._losses: deque[float] = deque(maxlen=_LOSSES_KEPT)
        self._unwritten: deque[_StepWithLoss] = deque(maxlen=_STEPS_BEFORE)
        self._streak = 0
        self._writes_left: float = _MOST_WRITES
        self._was_finite = True

    def judge(self, seen: _StepWithLoss) -> list[Fields]:
        is_finite = math.isfinite(seen.loss)
        is_unusual = not is_finite or self._is_unusual(seen.loss)
        has_broken, self._was_finite = self._was_finite and not is_finite, is_finite
        if is_finite:
            self._losses.append(seen.loss)
        self._streak = self._streak + 1 if is_unusual else 0
        self._writes_left = min(_MOST_WRITES, self._writes_left + 1 / _STEPS_PER_WRITE)
        is_due = 0 < self._streak <= _LONGEST_STREAK and self._writes_left >= 1
        # A NaN matters most, so it may borrow.
        if not (is_due or (has_broken and self._writes_left > -_MOST_WRITES)):
            self._unwritten.append(seen)
            return []
        self._writes_left -= 1
        events = [*(earlier.event(False) for earlier in self._unwritten), seen.event(True)]
        self._unwritten.clear()
        return events

    def _is_unusual(self, loss: float) -> bool:
        if len(self._losses) < _FEWEST_LOSSES:
            return False
        level = statistics.median(list(self._losses)[-_LOSSES_FOR_LEVEL:])
        if loss == 0:  # as when every label is masked
            return level != 0
        if loss - level <= _UNUSUAL_SHARE * abs(level):
            return False
        jitter = statistics.median(abs(after - before) for before, after in pairwise(self._losses))
        return loss - level > _UNUSUAL_JITTERS * jitter
