"""A base model with an adapter applied to it, computed as it is read."""

import functools
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.differences.values import by_rows
from trainwatch_core.inspection.files import FileError, read_json_if_there
from trainwatch_core.inspection.lora import LoraModule
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.quantised import FLOATS
from trainwatch_core.inspection.shipping.base_names import PEFT_PREFIX, BaseModules, saved_whole
from trainwatch_core.inspection.shipping.bases import folder_of
from trainwatch_core.inspection.shipping.layout import IN_A_LAYER
from trainwatch_core.inspection.tensors import Tensor

_OF_EXPERTS = re.compile(r"experts|router|\.gate\b")
_CHANGES_ITS_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")  # ways to initialise


@dataclass(frozen=True)
class Applied:
    tensors: dict[str, Tensor]  # all of the base's, by name. One that the adapter leaves alone is the same object.
    unknown: list[str]  # the adapter's modules that could not be applied
    left_as_they_were: list[str]  # the base's tensors that those may belong to


def applied(adapter: ModelReport, base: ModelReport) -> Applied:
    """Raises FileError if no part of the adapter can be applied."""
    if str(adapter.metadata.get("init_lora_weights")).lower().startswith(_CHANGES_ITS_BASE):
        raise FileError(adapter.path, "was initialised in a way that alters its base, so it cannot be applied here")
    modules = BaseModules(base, read_json_if_there(folder_of(base) / "config.json"), has_task_head=False)
    tensors = {tensor.name: tensor for tensor in base.tensors}
    own = {tensor.name.removeprefix(PEFT_PREFIX): tensor for tensor in adapter.tensors}
    unknown = []
    for name, whole in saved_whole(adapter).items():
        weight = modules.find(name)
        is_tied_copy = weight is modules.layout.embedding and name.endswith("lm_head")
        target = weight.name if weight and not is_tied_copy else f"{name}.weight"
        tensors[target] = replace(whole, name=target)
    for name, bias in own.items():
        if name.endswith(".bias") and "lora" not in name:
            weight = modules.find(module := name.removesuffix(".bias").removesuffix(".base_layer"))
            target = f"{weight.name.removesuffix('.weight') if weight else module}.bias"
            tensors[target] = replace(bias, name=target)
    weights = {module.name: modules.find(module.name) for module in adapter.modules}
    uses = Counter(weight.name for weight in weights.values() if weight)  # tied weights may be adapted twice
    for lora in adapter.modules:
        weight = weights[lora.name]
        magnitude = own.get(f"{lora.name}.lora_magnitude_vector") or own.get(f"{lora.name}.m")
        updated = weight and uses[weight.name] == 1 and _updated(tensors[weight.name], lora, magnitude, adapter)
        if weight and updated:
            tensors[weight.name] = updated
        else:
            unknown.append(lora.name)
    if len(unknown) == len(adapter.modules):
        cause = f"has no LoRA module that can be applied to {base.path}; `inspect --base` checks whether they fit"
        raise FileError(adapter.path, cause, "unsupported")
    return Applied(tensors, unknown, _touched_by(unknown, modules))


def _touched_by(unknown: list[str], base: BaseModules) -> list[str]:
    """For a module that the base has under no known name, those are its layer's experts, or all its layer."""
    names = []
    for module in unknown:
        if weight := base.find(module):
            names.append(weight.name)
        elif found := IN_A_LAYER.fullmatch(module):
            layer = base.layers_of(found["stack"]).get(int(found["number"]), {})
            is_of_experts = bool(_OF_EXPERTS.search(module))
            names += [tensor.name for name, tensor in layer.items() if not is_of_experts or _OF_EXPERTS.search(name)]
    return names


def _updated(weight: Tensor, module: LoraModule, magnitude: Tensor | None, adapter: ModelReport) -> Tensor | None:
    """None for stacked experts, packed weights and shapes that do not fit."""
    shape, scale = weight.shape or (), module.scale
    if weight.dtype not in FLOATS or len(shape) < 2 or scale is None or module.experts > 1:
        return None
    if not (weight.chunks and module.down.chunks and module.up.chunks):
        return None
    outputs, inputs = module.update_shape
    stored = (shape[0], weight.elements // max(1, shape[0]))
    is_flipped = "lora_embedding" in module.down.name or bool(adapter.metadata.get("fan_in_fan_out"))
    if outputs != inputs:
        is_flipped = stored == (inputs, outputs)
    fits = (
        stored == ((inputs, outputs) if is_flipped else (outputs, inputs))
        and module.up.elements == outputs * module.rank
    )
    if not fits or (magnitude and (is_flipped or magnitude.elements != outputs)):
        return None

    @functools.lru_cache(maxsize=1)
    def factors() -> tuple[NDArray[Any], NDArray[Any]]:
        down, up = module.down.load(Progress()), module.up.load(Progress())
        left, right = (up.T, down.T) if module.transposed else (up.reshape(outputs, -1), down.reshape(module.rank, -1))
        return (right.T, left.T) if is_flipped else (left, right)

    def update(block: NDArray[Any], first: int) -> NDArray[Any]:
        (left, right), rows = factors(), slice(first, first + len(block))
        updated: NDArray[Any] = block + scale * left[rows] @ right
        if magnitude:  # DoRA keeps each row's direction, and learns its length
            updated *= (magnitude.load(Progress()).ravel()[rows] / np.linalg.norm(updated, axis=1))[:, None]
        if rows.stop >= len(left):
            factors.cache_clear()
        return updated

    return by_rows(weight, update)
