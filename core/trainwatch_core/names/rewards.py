"""The parts of a reward, which trainers log beside the whole: `rewards/format/mean`, `reward/accuracy`."""

from collections.abc import Iterable
from typing import Literal

from trainwatch_core.names import vocabulary as vocab
from trainwatch_core.names.meaning import classify
from trainwatch_core.names.spelling import remembered, words

_STATISTICS = vocab.EXTREMES | {"std", "var", "median"}
_OF_THE_WHOLE = vocab.NEUTRAL | vocab.OF_EPISODES | vocab.REWARD | {"critic", "rollout", "env", "objective", "raw"}

Purpose = Literal["format", "penalty", "task", "unknown"]
# How the words of each begin. The first that fits wins.
_PURPOSES: tuple[tuple[Purpose, tuple[str, ...]], ...] = (
    ("format", ("format", "fmt", "xml", "tag", "structur", "syntax", "pars")),
    ("penalty", ("penal", "overlong", "len", "repet", "kl", "cost")),
    ("task", ("correct", "acc", "answer", "solv", "pass", "success", "exact", "outcome", "task", "verif", "equation")),
)


@remembered
def reward_part(metric: str) -> str:
    """The name of the part, as its table of samples has it. Empty if the metric is none."""
    meaning, folders = classify(metric), metric.split("/")
    if meaning.role != "reward" or meaning.validation or words(metric)[-1] in _STATISTICS:
        return ""
    inner = [place + 1 for place, folder in enumerate(folders[:-1]) if folder.lower() in vocab.REWARD]
    part = "/".join(folders[inner[0] :]).removesuffix("/mean") if inner else folders[-1]
    return "" if _OF_THE_WHOLE.issuperset(words(part)) else part


def reward_parts(metrics: Iterable[str], whole: str | None) -> list[str]:
    """In the order in which they were logged."""
    return [metric for metric in metrics if metric != whole and reward_part(metric)]


@remembered
def part_purpose(metric: str) -> Purpose:
    """What a part pays for, as far as its name says. `answer_format` is a format."""
    said = words(reward_part(metric))
    return next((purpose for purpose, stems in _PURPOSES if any(word.startswith(stems) for word in said)), "unknown")
