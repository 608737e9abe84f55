"""Goes along the numbers of one line, and gives each its part from the text around it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from trainwatch_core import names
from trainwatch_core.formats.console import labels
from trainwatch_core.formats.console.report import Layout
from trainwatch_core.names.spelling import word_set

_NOT_METRICS = word_set("cuda pid v_num line rank gpu device fold seed shape worker process node run trial")
_AMOUNTS = word_set("tok token tokens sample samples examples images seen")  # they count up, but are not the step
_MOST_WORDS = 6
_MOST_WORDS_UNASSIGNED = 3
_MOST_WORDS_OF_A_COUNT = 2
_THOUSAND = re.compile(r"[kK]\b")

# How far each kind of counter is trusted where a line has several. The lowest wins.
_CHOSEN, _GLOBAL, _STEP, _FRACTION, _BATCH, _DECIMAL = range(6)


class _Counter(NamedTuple):
    trust: int
    slot: int
    word: str


class NumberLabeller:
    def __init__(self, texts: Sequence[str], is_whole: Sequence[bool], step_key: str | None) -> None:
        self.layout = Layout()
        self.opening = "".join(texts)  # the text before the first metric's name
        self._texts, self._is_whole = texts, is_whole
        self._step_key = names.plain(step_key) if step_key else None
        self._counters: list[_Counter] = []
        self._has_figure = False  # whether we have passed a metric that could not be a counter
        self._previous = ""  # the metric in the slot before
        self._awaited = ""  # a metric that was named before its counter
        self._in_validation = self._follows_validation = False
        for slot in range(len(is_whole)):
            self._previous = self._read(slot)
        self._choose_counter()

    def _read(self, slot: int) -> str:
        text = self._texts[slot]
        if slot and self._is_fraction(slot - 1):
            return ""
        if text.strip() == "(" and self._previous:
            self.layout.averages[self._previous] = slot
            return ""
        phrase = labels.phrase_before(text, slot > 0)
        if self._counts(slot, phrase):
            self._awaited = labels.metric_before_counter(phrase)
            return ""
        name = self._name(slot, phrase)
        self._awaited = ""
        is_excluded = labels.counter_word(phrase) in _NOT_METRICS or phrase in _NOT_METRICS
        label = phrase or labels.name_after(self._texts[slot + 1])
        is_amount = not _AMOUNTS.isdisjoint(names.words(label))
        if self._is_whole[slot] and not (is_excluded or is_amount or names.classify(name).role):
            self.layout.candidates[slot] = label
        return self._add_metric(slot, name) if name and not (is_excluded and self._is_whole[slot]) else ""

    def _is_fraction(self, slot: int) -> bool:
        return slot + 1 < len(self._is_whole) and self._texts[slot + 1].strip() in ("/", "of", "out of", "]/[")

    def _counts(self, slot: int, phrase: str) -> bool:
        """Take note of a step or an epoch."""
        is_fraction, is_whole = self._is_fraction(slot), self._is_whole[slot]
        if is_fraction:
            phrase = phrase.partition("/")[0]  # `step/max_steps: 10/500`
        kind, word = labels.counter_kind(phrase), labels.counter_word(phrase)
        if self._step_key and f"_{names.plain(phrase)}".endswith(f"_{self._step_key}"):
            self._counters.append(_Counter(_CHOSEN, slot, word))
        elif kind == "epoch" or self._opens_place_in_epoch(slot, phrase):
            self._take_epoch(slot)
        elif kind == "global":
            self._counters.append(_Counter(_GLOBAL, slot, "step"))
        # After the loss, `steps: 1000` may be a setting and `batch 16` a size, but `step: 10` is neither.
        elif kind and is_whole and (not self._has_figure or is_fraction or (kind == "step" and word[-1] != "s")):
            self._counters.append(_Counter(_STEP if kind == "step" else _BATCH, slot, word.removesuffix("s")))
        elif kind == "step" and not self.layout.metrics:
            self._counters.append(_Counter(_DECIMAL, slot, word))
        elif is_whole and self._is_unnamed_count(slot, phrase):
            self._counters.append(_Counter(_FRACTION, slot, ""))
        else:
            return False
        return True

    def _opens_place_in_epoch(self, slot: int, phrase: str) -> bool:
        """The first number in `Train: 3 [40/1251]`, `[3/5][50/1583]` and `[3, 2000]`."""
        if self.layout.epoch is not None or self._has_figure or not self._is_whole[slot]:
            return False
        following = slot + 1 + self._is_fraction(slot)
        if following >= len(self._is_whole) or not self._is_whole[following]:
            return False
        between = self._texts[following].replace(" ", "")
        if self._is_fraction(following):
            return between == "][" or (between == "[" and phrase.lower() in labels.TRAINING_WORDS)
        return between == "," and self._texts[slot].rstrip().endswith("[") and self._texts[following + 1][:1] == "]"

    def _is_unnamed_count(self, slot: int, phrase: str) -> bool:
        if not self._is_fraction(slot):
            return self.layout.epoch == slot - 1 and self._texts[slot].strip() in (",", "][") and not self._has_figure
        if names.classify(phrase).role or labels.counter_word(phrase) in _NOT_METRICS:
            return False
        return not self._has_figure or (not phrase and self._texts[slot].rstrip().endswith("["))

    def _take_epoch(self, slot: int) -> None:
        if self.layout.epoch is None:
            self.layout.epoch, self.layout.has_decimal_epoch = slot, not self._is_whole[slot]
            self.layout.epochs = slot + 1 if self._is_fraction(slot) else None

    def _name(self, slot: int, phrase: str) -> str:
        text, name = self._texts[slot], labels.metric_name(phrase)
        if not phrase:
            follows_divider = text.rstrip().endswith(("|", ",")) and slot > 0
            return self._awaited or (labels.name_after(self._texts[slot + 1]) if follows_divider else "")
        if name.lower() in labels.EVALUATION_WORDS | labels.TRAINING_WORDS:  # `loss: train 2.1, valid 3.4`
            subject = (
                self._previous.split()[-1] if self._previous else labels.phrase_before(text.rpartition(name)[0], False)
            )
            return f"{name} {subject}" if names.classify(subject).role else ""
        if self._is_whole[slot] and self._is_fraction(slot):
            return ""
        most = _MOST_WORDS_OF_A_COUNT if self._is_whole[slot] else _MOST_WORDS_UNASSIGNED
        return name if len(name.split()) <= (_MOST_WORDS if labels.is_assigned(text) else most) else ""

    def _add_metric(self, slot: int, name: str) -> str:
        before = self._texts[slot].rpartition(name)[0]
        if self._has_figure:
            name = self._in_its_part(name, before)
        elif names.classify(name).role or not self._is_whole[slot]:
            self._has_figure = True
            self.opening = " ".join([*self._texts[:slot], before])
            # In `val Loss: 0.5 Acc: 0.9` the first name speaks for the rest.
            self._in_validation = " " in name and names.is_validation(name)
        self._follows_validation |= names.is_validation(name)
        self.layout.metrics.setdefault(name, slot)
        return name if self.layout.metrics[name] == slot else ""

    def _in_its_part(self, name: str, before: str) -> str:
        """`train: loss 0.5 acc 0.9 | val: loss 0.6 acc 0.8` has two parts, with the same names in each."""
        said = set(names.words(before))
        if labels.TRAINING_WORDS & {*said, *names.words(name)}:
            self._in_validation = False
        elif said & labels.EVALUATION_WORDS:
            self._in_validation = True
        is_repeated = name in self.layout.metrics and self._follows_validation
        is_of_both = names.classify(name).role in ("lr", "grad_norm", "bookkeeping", "memory")
        if (self._in_validation or is_repeated) and not names.is_validation(name) and not is_of_both:
            return names.VALIDATION_PREFIX + name
        return name

    def _choose_counter(self) -> None:
        layout = self.layout
        counters = [counter for counter in self._counters if counter.trust == _CHOSEN or not self._step_key]
        if layout.epoch is not None:  # `update 0.44` beside an epoch is a share of it
            counters = [counter for counter in counters if counter.trust != _DECIMAL]
        if self._step_key or counters:
            layout.candidates = {}
        if not counters:
            return
        trust, layout.step, layout.counter = min(counters)
        layout.total = layout.step + 1 if self._is_fraction(layout.step) else None
        layout.counts_batches = trust == _FRACTION or layout.counter in ("batch", "minibatch")
        layout.step_unit = 1000 if _THOUSAND.match(self._texts[layout.step + 1]) else 1
