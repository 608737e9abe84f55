"""The parts of a reward, which trainers log beside the whole: `rewards/format/mean`, `reward/accuracy`."""

from collections.abc import Iterable

from trainwatch_core.names import vocabulary as vocab
from trainwatch_core.names.meaning import classify
from trainwatch_core.names.spelling import remembered, words

_STATISTICS = vocab.EXTREMES | {"std", "var", "median"}
_OF_THE_WHOLE = vocab.NEUTRAL | vocab.OF_EPISODES | vocab.REWARD | {"critic", "rollout", "env", "objective", "raw"}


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
