"""An adapter's settings, from PEFT's or MLX's adapter_config.json."""

import math
import re
from dataclasses import replace
from typing import Any

from trainwatch_core.inspection.lora import Adapter, LoraModule
from trainwatch_core.inspection.report import Problem

CONFIG_NAME = "adapter_config.json"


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


def configured(module: LoraModule, adapter: Adapter) -> tuple[LoraModule, Problem | None]:
    """The module with the scale that its config gives it, and any contradiction between the two."""
    keys = _parameter_keys(module.name, adapter.target_parameters)
    ranks = {key: _lookup(adapter.rank_pattern, key, adapter.rank) for key in keys or [module.name]}
    key, rank = next(iter(ranks.items()))
    if keys and rank and module.rank % rank == 0:
        module = replace(module, rank=int(rank), experts=int(module.rank // rank))
    alpha = _lookup(adapter.alpha_pattern, key, adapter.alpha)
    scale = adapter.scale if adapter.flavour == "mlx" else scale_of(alpha, rank or module.rank, adapter.use_rslora)
    problem = None
    if rank and rank != module.rank:
        problem = Problem("error", "rank_mismatch", module.name, f"has rank {module.rank}, but the config says {rank}")
    return replace(module, scale=scale), problem


def _parameter_keys(name: str, target_parameters: list[str]) -> list[str]:
    """The targeted parameter that a module wraps. Each `base_layer` in its name is one more wrapper around it."""
    owner = name.replace(".base_layer", "")
    parts = (target.rpartition(".") for target in target_parameters)
    keys = [f"{owner}.{leaf}" for parent, _, leaf in parts if not parent or f".{owner}".endswith(f".{parent}")]
    depth = name.count(".base_layer")
    return keys[depth:] or keys


def _lookup(patterns: dict[str, float], name: str, default: float | None) -> float | None:
    return next((value for key, value in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", name)), default)
