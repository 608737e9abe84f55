"""LoRA modules: the pair of small factors behind each update, and how large that update is."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.dtypes import widened
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tensors import Tensor

# PEFT (with the adapter's name, if a raw state dict was saved), MLX, GGUF, kohya and diffusers.
FACTOR = re.compile(
    r"(?P<module>.+?)[._]lora(?:_embedding|_linear_layer)?[._](?P<side>[ABab]|down|up)(?:\.weight|\.\w+\.weight)?"
)
_MOST_RANK = 4096  # the work grows with its cube
# Gram matrices take half the time in single precision. That is used for large factors, and trusted if the smallest
# squared singular value stands well clear of the rounding error of the largest.
_FEW_VALUES = 100_000
_SMALLEST_SINGLE = 1e-20
_SINGLE_SPREAD = 1e-6
_DOUBLE_SPREAD = 1e-14  # below this share of the largest, a square is rounding error


@dataclass(frozen=True)
class Adapter:
    type: str | None
    flavour: str  # peft | mlx | kohya | diffusers | gguf
    rank: int | None = None
    alpha: float | None = None
    scale: float | None = None
    target_modules: list[str] | str | None = None
    base_model: str | None = None
    use_rslora: bool = False
    use_dora: bool = False
    modules_to_save: list[str] = field(default_factory=list)
    target_parameters: list[str] = field(default_factory=list)
    rank_pattern: dict[str, float] = field(default_factory=dict)
    alpha_pattern: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class LoraModule:
    name: str
    down: Tensor
    up: Tensor
    rank: int
    transposed: bool  # MLX stores [in, r] and [r, out]
    scale: float | None = None
    experts: int = 1  # stacked along the rank axis
    delta_norm: float | None = None
    effective_rank: float | None = None

    @property
    def update_shape(self) -> tuple[int, int]:
        """Its outputs and its inputs."""
        down, up = self.down.shape or (), self.up.shape or ()
        return (up[-1], down[0]) if self.transposed else (up[0], math.prod(down[1:]))

    def to_json(self) -> dict[str, Any]:
        described: dict[str, Any] = {"name": self.name, "rank": self.rank, "scale": self.scale}
        if self.delta_norm is not None:
            described |= {"delta_norm": self.delta_norm, "effective_rank": self.effective_rank}
        return described


def pair_factors(tensors: Iterable[Tensor], transposed: bool) -> tuple[list[LoraModule], list[Problem]]:
    halves: dict[str, dict[bool, Tensor]] = defaultdict(dict)
    for tensor in tensors:
        if found := FACTOR.fullmatch(tensor.name):
            name = found["module"].removeprefix("base_model.model.").removesuffix(".weight")
            halves[name][found["side"] in ("A", "a", "down")] = tensor
    modules, problems = [], []
    for name, pair in halves.items():
        if len(pair) == 1:
            (tensor,) = pair.values()
            problems.append(Problem("error", "unpaired", tensor.name, "has no matching LoRA matrix"))
        elif not all(tensor.elements for tensor in pair.values()):
            continue  # told as an empty tensor
        elif rank := _shared_rank(pair[True].shape or (), pair[False].shape or (), transposed):
            modules.append(LoraModule(name, pair[True], pair[False], rank, transposed))
        else:
            message = f"has factors of shapes {list(pair[True].shape or ())} and {list(pair[False].shape or ())}"
            problems.append(Problem("error", "shape_mismatch", name, f"{message}, which do not multiply"))
    return modules, problems


def _shared_rank(down: tuple[int, ...], up: tuple[int, ...], transposed: bool) -> int | None:
    if min(len(down), len(up)) < 2 or 0 in down or 0 in up:
        return None
    if transposed:
        return down[1] if len(down) == len(up) == 2 and down[1] == up[0] else None
    groups, left_over = divmod(down[0], up[1])
    is_grouped_convolution = len(down) > 2 and not left_over and up[0] % groups == 0
    return down[0] if down[0] == up[1] or is_grouped_convolution else None


def is_untrained(module: LoraModule) -> bool:
    """One factor starts as zeros. A trained module gives itself away in its first chunk."""
    return any(
        factor.chunks and not any(widened(chunk).any() for chunk in factor.chunks())
        for factor in (module.up, module.down)
    )


def is_measurable(module: LoraModule) -> bool:
    return bool(module.down.chunks and module.up.chunks) and module.rank <= _MOST_RANK


def measured(module: LoraModule, down: NDArray[Any], up: NDArray[Any]) -> LoraModule:
    """With ‖ΔW‖, and the effective rank: the exponential of the entropy of ΔW's normalised singular values.

    `down` and `up` are the values of its factors, which must be finite.
    """
    singular = np.concatenate([_singular_values(*block) for block in _blocks(module, down, up)])
    norm = math.hypot(*singular) * abs(1.0 if module.scale is None else module.scale)
    shares = singular[singular > 0] / (singular.sum() or 1.0)
    effective_rank = math.exp(-float((shares * np.log(shares)).sum())) / module.experts if shares.size else 0.0
    return replace(module, delta_norm=norm, effective_rank=effective_rank)


def _blocks(module: LoraModule, down: NDArray[Any], up: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """The independent [r, in] and [out, r] pairs in a module: one, or one for each expert or convolution group."""
    if module.transposed:
        return [(down.T, up.T)]
    down, up = down.reshape(len(down), -1), np.moveaxis(up, 1, -1).reshape(-1, up.shape[1])
    if module.experts > 1:  # PEFT stacks experts in A and interleaves them in B
        return [(block, up[:, expert :: module.experts]) for expert, block in enumerate(np.split(down, module.experts))]
    groups = len(down) // up.shape[1]
    return list(zip(np.split(down, groups), np.split(up, groups), strict=True))


@np.errstate(all="ignore")
def _singular_values(down: NDArray[Any], up: NDArray[Any]) -> NDArray[Any]:
    """Of `up @ down`, from the two r × r Gram matrices, so the full matrix is never formed."""
    if down.dtype == up.dtype == np.float32 and down.size + up.size > _FEW_VALUES:
        down_gram, up_gram = down @ down.T, up.T @ up
        if all(_SMALLEST_SINGLE < gram.trace() < math.inf for gram in (down_gram, up_gram)):
            squares = _squared_singular_values(down_gram, up_gram)
            if squares.min() > _SINGLE_SPREAD * squares.max():
                return np.asarray(np.sqrt(squares))
    down_scale, up_scale = (float(np.abs(factor).max()) or 1.0 for factor in (down, up))  # or a square may overflow
    down, up = np.divide(down, down_scale, dtype=np.float64), np.divide(up, up_scale, dtype=np.float64)
    squares = _squared_singular_values(down @ down.T, up.T @ up)
    squares[squares < _DOUBLE_SPREAD * squares.max()] = 0
    return np.asarray(np.sqrt(squares) * down_scale * up_scale)


def _squared_singular_values(down_gram: NDArray[Any], up_gram: NDArray[Any]) -> NDArray[Any]:
    """The eigenvalues of the Gram matrices' product, by way of a symmetric matrix that has the same ones."""
    down_gram = down_gram.astype(np.float64)
    try:
        root = np.linalg.cholesky(down_gram)
    except np.linalg.LinAlgError:  # the rows of `down` are not independent
        values, vectors = np.linalg.eigh(down_gram)
        root = vectors * np.sqrt(values.clip(min=0))
    squares: NDArray[Any] = np.linalg.eigvalsh(root.T @ up_gram @ root).clip(min=0)
    return squares
