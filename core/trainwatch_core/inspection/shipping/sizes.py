"""The sizes that a config or a GGUF header states, against the shapes of a stack's tensors.

Layers may differ by design, so a size is wrong only if no layer has it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.shipping.checklist import Checklist, and_more
from trainwatch_core.inspection.shipping.layout import rows_of, shape_in_words
from trainwatch_core.inspection.shipping.towers import Tower
from trainwatch_core.inspection.tensors import Tensor

_ATTENTION = r"(self_attn|attn|attention|self_attention|layer\.0\.SelfAttention)"
_ATTENTION_OUT = rf"{_ATTENTION}\.(o_proj|out_proj|o|wo|dense|c_proj|proj|output\.dense|out_lin)|attn_output"
_KEYS = rf"{_ATTENTION}\.(k_proj|wk)|attn_k"
_FUSED = rf"{_ATTENTION}\.qkv_proj"
_MLP_IN = r"mlp\.fc1"
_MLP_OUT = r"mlp\.(down_proj|fc2|dense_4h_to_h)|fc2|output\.dense|layer\.\d\.DenseReluDense\.wo|ffn_down"
_LAYER_NORM = r"(?i:(?!.*(?<![a-z])(q|k|kv)_).*(norm\w*|ln_\w+))"
_EXPERT = re.compile(r"(?P<group>.*experts)\.(?:expert_)?(?P<number>\d+)\.")
_ROUTER = r"(mlp|block_sparse_moe|feed_forward)\.(gate|router)|ffn_gate_inp"
# Tensors that a layer does not go without if the layers beside it have them.
_ESSENTIAL = re.compile(
    r"(.*\.)?([qkvo]_proj|qkv_proj|out_proj|[qkvo]|query|key|value|query_key_value|c_attn|c_proj|c_fc|dense\w*|fc[12]"
    r"|(gate|up|down|gate_up)_proj|w[123io]|input_layernorm|post_attention_layernorm|ln_[12]|LayerNorm"
    r"|attn_([qkv]|qkv|output|norm)|ffn_(gate|up|down|norm))\.(weight|qweight|weight_packed)"
)
_KEYS_OR_VALUES = re.compile(r"(.*\.)?([kv]_proj|attn_[kv])\.\w+")
_SHARES_KEYS = re.compile(r"kv_shar|shared?_kv|kv_source|k_eq_v")
_STATED_BY_LAYER = ("attention.head_count", "attention.head_count_kv", "feed_forward_length")  # in a GGUF
_MOST_LACKING = 3  # a layer that lacks more of its tensors is taken to be of another kind


class SizeSource(NamedTuple):
    """Where the sizes are stated."""

    name: str
    fix: str


def check_sizes(tower: Tower, source: SizeSource, checklist: Checklist) -> None:
    _check_layer_count(tower, source, checklist)
    _check_layers_are_whole(tower, checklist)
    for topic, comparisons in (
        ("hidden size", _width(tower)),
        ("heads", _heads(tower)),
        ("MLP size", _mlp(tower)),
        ("experts", _experts(tower)),
    ):
        for stated, tensors, fits in comparisons:
            if not tensors:
                continue
            checklist.done(topic)
            if not fits:
                found = f"{tensors[0].name} is {shape_in_words(tensors[0])}"
                fault = f"says {stated}, but {found}, so the model will not load"
                checklist.add("error", "config_mismatch", source.name, fault, source.fix)
                return  # the other sizes follow from this one


class _Comparison(NamedTuple):
    stated: str
    tensors: list[Tensor]
    fits: bool


def _any_has(stated: object, tensors: list[Tensor], axis: int, length: int) -> _Comparison:
    return _Comparison(str(stated), tensors, any((tensor.shape or ())[axis] == length for tensor in tensors))


def _width(tower: Tower) -> Iterator[_Comparison]:
    if width := tower.sizes.get("width"):
        norms = [tensor for tensor in tower.stack.weights(_LAYER_NORM) if len(tensor.shape or ()) == 1]
        yield _any_has(width, norms + tower.stack.matrices(_ATTENTION_OUT), 0, width.value)


def _heads(tower: Tower) -> Iterator[_Comparison]:
    heads, kv_heads, width = (tower.sizes.get(name) for name in ("heads", "kv_heads", "width"))
    key_size, value_size = tower.sizes.get("key_size"), tower.sizes.get("value_size")
    outputs = tower.stack.matrices(_ATTENTION_OUT)
    if not heads or not outputs or any("lora_rank" in key and value for key, value in tower.settings.items()):
        return  # latent attention has sizes of its own
    joined = (outputs[0].shape or ())[1]  # all heads side by side
    if value_size:
        yield _any_has(f"{heads} and {value_size}", outputs, 1, heads.value * value_size.value)
    elif width and joined == width.value:
        yield _Comparison(f"{heads}, which does not divide {width}", outputs, joined % heads.value == 0)
    head_size = key_size.value if key_size else joined // heads.value
    if kv_heads:
        stated = f"{heads} and {kv_heads}"
        keys = tower.stack.matrices(_KEYS)
        count = kv_heads.value if keys else heads.value + 2 * kv_heads.value
        yield _any_has(stated, keys or tower.stack.matrices(_FUSED), 0, count * head_size)


def _mlp(tower: Tower) -> Iterator[_Comparison]:
    """A config with several such sizes does not say which layer has which."""
    others = [
        key for key in tower.settings if re.search(r"(dense|mlp).*(intermediate|ffn)|intermediate.*(dense|mlp)", key)
    ]
    if (mlp := tower.sizes.get("mlp")) and not others:
        # A gated MLP may fuse its two inputs, and then state either size.
        by_output = _any_has(mlp, tower.stack.matrices(_MLP_OUT), 1, mlp.value)
        by_input = _any_has(mlp, tower.stack.matrices(_MLP_IN), 0, mlp.value)
        yield by_input if by_input.fits else by_output


def _experts(tower: Tower) -> Iterator[_Comparison]:
    if experts := tower.sizes.get("experts"):
        shared = tower.sizes["shared_experts"].value if "shared_experts" in tower.sizes else 0
        routers = tower.stack.matrices(_ROUTER)
        fits = any(rows_of(router) in (experts.value, experts.value + shared) for router in routers)
        yield _Comparison(str(experts), routers, fits)
    if size := tower.sizes.get("expert_mlp"):
        yield _any_has(size, tower.stack.matrices(r"mlp\.experts\.0\.down_proj"), 1, size.value)
    elif size := tower.sizes.get("mlp"):
        yield _any_has(size, tower.stack.matrices(r"block_sparse_moe\.experts\.0\.w2"), 1, size.value)


def _check_layer_count(tower: Tower, source: SizeSource, checklist: Checklist) -> None:
    stated, stack = tower.sizes.get("layers"), tower.stack
    if not stated:
        return
    checklist.done("layers")
    extra = tower.sizes["extra_layers"].value if "extra_layers" in tower.sizes else 0  # for speculative decoding
    present = sum(number < stated.value for number in stack.layers)
    if present < stated.value:
        first = next(number for number in range(stated.value) if number not in stack.layers)
        fault = f"says {stated}, but {stack.name}.{first} is not in the weights, which have {present} of those layers"
        outcome = "loaders refuse it, or fill the rest with random values"
        checklist.add("error", "layer_count", source.name, f"{fault}; {outcome}", source.fix)
    elif len(stack.layers) > stated.value + extra:
        fault = f"says {stated}, but the weights have {plural(len(stack.layers), 'layer')} in {stack.name}"
        outcome = "loaders refuse it, or silently drop the rest"
        checklist.add("error", "layer_count", source.name, f"{fault}; {outcome}", source.fix)


def _check_layers_are_whole(tower: Tower, checklist: Checklist) -> None:
    lacking = [*_lacking_beside_other_layers(tower), *_lacking_experts(tower)]
    if lacking:
        fault = f"is missing{and_more(lacking)}, though its neighbours have theirs; it would be refused or left random"
        checklist.add("error", "missing_tensor", lacking[0], fault, "Save the model again")


def _lacking_beside_other_layers(tower: Tower) -> Iterator[str]:
    """A layer of another kind has other modules. A damaged one has the same modules, with a tensor less."""
    if any(isinstance(tower.settings.get(key), list | dict) for key in _STATED_BY_LAYER):
        return
    layers = {number: frozenset(layer) for number, layer in tower.stack.layers.items()}
    shares_keys = any(map(_SHARES_KEYS.search, tower.settings))
    kinds = set(layers.values())
    for number, names in layers.items():
        fuller = min((kind for kind in kinds if names < kind), key=len, default=names)
        absent = fuller - names - ({"attn_norm.weight"} if number == 0 else set())  # the embedding's norm may do
        is_whole_module = len(absent) > _MOST_LACKING
        for name in () if is_whole_module else sorted(absent):
            if _ESSENTIAL.fullmatch(name) and not (shares_keys and _KEYS_OR_VALUES.fullmatch(name)):
                yield f"{tower.stack.name}.{number}.{name}"


def _lacking_experts(tower: Tower) -> Iterator[str]:
    stated = tower.sizes.get("experts")
    parsed = {name: found for name in tower.stack.names if (found := _EXPERT.match(name)) and "shared" not in name}
    for number, layer in tower.stack.layers.items() if stated else ():
        experts = [parsed[name] for name in layer if name in parsed]
        present = {int(each["number"]) for each in experts}
        if stated and experts and len(present) < stated.value:
            first = next(expert for expert in range(stated.value) if expert not in present)
            yield f"{tower.stack.name}.{number}.{experts[0]['group']}.{first}"
