"""The scales that quantised weights need, and the config that says how to use them."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainwatch_core.inspection.quantised import quantisation_settings
from trainwatch_core.inspection.shipping.checklist import Checklist, and_more
from trainwatch_core.inspection.shipping.layout import shape_in_words
from trainwatch_core.inspection.shipping.towers import text_section
from trainwatch_core.inspection.tensors import Tensor

_STORAGE = re.compile(r"F8_E[45].*|F4|[UI](8|32)")
_QUANTISED = re.compile(r"(?P<module>.+)[._](?P<leaf>weight|qweight|weight_packed|blocks)")
_SCALE = re.compile(r"(?P<module>.+?)[._](?P<leaf>(weight[._])?(scales?(_inv)?|absmax)|SCB|qscale_weight)")
# Methods whose every quantised weight has a scale.
_METHODS = ("fp8", "fbgemm_fp8", "gptq", "awq", "bitsandbytes", "compressed-tensors", "mxfp4", "modelopt")
_ALSO_NEEDED = {
    "gptq": ("qweight", "qzeros"),
    "awq": ("qweight", "qzeros"),
    "bitsandbytes": ("weight.absmax", "weight.quant_map"),
}
_QUANTISERS_OWN_CONFIG = "*quant*_config.json"  # as ModelOpt, AutoGPTQ and AutoAWQ write
_FIX = "Quantise and save the model again"


def check_scales(tensors: Sequence[Tensor], config: dict[str, Any], folder: Path, checklist: Checklist) -> None:
    settings = quantisation_settings(config) or quantisation_settings(text_section(config)[1])
    method = settings.get("quant_method")
    narrow = set(filter(_STORAGE.fullmatch, {tensor.dtype for tensor in tensors}))
    stored = [tensor for tensor in tensors if tensor.dtype in narrow and len(tensor.shape or ()) > 1]
    weights = {found["module"]: tensor for tensor in stored if (found := _QUANTISED.fullmatch(tensor.name))}
    if method is not None and method not in _METHODS:
        checklist.skip(f"{str(method)[:40]} is not known", "quantisation scales")
        return
    if not weights:
        _check_not_quantised(method, bool(stored), tensors, checklist)
        return
    scales: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for tensor in tensors:
        if (found := _SCALE.fullmatch(tensor.name)) and found["module"] in weights:
            scales[found["module"]][found["leaf"]] = tensor
    if not scales and not settings and all(tensor.dtype != "I32" for tensor in weights.values()):
        return  # cast to a narrow type, with no scaling
    checklist.done("quantisation scales")
    unscaled = [tensor.name for module, tensor in weights.items() if module not in scales]
    if unscaled:
        usual = next((leaf for leaves in scales.values() for leaf in leaves), "scale")
        fault = f"is quantised but has no {usual}{and_more(unscaled)}, so it is refused, or loads at the wrong scale"
        checklist.add("error", "missing_scale", unscaled[0], fault, _FIX)
    elif "model_type" in config and not settings and not any(folder.glob(_QUANTISERS_OWN_CONFIG)):
        fault = "has no quantization_config, but the weights are quantised, so their scales will be ignored"
        checklist.add("error", "quantisation_mismatch", "config.json", fault, "Use the config that the quantiser wrote")
    else:
        _check_companions(method, weights, {tensor.name for tensor in tensors}, checklist)
        _check_blocks(settings.get("weight_block_size"), weights, scales, checklist)
        _check_bits(settings, weights, checklist)


def _check_not_quantised(method: object, has_narrow: bool, tensors: Sequence[Tensor], checklist: Checklist) -> None:
    """compressed-tensors and ModelOpt may quantise activations alone, and bitsandbytes may pack into floats."""
    is_packed = has_narrow or any(tensor.parameters > tensor.elements for tensor in tensors)
    if method and method not in ("compressed-tensors", "modelopt") and not is_packed:
        checklist.done("quantisation scales")
        fault = f"says that the weights are quantised with {method}, but none is, so loaders look for scales in vain"
        checklist.add("error", "quantisation_mismatch", "config.json", fault, "Remove its quantization_config")


def _check_companions(method: object, weights: dict[str, Tensor], names: set[str], checklist: Checklist) -> None:
    having, needed = _ALSO_NEEDED.get(str(method), ("", ""))
    lacking = [f"{m}.{needed}" for m in weights if f"{m}.{having}" in names and f"{m}.{needed}" not in names]
    if lacking:
        fault = f"is missing{and_more(lacking)}, and without it that weight and its scale cannot be unpacked"
        checklist.add("error", "missing_scale", lacking[0], fault, _FIX)


def _check_blocks(
    block: object, weights: dict[str, Tensor], scales: dict[str, dict[str, Tensor]], checklist: Checklist
) -> None:
    """Block-wise FP8 has one scale for each block."""
    if not isinstance(block, list) or len(block) != 2 or not all(type(side) is int and side > 0 for side in block):
        return
    for module, weight in weights.items():
        scale = scales[module].get("weight_scale_inv")
        if not scale or not weight.dtype.startswith("F8") or len(weight.shape or ()) != 2 or scale.elements == 1:
            continue
        wanted = [math.ceil(length / side) for length, side in zip(weight.shape or (), block, strict=True)]
        if scale.elements != math.prod(wanted):
            fault = f"is {shape_in_words(scale)}, but weight_block_size {block} needs {wanted}, so it will not load"
            checklist.add("error", "quantisation_mismatch", scale.name, fault, _FIX)
            return


def _check_bits(settings: dict[str, Any], weights: dict[str, Tensor], checklist: Checklist) -> None:
    """The counts of GPTQ and AWQ weights come from their zero points, so they can contradict the config."""
    packed = [tensor for tensor in weights.values() if tensor.name.endswith(".qweight") and tensor.parameters]
    widths = sorted({8 * tensor.size_bytes // tensor.parameters for tensor in packed})
    if settings.get("quant_method") in ("gptq", "awq") and widths and settings.get("bits", widths[0]) not in widths:
        fault = (
            f"says {str(settings['bits'])[:20]} bits, but the weights and scales have {widths[0]}, so it will not load"
        )
        checklist.add("error", "quantisation_mismatch", "config.json", fault, "Use the config that the quantiser wrote")
