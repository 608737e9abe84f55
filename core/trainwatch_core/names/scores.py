"""Which metrics say how good the model is, and which way each improves."""

from collections.abc import Iterable
from string import digits

from trainwatch_core.names import vocabulary as vocab
from trainwatch_core.names.meaning import classify, qualifiers
from trainwatch_core.names.spelling import remembered, words

MOST_SCORES = 12  # a detector may log one for each of hundreds of classes


@remembered
def measure_of(name: str) -> str | None:
    """The word that makes a metric a score: `acc` in `val/top5_acc`. None if it is no score."""
    meaning = classify(name)
    said = [word if word in vocab.MEASURES else word.rstrip(digits) for word in words(name)]  # `rouge1`, `mAP50`
    if meaning.family or not vocab.NOT_A_SCORE.isdisjoint(said):
        return None
    if meaning.role == "reward":
        return "reward"
    if meaning.role not in (None, "accuracy", "token_accuracy"):
        return None
    if {"average", "precision"} <= set(said):
        return "map"
    if measure := next((word for word in said if word in vocab.MEASURES), None):
        return measure
    # Alone these are scores, but `real_score` and `td_error` are not.
    rest = set(filter(None, said)) - vocab.NEUTRAL - vocab.OF_EPISODES - {"rate", "top", "word", "metrics"}
    return rest.pop() if rest in ({"score"}, {"error"}, {"err"}) else None


def is_reward(name: str) -> bool:
    return measure_of(name) == "reward"


def is_perplexity(name: str) -> bool:
    return measure_of(name) in vocab.PERPLEXITY


def measures_like_a_loss(name: str) -> bool:
    """True of a loss, and of a score that is a loss by another name, such as perplexity or a squared error."""
    return classify(name).role == "loss" or measure_of(name) in vocab.LIKE_A_LOSS


def main_scores(names: Iterable[str]) -> tuple[str, ...]:
    """Those on held-out data and with the plainest names come first."""
    scores = sorted(filter(measure_of, names), key=_rank)
    # The other rewards are parts of these, and one part may fall as the whole rises.
    rewards = {classify(name).validation: name for name in reversed(scores) if is_reward(name)}
    kept = [name for name in scores if not is_reward(name) or name in rewards.values()]
    # Precision is traded for recall as a model learns, so they speak only where nothing else does.
    whole = [name for name in kept if measure_of(name) not in ("precision", "recall")]
    return tuple((whole or kept)[:MOST_SCORES])


def _rank(name: str) -> tuple[object, ...]:
    return len(qualifiers(name)) > 2, not classify(name).validation, len(qualifiers(name)), len(name), name
