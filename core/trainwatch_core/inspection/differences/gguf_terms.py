"""A source model's tensors, under the names and in the order of values that llama.cpp's converter gives them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from trainwatch_core.inspection.differences.values import by_rows, cut_again, relative_change, transposed
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.quantised import FLOATS
from trainwatch_core.inspection.shipping.layout import is_plain_matrix
from trainwatch_core.inspection.shipping.towers import whole_number
from trainwatch_core.inspection.tensors import Tensor

_EXPERT = re.compile(r"(?P<before>.*experts)\.(?P<number>\d+)(?P<after>\..*)")
# Other tensors, such as a state-space layer's, are rewritten in ways that differ by architecture.
_KEPT_AS_THEY_ARE = re.compile(
    r"(blk\.\d+\.)?(token_embd|token_types|position_embd|output|attn_([qkv]|output)|ffn_\w+|(?!ssm)\w*norm\w*)\.\w+"
)
_ADDED_BY_THE_CONVERTER = {"rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"}
_FUSED_AS_IT_IS = ("gpt2", "phi3", "starcoder")
_STORED_TRANSPOSED = re.compile(r".*\.(c_attn|c_proj|c_fc)\.weight")  # GPT-2's Conv1D


class Translation(NamedTuple):
    tensors: dict[str, Tensor]  # by their GGUF names
    unknown: list[str]  # the names, on either side, that could not be paired


def in_gguf_terms(source: Iterable[Tensor], gguf: ModelReport) -> Translation:
    own = {tensor.name: tensor for tensor in gguf.tensors}
    architecture, name_of = gguf.metadata.get("general.architecture"), _namer(gguf)
    tensors, unknown = {}, []
    for tensor in _with_experts_stacked(source):
        name = tensor.name if tensor.name in own else name_of(tensor.name)
        is_fused_alike = architecture in _FUSED_AS_IT_IS and ".attn_qkv." in (name or "")
        if name == tensor.name:
            tensors[tensor.name] = tensor
        elif name and (is_fused_alike or _KEPT_AS_THEY_ARE.fullmatch(name)) and _is_plain(tensor):
            if architecture == "gpt2" and _STORED_TRANSPOSED.fullmatch(tensor.name):
                tensor = transposed(tensor)
            tensors[name] = replace(tensor, name=name)
        else:
            unknown.append(tensor.name)
    if "output.weight" not in own:  # a tied head is left out
        tensors.pop("output.weight", None)
    elif "output.weight" not in tensors and "token_embd.weight" in tensors:
        tensors["output.weight"] = replace(tensors["token_embd.weight"], name="output.weight")
    # The converter also splits tensors and adds its own, so a name on one side only need not be a difference.
    if only_in_gguf := sorted(own.keys() - tensors.keys() - _ADDED_BY_THE_CONVERTER):
        unknown += [*only_in_gguf, *sorted(tensors.keys() - own.keys())]
    unknown += sorted(own.keys() & _ADDED_BY_THE_CONVERTER)
    return Translation(_rearranged(tensors, own, gguf.metadata), unknown)


def _is_plain(tensor: Tensor) -> bool:
    """A source that is itself quantised has integers and scales, which are not put together here."""
    return tensor.dtype in FLOATS and (len(tensor.shape or ()) != 2 or is_plain_matrix(tensor))


def _namer(gguf: ModelReport) -> Callable[[str], str | None]:
    from gguf.constants import MODEL_ARCH_NAMES
    from gguf.tensor_mapping import get_tensor_name_map

    stated = gguf.metadata.get("general.architecture")
    architecture = next((key for key, name in MODEL_ARCH_NAMES.items() if name == stated), None)
    if architecture is None:
        return lambda name: None
    layers = min(whole_number(gguf.metadata, f"{stated}.block_count") or 0, len(gguf.tensors))
    names = get_tensor_name_map(architecture, layers)

    def name_of(name: str) -> str | None:
        name = name.replace("language_model.", "")
        forms = (name, f"model.{name}", name.partition(".")[2])  # with or without the root of a model with a head
        return next(filter(None, (names.get_name(form, (".weight", ".bias")) for form in forms)), None)

    return name_of


def _with_experts_stacked(source: Iterable[Tensor]) -> list[Tensor]:
    tensors = []
    groups: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for tensor in source:
        if found := _EXPERT.fullmatch(tensor.name):
            groups[found["before"] + found["after"]][int(found["number"])] = tensor
        else:
            tensors.append(tensor)
    return tensors + [_stacked(name, [group[number] for number in sorted(group)]) for name, group in groups.items()]


def _stacked(name: str, experts: list[Tensor]) -> Tensor:
    first, count = experts[0], len(experts)
    is_readable = all(expert.chunks and expert.shape == first.shape for expert in experts)

    def chunks() -> Any:
        return cut_again(itertools.chain.from_iterable(expert.read(Progress()) for expert in experts))

    shape = (count, *(first.shape or ()))
    return Tensor(
        name, shape, first.dtype, count * first.size_bytes, count * first.parameters, chunks if is_readable else None
    )


def _rearranged(tensors: dict[str, Tensor], own: dict[str, Tensor], metadata: dict[str, Any]) -> dict[str, Tensor]:
    """Llama's kin have each head's rows interleaved for RoPE, and Gemma's have 1 added to their norms.

    Which architectures those are changes with every release, so the first tensor of each kind decides.
    """
    architecture = metadata.get("general.architecture")
    heads = whole_number(metadata, f"{architecture}.attention.head_count")
    query = next((tensor for name, tensor in tensors.items() if name.endswith("attn_q.weight")), None)
    head_size = (query.shape or (0,))[0] // heads if query and heads else 0
    changes: dict[str, Callable[[Tensor], Tensor]] = {r".*norm\w*\.weight": _plus_one}
    if head_size and head_size % 2 == 0:
        changes[r".*\.attn_[qk]\.(weight|bias)"] = lambda tensor: _interleaved(tensor, head_size)
    for pattern, change in changes.items():
        names = [name for name in tensors if re.fullmatch(pattern, name) and name in own]
        first = next((name for name in names if name.endswith(".weight")), None)
        is_required = architecture == "llama" and change is not _plus_one
        if first and (is_required or _is_nearer(change(tensors[first]), tensors[first], own[first])):
            tensors |= {name: change(tensors[name]) for name in names}
    return tensors


def _is_nearer(changed: Tensor, plain: Tensor, target: Tensor) -> bool:
    if not (plain.chunks and target.chunks and plain.shape == target.shape):
        return False
    return relative_change(target, changed, Progress()) < relative_change(target, plain, Progress())


def _plus_one(tensor: Tensor) -> Tensor:
    return by_rows(tensor, lambda block, _: block + 1)


def _interleaved(tensor: Tensor, head_size: int) -> Tensor:
    def interleave(head: NDArray[Any], _: int) -> NDArray[Any]:
        return head.reshape(2, head_size // 2, -1).swapaxes(0, 1)

    return tensor if (tensor.shape or (1,))[0] % head_size else by_rows(tensor, interleave, head_size)
