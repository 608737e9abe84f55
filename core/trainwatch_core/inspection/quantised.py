"""True parameter counts for weights that are packed several to an element."""

import re
from dataclasses import replace
from typing import Any

from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tensors import Tensor

_BESIDE_A_MODULE = re.compile(
    r"\.(scales|biases|qzeros|g_idx|SCB|weight_format|input_scale|input_global_scale"
    r"|weight_(scale|scale_2|scale_inv|global_scale|zero_point|shape|g_idx))$"
)
_BESIDE_A_WEIGHT = re.compile(r"\.(absmax|quant_map|nested_absmax|nested_quant_map|quant_state\.\w+)$")


def with_true_counts(report: ModelReport, config: dict[str, Any]) -> ModelReport:
    """`config` is the model's config.json, which says how many bits a packed weight has."""
    by_name = {tensor.name: tensor for tensor in report.tensors}
    settings = _mapping(config.get("quantization") or config.get("quantization_config"))
    tensors, widths, unknown = [], set(), []
    for tensor in report.tensors:
        if _is_bookkeeping(tensor.name, by_name):
            tensor = replace(tensor, parameters=0)
        elif _is_packed(tensor, by_name):
            if bits := _bits(tensor, by_name, settings):
                tensor = replace(tensor, parameters=8 * tensor.size_bytes // bits)
                widths.add(bits)
            else:
                unknown.append(tensor.name)
        tensors.append(tensor)
    facts, problems = report.facts, report.problems
    if widths:
        packing = "/".join(map(str, sorted(widths))) + "-bit"
        facts += (("Quantised", f"{settings.get('quant_method', '')} {packing}".strip()),)
    if unknown:
        message = "is packed, and no config.json gives its bit width, so the parameter count is too low"
        problems += (Problem("warning", "unknown_packing", unknown[0], message),)
    return replace(report, tensors=tuple(tensors), facts=facts, problems=problems)


def _is_bookkeeping(name: str, by_name: dict[str, Tensor]) -> bool:
    if found := _BESIDE_A_MODULE.search(name):
        weights = (by_name.get(f"{name[: found.start()]}.{leaf}") for leaf in ("qweight", "weight_packed", "weight"))
        if any(weight and weight.dtype not in ("F16", "BF16", "F32", "F64") for weight in weights):
            return True
    if found := _BESIDE_A_WEIGHT.search(name):
        return name[: found.start()] in by_name
    return name.endswith(("_scales", ".scales")) and name.removesuffix("scales") + "blocks" in by_name


def _is_packed(tensor: Tensor, by_name: dict[str, Tensor]) -> bool:
    module, _, leaf = tensor.name.rpartition(".")
    if tensor.shape is None:
        return False
    is_mlx = leaf == "weight" and tensor.dtype == "U32" and f"{module}.scales" in by_name
    return is_mlx or leaf in ("qweight", "weight_packed") or _holds_nibbles(tensor, by_name)


def _holds_nibbles(tensor: Tensor, by_name: dict[str, Tensor]) -> bool:
    """bitsandbytes 4-bit, which may sit in any container type; MXFP4; NVFP4."""
    name = tensor.name
    if f"{name}.absmax" in by_name:
        return True
    is_mxfp4 = name.endswith(("_blocks", ".blocks")) and name.removesuffix("blocks") + "scales" in by_name
    return tensor.dtype == "U8" and (is_mxfp4 or f"{name}_scale_2" in by_name or name.endswith(".weight_packed"))


def _bits(tensor: Tensor, by_name: dict[str, Tensor], settings: dict[str, Any]) -> int | None:
    if _holds_nibbles(tensor, by_name):
        return 4
    module = tensor.name.rpartition(".")[0]
    candidates = [_bits_from_zero_points(module, by_name), _mapping(settings.get(module)).get("bits")]
    candidates += [settings.get("bits"), settings.get("w_bit")]
    groups = map(_mapping, _mapping(settings.get("config_groups")).values())
    candidates += [_mapping(group.get("weights")).get("num_bits") for group in groups]
    return next((bits for bits in candidates if isinstance(bits, int) and 1 <= bits <= 16), None)


def _bits_from_zero_points(module: str, by_name: dict[str, Tensor]) -> int | None:
    """GPTQ and AWQ keep one packed zero point for each scale, so no config is needed."""
    zeros, scales = by_name.get(f"{module}.qzeros"), by_name.get(f"{module}.scales")
    if zeros and scales and scales.elements and 8 * zeros.size_bytes % scales.elements == 0:
        return 8 * zeros.size_bytes // scales.elements
    return None


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
