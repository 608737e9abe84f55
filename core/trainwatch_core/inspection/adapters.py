"""Adapters: a PEFT or MLX folder, or a single kohya, diffusers or GGUF file."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.adapter_config import CONFIG_NAME, adapter_from, configured, scale_of
from trainwatch_core.inspection.files import FileError, read_json_object
from trainwatch_core.inspection.lora import FACTOR, Adapter, LoraModule, is_untrained, pair_factors
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.shards import Reader
from trainwatch_core.inspection.tensors import Tensor

WEIGHTS_NAMES = ("adapter_model.safetensors", "adapters.safetensors", "adapter_model.bin")


def read_adapter_folder(folder: Path, read: Reader, weights: Path | None = None) -> ModelReport:
    """Whichever of the config and the weights can be read is reported."""
    weights = weights or next((folder / name for name in WEIGHTS_NAMES if (folder / name).exists()), None)
    if weights is None:
        problem = Problem("warning", "missing_weights", WEIGHTS_NAMES[0], "is missing, so only the config is shown")
        report = ModelReport(path=folder, kind="adapter", format="", size_bytes=0, problems=(problem,))
    else:
        try:
            report = replace(read(weights), path=folder)
        except FileError as error:
            report = replace(ModelReport.of_unreadable(error, "adapter"), path=folder)
    try:
        config = read_json_object(folder / CONFIG_NAME)
    except FileError as error:
        problem = Problem("error", "bad_config", CONFIG_NAME, error.cause)
        return as_bare_adapter(replace(report, problems=(problem, *report.problems)))
    adapter, problems = adapter_from(config)
    report = replace(report, metadata=report.metadata | config, problems=(*problems, *report.problems))
    modules, problems = pair_factors(report.tensors, adapter.flavour == "mlx") if adapter.type == "LORA" else ([], [])
    if adapter.type == "LORA" and report.stamps and not any(FACTOR.fullmatch(t.name) for t in report.tensors):
        problems.append(Problem("error", "no_modules", report.stamps[0].path.name, "holds no LoRA matrices"))
    modules, contradictions = configured(modules, adapter)
    return _assembled(report, adapter, modules, problems + contradictions)


def holds_only_an_adapter(report: ModelReport) -> bool:
    """False for a whole model that has LoRA layers in it."""
    factors = sum(bool(FACTOR.fullmatch(tensor.name)) for tensor in report.tensors if "lora" in tensor.name)
    return 2 * factors >= len(report.tensors) > 0 and not any(".base_layer.weight" in t.name for t in report.tensors)


def as_bare_adapter(report: ModelReport) -> ModelReport:
    """With no config file, the settings come from the tensors and the file's metadata."""
    names = {tensor.name: tensor for tensor in report.tensors}
    flavour = _flavour_of(names)
    modules, problems = pair_factors(report.tensors, flavour == "mlx")
    embedded = _embedded_configs(report.metadata)
    alphas, scaled = [], []
    for module in modules:
        component, _, inner_name = module.name.partition(".")
        alpha_tensor = names.get(f"{module.name}.alpha")
        if settings := embedded.get(component):
            scale = configured([replace(module, name=inner_name)], settings)[0][0].scale
            alphas.append(settings.alpha)
        elif alpha_tensor and alpha_tensor.chunks and alpha_tensor.elements == 1:
            alphas.append(alpha_tensor.load(Progress()).item())
            scale = scale_of(alphas[-1], module.rank)
        else:  # kohya and diffusers then take alpha to be the rank; PEFT and MLX keep it in the config
            scale = 1.0 if flavour in ("kohya", "diffusers") else None
        scaled.append(replace(module, scale=scale))
    if modules and flavour in ("peft", "mlx"):
        message = f"has no readable {CONFIG_NAME} to give its scale, so ‖ΔW‖ is unscaled"
        problems.append(Problem("info", "unknown_scale", report.path.name, message))
    base_model = report.metadata.get("ss_sd_model_name") or report.metadata.get("ss_base_model_version")
    adapter = Adapter(
        type="LORA" if modules or problems else None,
        flavour=flavour,
        rank=_usual(module.rank for module in scaled),
        alpha=_usual(alphas),
        scale=_usual(module.scale for module in scaled),
        target_modules=_targets(modules),
        base_model=base_model and str(base_model),
        use_dora=any(name.endswith(".dora_scale") or "lora_magnitude_vector" in name for name in names),
    )
    tensors = tuple(replace(t, parameters=0) if t.name.endswith(".alpha") else t for t in report.tensors)
    return _assembled(replace(report, tensors=tensors), adapter, scaled, problems)


def as_gguf_adapter(report: ModelReport) -> ModelReport:
    # The converter transposes an embedding's A, and only that.
    tensors = [
        _untransposed(tensor) if tensor.name == "token_embd.weight.lora_a" else tensor for tensor in report.tensors
    ]
    stacked = [tensor for tensor in tensors if len(tensor.shape or ()) > 2]  # experts: listed, but not measured
    modules, problems = pair_factors((tensor for tensor in tensors if tensor not in stacked), transposed=False)
    alpha = report.metadata.get("adapter.lora.alpha")
    alpha = alpha if isinstance(alpha, int | float) and alpha else None
    modules = [replace(module, scale=scale_of(alpha or module.rank, module.rank)) for module in modules]
    base_model = report.metadata.get("general.base_model.0.name")
    adapter = Adapter(
        type=str(report.metadata.get("adapter.type", "lora")).upper(),
        flavour="gguf",
        rank=_usual(module.rank for module in modules),
        alpha=alpha,
        scale=_usual(module.scale for module in modules),
        target_modules=_targets(modules),
        base_model=base_model and str(base_model),
    )
    return replace(_assembled(report, adapter, modules, problems), kind="gguf")


def _untransposed(tensor: Tensor) -> Tensor:
    if not tensor.chunks or len(tensor.shape or ()) != 2:
        return tensor
    shape = (tensor.shape or ())[::-1]
    return replace(tensor, shape=shape, chunks=lambda: iter([tensor.load(Progress()).T.ravel()]))


def _assembled(
    report: ModelReport, adapter: Adapter, modules: list[LoraModule], problems: list[Problem]
) -> ModelReport:
    if modules and all(map(is_untrained, modules)):
        message = f"is untrained: a factor is all zeros in each of its {plural(len(modules), 'module')}"
        problems = [*problems, Problem("warning", "untrained", report.path.name, message)]
    method = "DoRA" if adapter.use_dora else "LoRA" if adapter.type == "LORA" else adapter.type or ""
    method = f"rs{method}" if adapter.use_rslora and adapter.type == "LORA" else method
    flavour = adapter.flavour if adapter.flavour in ("kohya", "diffusers") else adapter.flavour.upper()
    return replace(
        report,
        kind="adapter",
        format=f"{method} adapter ({flavour})".strip(),
        problems=(*report.problems, *problems),
        adapter=adapter,
        modules=tuple(modules),
    )


def _flavour_of(names: Iterable[str]) -> str:
    for name in names:
        if found := FACTOR.fullmatch(name):
            if found["side"] in ("a", "b"):
                return "mlx"
            if ".lora_down" in name or ".lora_up" in name:
                return "kohya"
            is_pipeline = re.match(r"(unet|transformer|text_encoder(_\d)?|diffusion_model)\.", name)
            return "diffusers" if is_pipeline or found["side"] in ("down", "up") else "peft"
    return "peft"


def _embedded_configs(metadata: dict[str, Any]) -> dict[str, Adapter]:
    """diffusers keeps a PEFT config for each component of the pipeline, as `transformer.r`, `unet.lora_alpha`."""
    try:
        settings = dict(json.loads(metadata["lora_adapter_metadata"]))
    except (KeyError, ValueError, TypeError, RecursionError):
        return {}
    configs: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        component, _, name = str(key).partition(".")
        configs.setdefault(component, {})[name] = value
    return {component: adapter_from(config)[0] for component, config in configs.items()}


def _targets(modules: list[LoraModule]) -> list[str] | None:
    """What follows the last layer number in each name."""
    return sorted({re.sub(r".*[._]\d+[._](?=\D)", "", module.name) for module in modules}) or None


def _usual(values: Iterable[Any]) -> Any:
    counts = Counter(value for value in values if value is not None and math.isfinite(value))
    return counts.most_common(1)[0][0] if counts else None
