"""What the text beside a number calls it."""

import re
from typing import Literal

from trainwatch_core import names
from trainwatch_core.names.spelling import word_set
from trainwatch_core.names.vocabulary import LOWER_IS_BETTER

CounterKind = Literal["global", "step", "batch", "epoch"]

EVALUATION_WORDS = names.VALIDATION_WORDS | word_set("evaluate evaluated validated tested")
TRAINING_WORDS = word_set("train training trained")

_LEAD_IN = re.compile(r"""(?:[\s:：='"\[(#]|\.{2,}|->|\b(?:[Tt]ensor|tf\.Tensor|np\.float\d+|array)(?=\())++""")
_NAME = re.compile(r"(?:[\w@%/.+#-]|\([^()]*\)|(?<=\w)\[\w+\]|(?<=\S) (?=[\w(]))++")
_GLUED_UNIT = re.compile(r"^[A-Za-z%][\w/%]*(?=[\s,|;)(])")
_NOISE = re.compile(r"^(?:(?:INFO|DEBUG|WARNING|ms|s|sec|[KMG]i?B|\w+/s|s/it|%|-|\([^()]*\))\s+)+")
_NAME_AFTER = re.compile(r"\s*+%? ?([A-Za-z][\w/ ]*+)\s*(?:[|,]|$)")
_OF_A_COUNTER = re.compile(r"(.+) (?:at|after|for|in|on|of|@) (?:the |training |global )?\w+")
_LONGEST_NAME = 80

_LINKS = word_set("and with at the a to by for from in on after is was of than")
_STEP_WORDS = word_set("step steps iter iters iteration iterations it itr update updates timestep timesteps")
_BATCH_WORDS = word_set("batch batches minibatch episode")
_GLOBAL_NAMES = word_set("globalstep num_updates total_timesteps num_timesteps")
_NUMBERING = word_set("id idx index num no number")
_NOT_A_COUNTER = word_set(
    "per max total num warmup save log logging every accumulation ms s micro time sec tokens samples size skipped"
    " decay best start last nan n"
)
_QUALIFIERS = EVALUATION_WORDS | word_set("train training grad learning lm time")


def measures_quality(name: str) -> bool:
    """A loss, a score or an error."""
    return names.is_loss(name) or names.higher_is_better(name) or not LOWER_IS_BETTER.isdisjoint(names.words(name))


def is_assigned(text: str) -> bool:
    """Whether a colon, an equals sign or `is` leads to the number that follows."""
    return text.endswith(" is ") or any(sign in _trailing(_LEAD_IN, text[-_LONGEST_NAME:]) for sign in ":=：")


def _trailing(pattern: re.Pattern[str], text: str) -> str:
    """The match that ends the text. A pattern that ends in `$` would be tried again from each letter."""
    return next((found[0] for found in pattern.finditer(text) if found.end() == len(text)), "")


def phrase_before(text: str, follows_number: bool) -> str:
    """The words that lead up to a number."""
    if follows_number:
        text = _GLUED_UNIT.sub("", text)
    text = text[-2 * _LONGEST_NAME :]
    lead_in = _trailing(_LEAD_IN, text)
    phrase = _trailing(_NAME, text.removesuffix(lead_in)).rpartition(" - ")[2].rpartition(". ")[2]
    phrase = _NOISE.sub("", phrase.lstrip(" -.").rstrip(" -"))
    if lead_in.startswith("=") and " " in phrase and not phrase.endswith(")"):
        *before, last = phrase.split()
        phrase = f"{before[-1]} {last}" if before[-1].lower() in _QUALIFIERS else last
    return phrase if re.match(r"\d?[^\W\d]", phrase) and len(phrase) <= _LONGEST_NAME else ""


def metric_name(phrase: str) -> str:
    """`loss` in `trained with loss` and in `the loss is`. Nothing where the phrase is only the start of a sentence."""
    words = phrase.split()
    if len(words) > 1 and words[-1] in ("is", "was", "of"):
        words.pop()
    if not words or words[-1] in _LINKS or words[-1].endswith("."):
        return ""
    last_link = max((place for place, word in enumerate(words) if word.lower() in _LINKS), default=-1)
    tail = " ".join(words[last_link + 1 :])
    return tail if last_link == 0 or names.classify(tail).role else " ".join(words)


def name_after(text: str) -> str:
    """`tok/s` in `| 1134 tok/s |`."""
    found = _NAME_AFTER.match(text)
    return found[1].rstrip() if found else ""


def metric_before_counter(phrase: str) -> str:
    """`Average loss` in `Average loss at step 100: 2.3`."""
    found = _OF_A_COUNTER.fullmatch(phrase)
    return metric_name(found[1]) if found and names.classify(found[1]).role else ""


def counter_word(phrase: str) -> str:
    words = names.words(phrase)
    while len(words) > 1 and words[-1] in _NUMBERING:
        words = words[:-1]
    return words[-1] if words else ""


def counter_kind(phrase: str) -> CounterKind | None:
    if names.plain(phrase.rpartition("/")[2].rpartition(" ")[2]) in _GLOBAL_NAMES:
        return "global"
    word, said = counter_word(phrase), names.words(phrase)
    before = said[: said.index(word)] if word else ()
    if not _NOT_A_COUNTER.isdisjoint(before[-2:]) or (names.is_loss(phrase) and not metric_before_counter(phrase)):
        return None
    if word in ("epoch", "ep"):
        return None if phrase.lower().endswith("_in_epoch") else "epoch"
    if word in _STEP_WORDS:
        return "global" if "global" in before else "step"
    return "batch" if word in _BATCH_WORDS else None
