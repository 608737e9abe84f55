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
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tensors import Tensor

# PEFT (with the adapter's name, if a raw state dict was saved), MLX, GGUF, kohya and diffusers.
FACTOR = re.compile(
    r"(?P<module>.+?)[._]lora(?:_embedding|_linear_layer)?[._](?P<side>[ABab]|down|up)(?:\.weight|\.\w+\.weight)?"
)
_MOST_RANK = 4096  # the work grows with its cube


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


def measured(module: LoraModule, progress: Progress) -> LoraModule:
    """With ‖ΔW‖, and the effective rank: the exponential of the entropy of ΔW's normalised singular values."""
    if not (module.down.chunks and module.up.chunks) or module.rank > _MOST_RANK:
        return module
    down, up = module.down.load(progress), module.up.load(progress)
    if not (np.isfinite(down).all() and np.isfinite(up).all()):
        return replace(module, delta_norm=math.nan, effective_rank=math.nan)
    spectra = [_singular_values(*block) for block in _blocks(module, down, up)]
    singular = np.concatenate(spectra)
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


def _singular_values(down: NDArray[Any], up: NDArray[Any]) -> NDArray[Any]:
    """Of `up @ down`, from two r × r triangles, so the full matrix is never formed."""
    core = np.inner(np.linalg.qr(up, mode="r"), np.linalg.qr(down.T, mode="r"))
    singular: NDArray[Any] = np.linalg.svd(core, compute_uv=False)
    return singular
