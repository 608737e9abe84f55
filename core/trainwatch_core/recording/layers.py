"""Groups a model's parameters into few enough layers to read: `blocks.7.attn`, else `blocks.7`, else `blocks.6-7`."""

import math
from collections.abc import Sequence
from itertools import groupby

MOST_LAYERS = 64

_WRAPPERS = frozenset({"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_forward_module"})


def layers_of(parameter_names: Sequence[str]) -> list[str]:
    """The layer of each parameter."""
    modules = [_module_path(name) for name in parameter_names]
    for parts_of_block in (1, 0):
        layers = [_cut_after_block(path, parts_of_block) for path in modules]
        if len(set(layers)) <= MOST_LAYERS:
            return layers
    merged = _merge_neighbours(list(dict.fromkeys(layers)))
    return [merged[layer] for layer in layers]


def _module_path(parameter_name: str) -> list[str]:
    parts = [part for part in parameter_name.split(".") if part not in _WRAPPERS]
    while len(parts) > 1 and parts[0] == "module":  # DistributedDataParallel
        del parts[0]
    return parts[:-1] or parts


def _cut_after_block(path: list[str], parts_of_block: int) -> str:
    number = next((position for position, part in enumerate(path) if part.isdigit()), len(path))
    return ".".join(path[: number + 1 + parts_of_block])


def _merge_neighbours(layers: list[str]) -> dict[str, str]:
    """Merges blocks of one stack, so that embeddings and heads keep their own rows; failing that, any neighbours."""
    stacks = [list(stack) for _, stack in groupby(layers, key=_stack_of)]
    if len(stacks) > MOST_LAYERS // 2:
        stacks = [layers]
    width = 2
    while sum(math.ceil(len(stack) / width) for stack in stacks) > MOST_LAYERS:
        width += 1
    spans = [stack[start : start + width] for stack in stacks for start in range(0, len(stack), width)]
    return {layer: _span_name(span[0], span[-1]) for span in spans for layer in span}


def _stack_of(layer: str) -> str:
    parent, _, last = layer.rpartition(".")
    return f"{parent}." if last.isdigit() else layer


def _span_name(first: str, last: str) -> str:
    if first == last:
        return first
    return f"{first}-{last.rpartition('.')[2] if _stack_of(first) == _stack_of(last) else last}"
