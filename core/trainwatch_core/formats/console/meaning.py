"""Decides what kind of line this is: a report, a heading, a bar, or prose, settings and source code."""

import re
from collections.abc import Sequence

from trainwatch_core import names
from trainwatch_core.formats.console import labels
from trainwatch_core.formats.console.line import Line
from trainwatch_core.formats.console.report import Layout, LineKind
from trainwatch_core.formats.console.slots import NumberLabeller
from trainwatch_core.names.spelling import word_set

_SOURCE_CODE = re.compile(
    r"\{[\w.\[\]()]+(?::[\d.,<>]*[defg%]?)?\}|%[\d.]*[df]\b[^%]*['\"]|\b(?:print|range|self\.\w+)\(|[\w)] == \w"
    r"|^\s*(?:# |def |if .*:$|for \w+ in |return |assert |import |File \")|(?:Namespace|Config|Arguments)\(\w+="
)
_LOG_LEVEL = re.compile(r"\b(?:INFO|DEBUG|WARNING)\b")
_OVERFLOW = re.compile(r"overflow\b.{0,200}(?:skipping step|ignoring gradient)", re.IGNORECASE)
_NEW_SCALE = re.compile(r"(?:reducing|scale) to:? *$", re.IGNORECASE)
_SETTING = re.compile(r"batch.?size|\bseed\b|weight.decay|workers|(?:output|save|data|log).(?:dir|path)")
_LOSS = re.compile(r"loss(?!.?(?:scal|weight))", re.IGNORECASE)
_BOX_CELL = re.compile(r"\s*\| *([A-Za-z](?: *+[\w/().-])*+) *\| *+([^\s|]*) *\|\s*")
_BORDER = re.compile(r"\s*-{10,}\s*")

# A line that opens with one of these repeats what was reported, or tells of another time.
_RECALLING = word_set(
    "best wandb summary saving saved save improved improve decreased loaded loading resume resuming resumed restored"
    " restoring stopping stopped checkpoint lowest"
)
_OF_TRAINING_BARS = labels.TRAINING_WORDS | word_set("epoch epochs step steps iter iteration iterations finetuning")
_MOST_WORDS_IN_AN_OPENING = 8
_MOST_WORDS_IN_A_PHASE = 4
_MOST_WORDS_BESIDE_A_FRACTION = 2
_FEWEST_UNREAD_DECIMALS = 3


def lay_out(line: Line, step_key: str | None) -> Layout | None:
    """None for a line that says nothing about training."""
    if _OVERFLOW.search(line.body):
        scales = [slot for slot, text in enumerate(line.texts[:-1]) if _NEW_SCALE.search(text)]
        return Layout(LineKind.OVERFLOW, {"loss_scale": scales[0]} if scales else {})
    if _BORDER.fullmatch(line.body):
        return Layout(LineKind.BORDER)
    if cell := _BOX_CELL.fullmatch(line.body):
        if len(line.is_whole) == 1 and line.texts[1].strip() == "|":
            return Layout(LineKind.CELL, {cell[1]: 0}, label=cell[1])
        if not cell[2] and cell[1].endswith("/"):
            return Layout(LineKind.CELL, label=cell[1])
    return None if _SOURCE_CODE.search(line.body) else from_texts(line.texts, line.is_whole, step_key)


def from_texts(texts: Sequence[str], is_whole: Sequence[bool], step_key: str | None) -> Layout | None:
    slots = NumberLabeller(texts, is_whole, step_key)
    layout, text = slots.layout, " ".join(texts)
    opening = re.findall(r"[^\W\d]+", _LOG_LEVEL.split(slots.opening)[-1].lower())
    if any(labels.counter_kind(word) for word in opening):  # `val_step 3`
        opening += [part for word in opening if labels.counter_kind(word) for part in word.split("_")[:-1]]
    layout.is_evaluation = _says_evaluation(opening)
    layout.is_dictionary = text.rstrip().endswith("}")
    layout.is_terse = len(opening) <= _MOST_WORDS_IN_AN_OPENING and len(_SETTING.findall(text)) <= 1
    layout.mentions_loss = bool(_LOSS.search(text))
    if _recalls(layout, opening):
        return None
    layout.has_decimals = not all(is_whole[slot] for slot in layout.metrics.values())
    if layout.has_decimals or layout.roles:
        return _as_report(layout)
    if is_whole.count(False) >= (1 if layout.mentions_loss else _FEWEST_UNREAD_DECIMALS):
        return Layout(LineKind.UNREAD, mentions_loss=layout.mentions_loss)
    return _as_heading(layout, opening, has_numbers=bool(is_whole))


def _says_evaluation(opening: list[str]) -> bool:
    """The last word on it counts, as the name of a logger comes first: `[train] Validation: loss 0.3`."""
    said = [word for word in opening if word in labels.EVALUATION_WORDS or word in labels.TRAINING_WORDS]
    return bool(said) and said[-1] in labels.EVALUATION_WORDS


def _recalls(layout: Layout, opening: list[str]) -> bool:
    first_name = names.words(next(iter(layout.metrics), ""))
    said = {*opening, *(() if layout.has_counter and layout.losses else first_name)}
    return bool(said & _RECALLING) or ("final" in {*said, *first_name} and not layout.validates)


def _as_report(layout: Layout) -> Layout:
    is_telling = bool(layout.roles & {"loss", "grad_norm", "reward"}) or layout.ends_training
    is_framed = layout.has_counter or (layout.is_dictionary and layout.has_decimals)
    layout.is_plain = is_telling and layout.is_terse and is_framed
    if not layout.losses and "reward" not in layout.roles:
        layout.candidates = {}
    elif layout.epoch is not None:  # the epoch will do, unless something before the figures counts faster
        first = min(slot for slot in layout.metrics.values() if slot not in layout.candidates)
        layout.candidates = {slot: name for slot, name in layout.candidates.items() if layout.epoch < slot < first}
    return layout


def _as_heading(layout: Layout, opening: list[str], has_numbers: bool) -> Layout | None:
    if layout.step is None and layout.epoch is not None:  # `(epoch 3, total_steps 2560)`
        counted = (slot for slot, name in layout.candidates.items() if names.plain(name).startswith("total_"))
        layout.step = next(counted, None)
    layout.kind, layout.metrics, layout.candidates = LineKind.HEADING, {}, {}
    if layout.has_counter:  # `Round 3/50` is a heading. `Writing example 5 of 90` and `size: [64, 64]` are not.
        is_named = layout.counter or any(map(labels.counter_kind, opening))
        is_bare = layout.total is not None and len(opening) <= _MOST_WORDS_BESIDE_A_FRACTION
        return layout if layout.is_terse and (is_named or is_bare) else None
    names_a_phase = layout.is_evaluation or not labels.TRAINING_WORDS.isdisjoint(opening)
    return layout if names_a_phase and not has_numbers and len(opening) <= _MOST_WORDS_IN_A_PHASE else None


def with_frame(layout: Layout | None, line: Line, step_key: str | None) -> Layout | None:
    """Add what the prefix, the date and the progress bar say."""
    if line.bar and line.done is None:  # it counts bytes
        return None
    if line.bar:
        layout = _with_bar(layout or Layout(LineKind.BAR), line, step_key)
    if layout:
        layout.rank, layout.date = line.rank, line.date if layout.kind is LineKind.REPORT else ()
    return layout


def _with_bar(layout: Layout, line: Line, step_key: str | None) -> Layout | None:
    if layout.kind is not LineKind.REPORT:
        layout = Layout(LineKind.BAR, epoch=layout.epoch, is_evaluation=layout.is_evaluation)
    layout.done, layout.of, layout.candidates = line.done, line.of, {}
    layout.is_plain = layout.is_plain or "loss" in layout.roles
    if line.bar == "keras":
        layout.is_keras = True
        return layout if layout.metrics and "ETA" not in line.body else None
    description = set(names.words(line.body.partition("|")[0]))
    is_described_so = not description or bool(description & _OF_TRAINING_BARS)
    is_preparation = bool(description & {"dataset", "split", "data"})
    layout.is_training_bar = is_described_so and not (is_preparation or layout.is_evaluation or line.is_nested)
    if layout.step is None and layout.metrics and not step_key:
        layout.step, layout.total = line.done, line.of
        layout.counter, layout.counts_batches = "bar", True
    return layout
