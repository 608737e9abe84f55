"""Weights that are packed several to an element: their true parameter counts, and the tensors that only serve them."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trainwatch_core.inspection.files import FileError, as_mapping
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tensors import Tensor

FLOATS = ("F16", "BF16", "F32", "F64")
_BESIDE_A_MODULE = re.compile(
    r"\.(scales?|biases|qzeros|g_idx|SCB|weight_format|input_scale|input_global_scale"
    r"|weight_(scales?|scale_2|scale_inv|global_scale|zero_point|shape|g_idx))$"
)
_BESIDE_A_WEIGHT = re.compile(r"(\.(absmax|quant_map|nested_absmax|nested_quant_map|quant_state\.\w+)|_scale_inv)$")
_CONTAINERS = ("U8", "I8", "U16", "I16", "U32", "I32")
# Where GPTQ, compressed-tensors, HQQ, ExLlama, AQLM, Quanto and torchao keep a layer's integers.
_QUANTISED_LEAVES = ("qweight", "weight_packed", "W_q", "q_weight", "trellis", "codes", "_data", "_weight_qdata")
_METHODS_WITH_PLAIN_INT8 = (None, "bitsandbytes", "compressed-tensors", "eetq", "modelopt", "quark")
_MX_BLOCK = 32  # values that share one scale in the MX formats
_MOST_BITS = 16


def quantisation_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The keys of MLX, of transformers, and of early compressed-tensors."""
    return as_mapping(
        config.get("quantization") or config.get("quantization_config") or config.get("compression_config")
    )


def with_true_counts(report: ModelReport, config: dict[str, Any]) -> ModelReport:
    """`config` is the model's config.json, which says how many bits a packed weight has."""
    if all(tensor.dtype in FLOATS for tensor in report.tensors) and not quantisation_settings(config):
        return report
    packing = _Packing(report, config)
    tensors, widths, unknown = [], set(), []
    for tensor in report.tensors:
        if packing.is_bookkeeping(tensor.name):
            tensor = replace(tensor, parameters=0)
        elif packing.may_be_packed(tensor):
            if parameters := packing.parameters_of(tensor):
                tensor = replace(tensor, parameters=parameters)
                widths.add(8 * tensor.size_bytes // parameters)
            else:
                unknown.append(tensor.name)
        tensors.append(tensor)
    facts, problems = report.facts, report.problems
    if widths:
        bits = "/".join(map(str, sorted(widths))) + "-bit"
        facts += (("Quantised", f"{packing.method or ''} {bits}".strip()),)
    if unknown:
        message = "is packed in a way that is not known, or that no config.json states, so its parameters are unknown"
        problems += (Problem("warning", "unknown_packing", unknown[0], message),)
    return replace(report, tensors=tuple(tensors), facts=facts, problems=problems, is_count_known=not unknown)


class _Packing:
    def __init__(self, report: ModelReport, config: dict[str, Any]) -> None:
        self._tensors = {tensor.name: tensor for tensor in report.tensors}
        self._settings = quantisation_settings(config)
        self._has_fp4_experts = "fp4" in (config.get("expert_dtype"), self._settings.get("expert_dtype"))
        self._stored_counts: dict[object, int | None] = {}
        self.method = self._settings.get("quant_method")

    def is_bookkeeping(self, name: str) -> bool:
        if found := _BESIDE_A_MODULE.search(name):
            module = name[: found.start()]
            weights = (self._tensors.get(f"{module}.{leaf}") for leaf in ("qweight", "weight_packed", "weight"))
            if any(weight and (weight.dtype not in FLOATS or self.method == "bitnet") for weight in weights):
                return True
        if found := _BESIDE_A_WEIGHT.search(name):
            return name[: found.start()] in self._tensors
        return name.endswith(("_scales", ".scales")) and name.removesuffix("scales") + "blocks" in self._tensors

    def may_be_packed(self, tensor: Tensor) -> bool:
        if not tensor.elements:
            return False
        if f"{tensor.name}.absmax" in self._tensors:  # bitsandbytes 4-bit may sit in any type
            return True
        if tensor.dtype not in _CONTAINERS or len(tensor.shape or ()) < 2:
            return False
        leaf = tensor.name.rpartition(".")[2]
        return leaf in ("weight", *_QUANTISED_LEAVES) or self._holds_nibbles(tensor)

    def parameters_of(self, tensor: Tensor) -> int | None:
        if stored := self._stored_count(tensor):
            return stored
        bits = self._bits(tensor)
        return 8 * tensor.size_bytes // bits if bits else None

    def _stored_count(self, tensor: Tensor) -> int | None:
        """compressed-tensors keeps the true shape beside each weight. One is read for all layers and experts alike."""
        kind = re.sub(r"\d+", "", tensor.name), tensor.shape
        shape = self._beside(tensor, "weight_shape")
        if shape and shape.chunks and shape.elements <= 3 and kind not in self._stored_counts:
            with suppress(FileError):
                count = math.prod(shape.load(Progress()).ravel().tolist())
                is_possible = count <= 8 * tensor.size_bytes <= _MOST_BITS * count
                self._stored_counts[kind] = int(count) if is_possible else None
        return self._stored_counts.get(kind)

    def _bits(self, tensor: Tensor) -> int | None:
        module, _, leaf = tensor.name.rpartition(".")
        if self._holds_nibbles(tensor):
            return 4
        if leaf == "weight" and self.method == "bitnet":
            return 2
        if leaf == "weight" and tensor.dtype == "I8":
            return 8 if self.method in _METHODS_WITH_PLAIN_INT8 else None
        is_mlx = leaf == "weight" and tensor.dtype == "U32" and self._beside(tensor, "scales")
        if not is_mlx and leaf not in ("qweight", "weight_packed"):
            return None
        candidates = (
            self._bits_from_zero_points(tensor),
            as_mapping(self._settings.get(module)).get("bits"),
            self._settings.get("bits"),
            self._settings.get("w_bit"),
            self._bits_of_all_groups(),
        )
        return next((bits for bits in candidates if isinstance(bits, int) and 1 <= bits <= _MOST_BITS), None)

    def _holds_nibbles(self, tensor: Tensor) -> bool:
        """bitsandbytes 4-bit, and FP4 in bytes: MXFP4 and NVFP4."""
        name = tensor.name
        if f"{name}.absmax" in self._tensors:
            return True
        if tensor.dtype not in ("U8", "I8"):
            return False
        if name.endswith(("_blocks", ".blocks")):
            return name.removesuffix("blocks") + "scales" in self._tensors
        if f"{name}_scale_2" in self._tensors or name.endswith(".weight_packed"):
            return True
        if self._has_fp4_experts and ".experts." in name:
            return True
        scale = self._beside(tensor, "scale") or self._tensors.get(f"{name}_scale")
        scale = scale or self._tensors.get(f"{name}_scale_inv")
        if scale is None or not (scale.dtype in ("F8_E8M0", "U8") or self.method == "fp8"):
            return False
        return scale.elements * _MX_BLOCK == 2 * tensor.elements

    def _bits_from_zero_points(self, tensor: Tensor) -> int | None:
        """GPTQ and AWQ keep one packed zero point for each scale, so no config is needed."""
        zeros, scales = self._beside(tensor, "qzeros"), self._beside(tensor, "scales")
        if zeros and scales and scales.elements and 8 * zeros.size_bytes % scales.elements == 0:
            return 8 * zeros.size_bytes // scales.elements
        return None

    def _bits_of_all_groups(self) -> object:
        groups = as_mapping(self._settings.get("config_groups")).values()
        widths = [as_mapping(as_mapping(group).get("weights")).get("num_bits") for group in groups]
        return widths[0] if widths and widths.count(widths[0]) == len(widths) else None

    def _beside(self, tensor: Tensor, leaf: str) -> Tensor | None:
        return self._tensors.get(f"{tensor.name.rpartition('.')[0]}.{leaf}")
