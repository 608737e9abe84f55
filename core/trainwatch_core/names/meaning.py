"""What one name means. Everything that asks what a metric is asks `classify`."""

from collections.abc import Callable
from dataclasses import dataclass
from string import digits
from typing import Literal

from trainwatch_core.names import vocabulary as vocab
from trainwatch_core.names.row_keys import EPOCH_KEYS
from trainwatch_core.names.spelling import VALIDATION_WORDS, plain, remembered, words

Role = Literal[
    "loss",
    "grad_norm",
    "lr",
    "reward",
    "reward_std",
    "zero_std_share",
    "kl",
    "entropy",
    "clipped_share",
    "completion_length",
    "chosen_reward",
    "rejected_reward",
    "chosen_logps",
    "rejected_logps",
    "margins",
    "token_accuracy",
    "accuracy",
    "memory",
    "loss_scale",
    "overflow",
    "skipped_steps",
    "bookkeeping",
]

# Each family of per-layer series, and the prefix that comes before the layer's name.
FAMILY_LABELS = {
    "grad_norm": "gradient norm",
    "activation": "activation size",
    "update_ratio": "update ratio",
    "attention_logit": "attention logit",
    "attention_entropy": "attention entropy",
    "grad_share": "share of the gradient",
}
FAMILIES = {family: f"layer_{family}/" for family in FAMILY_LABELS}
LAYER_PREFIX = FAMILIES["grad_norm"]

_FAMILY_OF_PREFIX = {prefix: family for family, prefix in FAMILIES.items()}
_MOST_WORDS_IN_A_NORM = 5  # a longer name is that of one tensor's norm

Words = frozenset[str]


@dataclass(frozen=True)
class Meaning:
    """A per-layer series has a family and a layer, and never a role."""

    role: Role | None = None
    validation: bool = False
    family: str | None = None
    layer: str | None = None


@remembered
def classify(name: str) -> Meaning:
    folder, slash, layer = name.partition("/")
    if family := _FAMILY_OF_PREFIX.get(folder + slash):
        return Meaning(family=family, layer=layer)
    return Meaning(_role(name), validation=not VALIDATION_WORDS.isdisjoint(words(name)))


def _role(name: str) -> Role | None:
    said = frozenset(words(name))
    folder = name.rpartition("/")[0]
    is_of_a_module = not vocab.MEASURES_OF_A_MODULE.isdisjoint(words(folder))
    if not is_of_a_module and _is_loss(name):
        return "loss"
    if _is_gradient_norm(said):
        return "grad_norm"
    if "lr" in said or "learningrate" in said or {"learning", "rate"} <= said:
        return "lr"
    if _is_bookkeeping(name, said):
        return "bookkeeping"
    if is_of_a_module:
        return None
    role = next((role for role, fits in _OTHER_ROLES if fits(said)), None)
    return "reward" if _is_reward(name) and role in (None, "accuracy") else role


def says_loss(word: str) -> bool:
    return word.endswith("loss") or word in vocab.LOSS


def _is_loss(name: str) -> bool:
    said = frozenset(words(name))
    leaf = frozenset(words(name.rpartition("/")[2]))
    is_an_extreme = said - vocab.NEUTRAL in ({"min", "loss"}, {"max", "loss"})  # but `max_margin_loss` is a loss
    if said & vocab.ABOUT_A_LOSS or is_an_extreme:
        return False
    if any(map(says_loss, leaf)) or {"cross", "entropy"} <= said or _is_gan_shorthand(name):
        return True
    # `Loss/train` is a loss, but people file other things in that folder too.
    is_misfiled = _is_gradient_norm(leaf) or leaf in ({"lr"}, {"learning", "rate"}, {"entropy"})
    return any(map(says_loss, said)) and not is_misfiled


def _is_gan_shorthand(name: str) -> bool:
    """`G_A`, `D_real` and `errG` are losses. `D(x)` is the discriminator's output."""
    said = frozenset(words(name))
    sides = said & {"g", "d"}
    return len(sides) == 1 and len(said) > 1 and said - sides <= vocab.OF_GANS and "(" not in name


def _is_gradient_norm(said: Words) -> bool:
    if said & {"clip", "clipped"} or len(said) > _MOST_WORDS_IN_A_NORM:
        return False
    in_two_words = bool(said & vocab.GRADIENT and said & {"norm", "norms"})
    return in_two_words or bool(said & vocab.GRADIENT_NORM) or said - vocab.FILLER - {"l2"} == {"norm"}


def _is_bookkeeping(name: str, said: Words) -> bool:
    is_evaluation_speed = bool(said & VALIDATION_WORDS) and "per" in said
    return plain(name) in EPOCH_KEYS or bool(said & vocab.BOOKKEEPING) or is_evaluation_speed


def _is_reward(name: str) -> bool:
    """The reward must be what the name is about, as in `episode_reward`, and not a part of it, as in `reward_head`."""
    beside_the_point = vocab.NEUTRAL | vocab.OF_EPISODES | (vocab.EXTREMES - {"std", "var"})
    telling = [word for word in words(name) if word not in beside_the_point and not word.isdigit()]
    if not telling or not (vocab.SETTINGS | vocab.MEASURES_OF_A_MODULE).isdisjoint(telling):
        return False
    if telling[-1] in vocab.REWARD or vocab.RETURN.issuperset(telling):
        return True
    in_folder_of_rewards = any(folder.lower() in vocab.REWARD for folder in name.split("/")[:-1])
    return in_folder_of_rewards and telling[-1] not in ("std", "var", "accuracies")


def _has(*groups: Words | set[str], without: Words = frozenset()) -> Callable[[Words], bool]:
    """A test for a word from each of the groups."""
    return lambda said: all(said & group for group in groups) and not said & without


# The first that fits wins.
_OTHER_ROLES: tuple[tuple[Role, Callable[[Words], bool]], ...] = (
    ("loss_scale", _has({"loss", "grad", "amp"}, {"scale", "scaler"})),
    ("overflow", lambda said: said - vocab.FILLER == {"overflow"}),
    ("skipped_steps", _has({"skipped"}, {"iterations", "iters"})),
    ("zero_std_share", _has(vocab.REWARD, {"zero"}, {"std"})),
    ("reward_std", _has(vocab.REWARD, {"std"})),
    ("chosen_logps", _has({"chosen"}, vocab.LIKELIHOOD, without=frozenset({"ref", "reference"}))),
    ("rejected_logps", _has({"rejected"}, vocab.LIKELIHOOD, without=frozenset({"ref", "reference"}))),
    ("chosen_reward", _has({"chosen"}, vocab.REWARD)),
    ("rejected_reward", _has({"rejected"}, vocab.REWARD)),
    ("margins", _has(vocab.MARGIN)),
    ("clipped_share", _has(vocab.COMPLETION, {"clipped", "clip", "truncated"})),
    ("completion_length", _has(vocab.COMPLETION, {"length", "len"})),
    ("kl", _has({"kl", "approxkl"}, without=vocab.SETTINGS)),
    ("entropy", _has({"entropy"}, without=vocab.SETTINGS | {"attention", "attn", "router"})),
    ("token_accuracy", _has({"token"}, vocab.ACCURACY)),
    ("accuracy", _has(vocab.ACCURACY)),
    ("memory", _has(vocab.MEMORY, without=vocab.NOT_MEMORY_IN_USE)),
)


@remembered
def qualifiers(name: str) -> tuple[str, ...]:
    """The words that make a loss or a norm a particular one: `box` in `train/box_loss`."""
    known = vocab.NEUTRAL | vocab.GRADIENT | {"norm"}
    return tuple(word for word in words(name) if word not in known and not says_loss(word))


def is_validation(name: str) -> bool:
    return classify(name).validation


def is_loss(name: str) -> bool:
    return classify(name).role == "loss"


@remembered
def is_training_loss(name: str) -> bool:
    return is_loss(name) and not is_validation(name)


def is_whole_loss(name: str) -> bool:
    """True of `loss` and `val_loss`, and not of a part such as `aux_loss`."""
    return is_loss(name) and not qualifiers(name)


def is_gradient_norm(name: str) -> bool:
    return classify(name).role == "grad_norm"


def is_bookkeeping(name: str) -> bool:
    return classify(name).role == "bookkeeping"


@remembered
def is_plan(name: str) -> bool:
    """Whether a metric is a setting that changes on purpose: a stage, a fold, a sequence length, a loss's weight."""
    meaning, said = classify(name), frozenset(words(name))
    if meaning.role or meaning.family or meaning.validation:
        return False
    is_weight = bool(said & {"weight", "w"}) and len(said) > 1 and not said & (vocab.EXTREMES | vocab.SIZES)
    is_length = bool(said & vocab.SEQUENCE and said & vocab.LENGTH)
    return is_weight or is_length or (bool(said & vocab.PLAN) and not said & (vocab.MEASURES | vocab.SIZES))


def higher_is_better(name: str) -> bool:
    """False of a loss, of an error, and of a name that says neither."""
    role = classify(name).role
    said = {*words(name), *(word.rstrip(digits) for word in words(name))}  # `rouge1`, `mAP50`
    if role == "loss" or said & vocab.LOWER_IS_BETTER:
        return False
    return role in ("reward", "margins", "chosen_reward", "chosen_logps") or bool(said & vocab.HIGHER_IS_BETTER)
