"""Pairs each stack of layers with the part of the config that describes it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainwatch_core.inspection.files import as_mapping
from trainwatch_core.inspection.shipping.layout import SIDE_PARTS, VISION, Stack, WeightLayout

_KEYS = {
    "layers": ("num_hidden_layers", "n_layer", "num_layers", "n_layers", "depth"),
    "width": ("embed_dim", "hidden_size", "n_embd", "d_model", "dim"),
    "heads": ("num_attention_heads", "n_head", "num_heads", "n_heads"),
    "kv_heads": ("num_key_value_heads",),
    "key_size": ("head_dim", "d_kv"),
    "value_size": ("v_head_dim", "head_dim", "d_kv"),
    "mlp": ("intermediate_size", "ffn_dim", "d_ff"),
    "experts": ("num_local_experts", "num_experts", "n_routed_experts"),
    "expert_mlp": ("moe_intermediate_size",),
    "shared_experts": ("n_shared_experts",),
    "extra_layers": ("num_nextn_predict_layers", "num_mtp_layers"),
}
_KEYS_OF_A_SIDE = {
    "layers": ("{}_layers", "num_{}_layers", "{}_num_hidden_layers"),
    "heads": ("{}_attention_heads", "{}_num_attention_heads"),
    "kv_heads": ("{}_num_key_value_heads",),
    "mlp": ("{}_ffn_dim",),
}
_GGUF_KEYS = {
    "layers": "block_count",
    "width": "embedding_length",
    "heads": "attention.head_count",
    "kv_heads": "attention.head_count_kv",
    "key_size": "attention.key_length",
    "value_size": "attention.value_length",
    "mlp": "feed_forward_length",
    "experts": "expert_count",
}
_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
_MIXES_TOKENS = re.compile(r"attn|attention|mixer", re.IGNORECASE)
_LANGUAGE = re.compile(r"language|text|llm")


class Stated(NamedTuple):
    """A size, and the key that states it."""

    key: str
    value: int

    def __str__(self) -> str:
        return f"{self.key} {self.value:,}"


@dataclass(frozen=True)
class Tower:
    stack: Stack
    sizes: dict[str, Stated]  # by the names in _KEYS
    settings: dict[str, Any]


def text_section(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The language model's settings, and the start of their keys."""
    name = next((name for name in (*_TEXT_SECTIONS, "decoder") if isinstance(config.get(name), dict)), None)
    return (f"{name}.", config[name]) if name else ("", config)


def is_multimodal(config: dict[str, Any]) -> bool:
    """Whether it is made of parts that have configs of their own."""
    parts = [key for key, value in config.items() if isinstance(value, dict) and "quant" not in key]
    return any(key.endswith("_config") or key in ("encoder", "decoder") for key in parts)


def whole_number(settings: dict[str, Any], key: str) -> int | None:
    value = settings.get(key)
    return value if type(value) is int and value > 0 else None


def towers_of(config: dict[str, Any], layout: WeightLayout) -> list[Tower]:
    """A stack that cannot be told from another is left out."""
    towers = []
    for prefix, settings, side, stacks in _sections(config, layout.stacks):
        sizes = _sizes(prefix, settings, side)
        if "vision" in prefix + str(settings.get("model_type")):
            sizes.pop("mlp", None)  # there it may be the size of the projector
        if "n_layer" in settings:
            sizes.pop("mlp", None)  # GPT-2's family derives it, and ignores such a key
        if len(stacks) == 1 and "layers" in sizes and _is_plain(stacks[0], settings):
            towers.append(Tower(stacks[0], sizes, settings))
    return towers


def gguf_tower(metadata: dict[str, Any], layout: WeightLayout) -> Tower | None:
    prefix = f"{metadata.get('general.architecture')}."
    keys = {name: prefix + key for name, key in _GGUF_KEYS.items()}
    sizes = {name: Stated(key, value) for name, key in keys.items() if (value := whole_number(metadata, key))}
    if "heads" in sizes and keys["kv_heads"] not in metadata:
        sizes["kv_heads"] = Stated(f"no {keys['kv_heads']}, which is taken as", sizes["heads"].value)
    settings = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    stack = next((stack for stack in layout.stacks if stack.name == "blk"), None)
    return Tower(stack, sizes, settings) if stack else None


def _sections(config: dict[str, Any], stacks: list[Stack]) -> Iterator[tuple[str, dict[str, Any], str, list[Stack]]]:
    """For each: the start of its keys, its settings, its side of an encoder-decoder, and its possible stacks."""
    prefix, text = text_section(config)
    vision = as_mapping(config.get("vision_config"))
    if vision:
        yield "vision_config.", vision, "", [stack for stack in stacks if VISION.search(stack.name)]
    if vision or prefix:
        stacks = [stack for stack in stacks if not SIDE_PARTS.search(stack.name)]
        stacks = [stack for stack in stacks if _LANGUAGE.search(stack.name)] or stacks
    else:
        stacks = [stack for stack in stacks if "mtp" not in stack.name]
    if not (config.get("is_encoder_decoder") or text.get("is_encoder_decoder")):
        yield prefix, text, "decoder" if "decoder_layers" in text else "", stacks
        return
    for side in ("encoder", "decoder"):
        own_stacks = [stack for stack in stacks if side in stack.name.split(".")]
        if isinstance(config.get(side), dict):
            yield f"{side}.", config[side], side, own_stacks
        elif prefix != "decoder." and not (side == "encoder" and (vision or "encoder_config" in config)):
            yield prefix, text, side, own_stacks


def _sizes(prefix: str, settings: dict[str, Any], side: str) -> dict[str, Stated]:
    sizes = {}
    for name, keys in _KEYS.items():
        own_keys = [key.format(side) for key in _KEYS_OF_A_SIDE.get(name, ()) if side]
        key = next((key for key in (*own_keys, *keys) if settings.get(key) is not None), "")
        if value := whole_number(settings, key):
            sizes[name] = Stated(prefix + key, value)
    return sizes


def _is_plain(stack: Stack, settings: dict[str, Any]) -> bool:
    """Layers that mix tokens, all of one width and each saved once. Swin and ResNet change width as they go."""
    has_stages = any(isinstance(settings.get(key), list) for key in ("depths", "hidden_sizes", "block_sizes"))
    is_looped = any(re.search(r"loop|recurren", key) and value for key, value in settings.items())
    mixes = any(map(_MIXES_TOKENS.search, stack.names))
    return mixes and not has_stages and not is_looped
