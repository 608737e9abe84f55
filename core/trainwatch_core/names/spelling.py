"""A name as whole words, whatever its letter case and punctuation."""

import re
from collections.abc import Iterable
from functools import lru_cache

remembered = lru_cache(maxsize=1 << 16)


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


VALIDATION_WORDS = word_set("val valid validate validating validation eval evaluating evaluation test testing dev")
TRAINING_WORDS = word_set("train training")


@remembered
def words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("IoU", "Iou"))
    return tuple(re.findall(r"[^\W_]+", spaced.lower()))


@remembered
def plain(name: str) -> str:
    """A key without its letter case and punctuation: `Global Step` and `global-step` are `global_step`."""
    return "_".join(words(name))


@remembered
def essence(name: str) -> tuple[str, ...]:
    """The words without `train`. `val` and `eval` are one word here, but `test` is another set of data."""
    kept = (word for word in words(name) if word not in TRAINING_WORDS)
    return tuple("val" if word in VALIDATION_WORDS - {"test", "testing"} else word for word in kept)


def short_layer(layer: str) -> str:
    """Without the wrappers that every layer of a model shares, such as PEFT's `base_model.model.`."""
    if layer.isdecimal():  # of an nn.Sequential; by itself it would read as a value
        return f"layer {layer}"
    return re.sub(r"^(?:(?:base_model|model|module|_orig_mod)\.)+(?=[^\W\d])", "", layer)


def find(wanted: str, among: Iterable[str]) -> str | None:
    """The metric that a user means by `wanted`: itself, or else the same words, with or without `train`.

    So `entropy` finds `train/entropy`, and `eval_loss` finds `val/loss`. `entropy` does not find `eval/entropy`.
    """
    if not words(wanted):
        return wanted if wanted in among else None
    alike = (name for name in among if essence(name) == essence(wanted))
    return min(alike, key=lambda name: (name != wanted, plain(name) != plain(wanted), len(name), name), default=None)
