"""Sibling weights in different float types, as a bad merge leaves them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.quantised import FLOATS
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tensors import Tensor

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")  # of a layer or an expert
# Modules that are kept in float32 on purpose, beside half-precision neighbours. `wo` is T5's.
_KEPT_PRECISE = re.compile(r"norm|(^|[._])(ln|gate$|wg$|router|wo$|lora|embed|conv|bias|weights_proj)", re.IGNORECASE)


def mixed_dtypes(report: ModelReport) -> list[Problem]:
    """At most one problem. A quantised model has none, as it mixes types by design."""
    matrices = [tensor for tensor in report.tensors if tensor.parameters and len(tensor.shape or ()) > 1]
    if report.kind == "gguf" or len({tensor.dtype for tensor in matrices}) < 2 or any(map(_is_quantised, matrices)):
        return []
    floats = [tensor for tensor in matrices if tensor.dtype in FLOATS and "norm" not in tensor.name.lower()]
    projections = [tensor for tensor in floats if _is_projection(tensor)]
    odd_ones = _odd_ones(floats, _across_layers) | _odd_ones(projections, _within_block)
    if not odd_ones:
        return []
    first = next(tensor for tensor in floats if tensor.name in odd_ones)
    sibling = odd_ones[first.name]
    message = f"is {first.dtype}, but {sibling.name} is {sibling.dtype}"
    if len(odd_ones) > 1:
        message += f"; {plural(len(odd_ones), 'tensor')} differ from their siblings"
    return [Problem("warning", "mixed_dtypes", first.name, message)]


def _is_quantised(matrix: Tensor) -> bool:
    is_packed = matrix.parameters > matrix.elements
    return is_packed or (matrix.dtype not in FLOATS and matrix.name.endswith(("weight", "weight_packed")))


def _is_projection(tensor: Tensor) -> bool:
    """A linear weight in a numbered layer, of a kind that has no reason to differ from those beside it."""
    module, _, leaf = tensor.name.rpartition(".")
    block, _, name = module.rpartition(".")
    is_linear = leaf == "weight" and len(tensor.shape or ()) == 2
    return is_linear and bool(_INDEX.search(block)) and not _KEPT_PRECISE.search(name)


def _across_layers(name: str) -> str:
    return _INDEX.sub("*", name)


def _within_block(name: str) -> str:
    """`layers.3.attn.q_proj.weight` is in `layers.*.attn`."""
    return _across_layers(name).rsplit(".", 2)[0]


def _odd_ones(tensors: Sequence[Tensor], family_of: Callable[[str], str]) -> dict[str, Tensor]:
    """The name of each tensor that lacks its family's usual type -> a sibling that has it."""
    overall = Counter(tensor.dtype for tensor in tensors)
    families = defaultdict(list)
    for tensor in tensors:
        families[family_of(tensor.name)].append(tensor)
    odd_ones: dict[str, Tensor] = {}
    for family in families.values():
        usual = max(family, key=lambda tensor: overall[tensor.dtype])
        odd_ones |= {tensor.name: usual for tensor in family if tensor.dtype != usual.dtype}
    return odd_ones
