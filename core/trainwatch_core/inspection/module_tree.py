"""Tensor names as a tree of modules, and as a grid of layers by modules."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from trainwatch_core.inspection.tensors import Tensor

_DEEPEST = 32
_LAYER = re.compile(r"(?:^|(?<=[._]))([0-9]{1,6})(?:[._]|$)")


@dataclass(eq=False)
class Node:
    label: str
    path: str
    tensor: Tensor | None = None
    children: list["Node"] = field(default_factory=list)
    parameters: int = 0
    size_bytes: int = 0
    tensor_count: int = 0
    has_nonfinite: bool = False

    @classmethod
    def of(cls, tensor: Tensor, label: str = "") -> "Node":
        nonfinite = bool(tensor.stats and tensor.stats.finite < tensor.stats.count)
        return cls(label, tensor.name, tensor, [], tensor.parameters, tensor.size_bytes, 1, nonfinite)


def module_tree(tensors: Iterable[Tensor]) -> Node:
    """Modules with subtree totals. A module with one child shares its line: `embed_tokens.weight`."""
    root = Node("", "")
    modules: dict[str, Node] = {}
    for tensor in tensors:
        *parents, leaf = tensor.name.split(".", _DEEPEST)
        chain, path = [root], ""
        for part in parents:
            path += part + "."
            if path not in modules:
                modules[path] = Node(part, path)
                chain[-1].children.append(modules[path])
            chain.append(modules[path])
        own = Node.of(tensor, leaf)
        chain[-1].children.append(own)
        for node in chain:
            node.parameters += tensor.parameters
            node.size_bytes += tensor.size_bytes
            node.tensor_count += 1
            node.has_nonfinite |= own.has_nonfinite
    root.children = [_joined(child) for child in root.children]
    return root


def _joined(node: Node) -> Node:
    while len(node.children) == 1:
        node.children[0].label = f"{node.label}.{node.children[0].label}"
        node = node.children[0]
    node.children = [_joined(child) for child in node.children]
    return node


def parameters_by_role(tensors: Iterable[Tensor]) -> list[tuple[str, int]]:
    """Parameters summed over layers and experts, largest first."""
    totals: Counter[str] = Counter()
    for tensor in tensors:
        totals[re.sub(r"(?<![^.])\d+(?![^.])", "*", tensor.name.rpartition(".")[0] or tensor.name)] += tensor.parameters
    within_layer = {name: name.partition("*.")[2] or name for name in totals}
    is_unambiguous = len(set(within_layer.values())) == len(totals)
    return [(within_layer[name] if is_unambiguous else name, total) for name, total in (+totals).most_common()]


@dataclass(frozen=True)
class LayerGrid:
    layers: list[int]
    rows: dict[str, dict[int, float]]  # module -> layer -> value


def layer_grid(values: Mapping[str, float]) -> LayerGrid | None:
    """The first number in a name is its layer. Experts share a cell, which shows the worst of them."""
    cells: dict[tuple[str, str], dict[int, float]] = {}
    for name, value in values.items():
        if found := _LAYER.search(name):
            module = re.sub(r"(?<=\.)\d+(?=\.)", "*", name[found.end() :]).removesuffix(".weight")
            row = cells.setdefault((name[: found.start()], module), {})
            row[int(found[1])] = largest((value, row.get(int(found[1]), value)))
    if not cells:
        return None
    stacks = [stack for stack, _ in cells]
    common = os.path.commonprefix(stacks)  # noqa: RUF071 - these are names, not paths
    shared = len(re.sub(r"[^._]*$", "", common))
    rows = {(stack[shared:] + module).rstrip("._") or stack.rstrip("._"): row for (stack, module), row in cells.items()}
    return LayerGrid(sorted({layer for row in rows.values() for layer in row}), rows)


def largest(values: Iterable[float]) -> float:
    """NaN outranks every number."""
    return max(values, key=lambda value: (math.isnan(value), value))
