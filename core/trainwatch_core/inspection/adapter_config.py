"""An adapter's settings, from PEFT's or MLX's adapter_config.json."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trainwatch_core.inspection.lora import Adapter, LoraModule
from trainwatch_core.inspection.report import Problem

CONFIG_NAME = "adapter_config.json"
_USUAL_ORDER = ("gate_up_proj", "gate_proj", "up_proj", "down_proj", "w1", "v1", "w2")  # of an expert's parameters
_MOST_WRAPPERS = 6  # every order of them is tried


def adapter_from(config: dict[str, Any]) -> tuple[Adapter, list[Problem]]:
    """A setting of the wrong type is named as a problem and left out."""
    problems: list[Problem] = []

    def setting(source: dict[str, Any], key: str, expected: Any) -> Any:
        value = source.get(key)
        if value is None or (isinstance(value, expected) and _is_in_range(value)):
            return value
        problems.append(Problem("error", "bad_config", CONFIG_NAME, f"{key} cannot be {str(value)[:60]!r}"))
        return None

    def names(key: str) -> list[str]:
        return [str(name) for name in setting(config, key, list) or []]

    def pattern(key: str) -> dict[str, float]:
        patterns = setting(config, key, dict) or {}
        for expression in list(patterns):
            try:
                re.compile(rf"(.*\.)?({expression})")
            except re.error as error:
                problems.append(Problem("error", "bad_config", CONFIG_NAME, f"{key} has {expression!r}: {error.msg}"))
                return {}
        return {expression: value for expression in patterns if (value := setting(patterns, expression, int | float))}

    if "peft_type" not in config and ("lora_parameters" in config or "fine_tune_type" in config):
        lora = setting(config, "lora_parameters", dict) or {}
        adapter = Adapter(
            type="FULL" if config.get("fine_tune_type") == "full" else "LORA",
            flavour="mlx",
            rank=setting(lora, "rank", int),
            alpha=setting(lora, "alpha", int | float),
            scale=setting(lora, "scale", int | float),
            target_modules=[str(key) for key in setting(lora, "keys", list) or []] or None,
            base_model=setting(config, "model", str),
            use_dora=config.get("fine_tune_type") == "dora" or bool(config.get("use_dora")),
        )
        return adapter, problems
    targets = setting(config, "target_modules", list | str)
    adapter = Adapter(
        type=setting(config, "peft_type", str) or ("LORA" if "lora_alpha" in config else None),
        flavour="peft",
        rank=setting(config, "init_r" if config.get("peft_type") == "ADALORA" else "r", int),
        alpha=setting(config, "lora_alpha" if "lora_alpha" in config else "alpha", int | float),
        target_modules=list(dict.fromkeys(map(str, targets))) if isinstance(targets, list) else targets,
        base_model=setting(config, "base_model_name_or_path", str) or None,
        use_rslora=bool(config.get("use_rslora")),
        use_dora=bool(config.get("use_dora")),
        modules_to_save=names("modules_to_save"),
        target_parameters=names("target_parameters"),
    )
    if adapter.type is None:
        problems.append(Problem("error", "bad_config", CONFIG_NAME, "has no peft_type"))
    if adapter.type == "LORA":
        scale = scale_of(adapter.alpha, adapter.rank, adapter.use_rslora)
        adapter = replace(
            adapter, scale=scale, rank_pattern=pattern("rank_pattern"), alpha_pattern=pattern("alpha_pattern")
        )
    return adapter, problems


def _is_in_range(value: object) -> bool:
    return not isinstance(value, int | float) or 0 <= value < 1e15


def scale_of(alpha: float | None, rank: float | None, use_rslora: bool = False) -> float | None:
    if alpha is None or not rank:
        return None
    return alpha / (math.sqrt(rank) if use_rslora else rank)


def configured(modules: Sequence[LoraModule], adapter: Adapter) -> tuple[list[LoraModule], list[Problem]]:
    """The modules with the scales that their config gives them, and any contradictions between the two."""
    nests: dict[str, list[LoraModule]] = defaultdict(list)
    for module in modules:
        nests[module.name.replace(".base_layer", "")].append(module)
    scaled: dict[str, LoraModule] = {}
    problems = []
    for owner, nest in nests.items():
        nest.sort(key=lambda module: -len(module.name))  # the innermost wrapper first
        orders = _parameter_orders(owner, nest, adapter)
        keys = orders[0] if orders else [module.name for module in nest]
        is_certain = len({tuple(_scale_for(key, adapter) for key in order) for order in orders}) <= 1
        for module, key in zip(nest, keys, strict=True):
            rank = _lookup(adapter.rank_pattern, key, adapter.rank)
            if orders and rank:
                module = replace(module, rank=int(rank), experts=int(module.rank // rank))
            if rank and rank != module.rank:
                message = f"has rank {module.rank}, but the config says {rank}"
                problems.append(Problem("error", "rank_mismatch", module.name, message))
            scale = _scale_for(key, adapter, module.rank) if is_certain else None
            scaled[module.name] = replace(module, scale=scale)
        if not is_certain:
            message = "has several adapted parameters, and nothing says which is which, so ‖ΔW‖ is unscaled"
            problems.append(Problem("info", "unknown_scale", owner, message))
    return [scaled[module.name] for module in modules], problems


def is_targeted(name: str, targets: list[str] | str | None) -> bool:
    """As PEFT reads target_modules: a pattern for the whole name, or a list of endings."""
    if not isinstance(targets, str):
        return any(f".{name}".endswith(f".{target}") for target in targets or ())
    try:
        return bool(re.fullmatch(targets, name))
    except re.error:
        return False


def _scale_for(key: str, adapter: Adapter, found_rank: int | None = None) -> float | None:
    if adapter.flavour == "mlx":
        return adapter.scale
    rank = _lookup(adapter.rank_pattern, key, adapter.rank) or found_rank
    return scale_of(_lookup(adapter.alpha_pattern, key, adapter.alpha), rank, adapter.use_rslora)


def _parameter_orders(owner: str, nest: list[LoraModule], adapter: Adapter) -> list[tuple[str, ...]]:
    """The targeted parameters that a nest of wrappers may stand for, in each order that is possible.

    PEFT wraps a module once for each such parameter, in the order in which the module defines them. The files do not
    say that order, so it is taken from the ranks, and then from the way that experts are always written.
    """
    parts = (target.rpartition(".") for target in adapter.target_parameters)
    leaves = {leaf for parent, _, leaf in parts if not parent or f".{owner}".endswith(f".{parent}")}
    if is_targeted(owner, adapter.target_modules) or len(leaves) > _MOST_WRAPPERS:
        return []
    possible = [
        order
        for order in itertools.permutations(sorted(leaves), len(nest))
        if _ranks_fit(nest, [_lookup(adapter.rank_pattern, f"{owner}.{leaf}", adapter.rank) for leaf in order])
    ]
    usual = [order for order in possible if list(order) == [leaf for leaf in _USUAL_ORDER if leaf in order]]
    return [tuple(f"{owner}.{leaf}" for leaf in order) for order in usual or possible]


def _ranks_fit(nest: list[LoraModule], ranks: list[float | None]) -> bool:
    """Each wrapper's rank axis is its rank times one number of experts, or its rank alone for a plain matrix."""
    experts = {module.rank / rank for module, rank in zip(nest, ranks, strict=True) if rank}
    return all(count.is_integer() for count in experts) and len(experts - {1}) <= 1


def _lookup(patterns: dict[str, float], name: str, default: float | None) -> float | None:
    return next((value for key, value in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", name)), default)
