"""Which of a run's metrics plays which part, and what kind of run that makes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from trainwatch_core.names import vocabulary as vocab
from trainwatch_core.names.meaning import Role, classify, higher_is_better, is_plan, qualifiers, says_loss
from trainwatch_core.names.scores import is_reward, main_scores
from trainwatch_core.names.spelling import remembered, words

RunKind = Literal["supervised", "preference", "rl", "gan"]
RUN_KINDS: tuple[RunKind, ...] = get_args(RunKind)

_SECOND_BEST = vocab.EXTREMES | {"cost", "critic", "cpu", "host"}
_MAY_BE_OF_VALIDATION = ("grad_norm", "lr", "reward", "accuracy")


@dataclass(frozen=True)
class Roles:
    """The name of the metric in each role, where the run has one."""

    loss: str | None = None
    val_loss: str | None = None
    grad_norm: str | None = None
    lr: str | None = None
    accuracy: str | None = None
    token_accuracy: str | None = None
    memory: str | None = None
    loss_scale: str | None = None
    overflow: str | None = None  # above 0 at each step that loss scaling skipped
    skipped_steps: str | None = None  # how many of those there were since the row before

    reward: str | None = None
    reward_std: str | None = None
    zero_std_share: str | None = None  # of the groups of completions, those whose rewards were all equal
    kl: str | None = None
    entropy: str | None = None
    clipped_share: str | None = None  # of the completions, those cut off at the length limit
    completion_length: str | None = None

    chosen_reward: str | None = None
    rejected_reward: str | None = None
    chosen_logps: str | None = None
    rejected_logps: str | None = None
    margins: str | None = None

    score: str | None = None  # the user's own, with a minus before it if lower is better
    scores: tuple[str, ...] = ()  # those that are judged, rewards among them
    plan: tuple[str, ...] = ()  # settings that the trainer changes on purpose
    other_losses: tuple[str, ...] = ()  # the remaining parts, in a log that has no total
    rising_losses: tuple[str, ...] = ()  # those that may rise in a healthy run
    loss_is_guess: bool = False
    kind: RunKind = "supervised"
    chosen_kind: RunKind | None = None  # the user's word, which wins over what the names suggest

    def higher_is_better(self, name: str) -> bool:
        """The user's word wins. A score of theirs improves upwards, unless its name says otherwise."""
        if name in (self.loss, self.val_loss) or self.score == f"-{name}":
            return False
        is_chosen = name in (self.score, self.reward)
        return higher_is_better(name) or (is_chosen and vocab.LOWER_IS_BETTER.isdisjoint(words(name)))


METRIC_ROLES: tuple[str, ...] = ("val_loss", *(role for role in get_args(Role) if role != "bookkeeping"))


def assign_roles(names: Iterable[str], chosen: Roles) -> Roles:
    """Give each role to the metric that the user chose for it, or else to the plainest name that fits."""
    names = list(names)
    candidates: dict[str, list[str]] = {role: [] for role in METRIC_ROLES}
    for name in names:
        if role := _role_open_to(name):
            candidates[role].append(name)
    losses = sorted(candidates["loss"])
    candidates["loss"] = losses or list(filter(_is_loss_function, names))
    cast: dict[str, Any] = {
        role: getattr(chosen, role) or min(fitting, key=_distance, default=None) for role, fitting in candidates.items()
    }
    own_scores = [name.removeprefix("-") for name in (chosen.score, chosen.reward) if name]
    found_scores = main_scores(name for name in names if not (chosen.reward and is_reward(name)))
    scores = [
        name for name in dict.fromkeys([*own_scores, *found_scores]) if name not in (cast["loss"], cast["val_loss"])
    ]
    roles = Roles(
        **cast,
        score=chosen.score,
        scores=tuple(scores),
        plan=tuple(filter(is_plan, names)),
        rising_losses=tuple(filter(may_rise, losses)),
        chosen_kind=chosen.chosen_kind,
    )
    if roles.loss and not chosen.loss:
        others = tuple(name for name in losses if name != roles.loss) if qualifiers(roles.loss) else ()
        roles = replace(roles, other_losses=others, loss_is_guess=_is_guess(roles.loss, others))
    return replace(roles, kind=chosen.chosen_kind or _kind(roles, losses, chosen))


def _role_open_to(name: str) -> str | None:
    meaning = classify(name)
    if meaning.role == "bookkeeping":
        return None
    if not meaning.validation or meaning.role in _MAY_BE_OF_VALIDATION:
        return meaning.role
    return "val_loss" if meaning.role == "loss" else None


def _is_loss_function(name: str) -> bool:
    said = qualifiers(name)
    return len(said) == 1 and said[0] in vocab.LOSS_FUNCTIONS and not classify(name).validation


def _distance(name: str) -> tuple[object, ...]:
    """The plainest name comes first: `loss`, `train_loss`, `actor/pg_loss`, `train/box_loss`."""
    meaning, said = classify(name), words(name)
    is_part = bool(set(qualifiers(name)) - {"epoch"})
    is_minor_part = is_part and meaning.role == "loss" and not _is_main_part(name)
    is_second_best = not _SECOND_BEST.isdisjoint(said)
    is_of_test_set = not {"test", "testing"}.isdisjoint(said)
    particularity = len(qualifiers(name)), meaning.validation, len(said)
    return is_of_test_set, is_part, is_minor_part, is_second_best, particularity, name


def _is_main_part(loss: str) -> bool:
    """The policy's loss in RL, and the discriminator's in a GAN."""
    is_policy_loss = _is_about(loss, vocab.POLICY, vocab.OF_RL - {"entropy", "kl", "alpha"})
    return is_policy_loss or _is_about(loss, vocab.DISCRIMINATOR, vocab.OF_GANS)


def _is_about(loss: str, subject: frozenset[str], company: frozenset[str]) -> bool:
    """Whether a loss names the subject, and has no word that is foreign to it."""
    said = {word for word in qualifiers(loss) if not word.isdigit()}
    return bool(said & subject) and said <= subject | company


@remembered
def may_rise(loss: str) -> bool:
    """Whether its name makes it the loss of a policy, a value function or one side of a GAN."""
    said = set(words(loss))
    if "discriminator" in said or ("value" in said and not qualifiers(loss)):
        return True
    of_rl = vocab.OF_RL | vocab.OF_A_VALUE_FUNCTION
    is_of_rl = _is_about(loss, vocab.POLICY | vocab.OF_A_VALUE_FUNCTION, of_rl | vocab.OF_GANS)
    return is_of_rl or _is_about(loss, vocab.DISCRIMINATOR | vocab.GENERATOR, vocab.OF_GANS)


def _is_guess(loss: str, other_parts: Sequence[str]) -> bool:
    is_called_a_loss = any(map(says_loss, words(loss))) or "entropy" in words(loss)
    return not is_called_a_loss or (bool(other_parts) and not _is_main_part(loss))


def _kind(roles: Roles, losses: Sequence[str], chosen: Roles) -> RunKind:
    def has_loss_about(subject: frozenset[str], company: frozenset[str]) -> bool:
        return any(_is_about(loss, subject, company) for loss in losses)

    critic = frozenset({"critic"})
    has_critic = has_loss_about(critic, vocab.OF_RL | vocab.OF_GANS)
    if chosen.reward or has_loss_about(vocab.POLICY, vocab.OF_RL):
        return "rl"
    if roles.chosen_reward or roles.chosen_logps or (roles.margins and roles.reward):
        return "preference"
    if roles.reward or roles.reward_std:
        return "rl"
    if has_loss_about(vocab.DISCRIMINATOR, vocab.OF_GANS) or any("discriminator" in words(loss) for loss in losses):
        return "gan"
    if has_critic:
        return "gan" if has_loss_about(vocab.GENERATOR, vocab.OF_GANS) else "rl"
    return "supervised"
