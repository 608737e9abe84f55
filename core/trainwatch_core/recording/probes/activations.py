"""The root mean square of each layer's output, and the first layer whose output is not finite."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from trainwatch_core.recording.complaints import Complaints
from trainwatch_core.recording.layers import ModuleLayers
from trainwatch_core.recording.measurement import Fields, Measurement
from trainwatch_core.recording.module_hooks import after_every_module, is_training_pass, unobserved
from trainwatch_core.recording.probes.compiled_calls import is_in_compiled_call
from trainwatch_core.recording.probes.layer_values import LayerValues
from trainwatch_core.recording.tensors import is_capturing_graph, local_part

_MOST_OUTPUTS = 8192  # in one step


class _Output(NamedTuple):
    layer: str
    norm: torch.Tensor
    size: int


class Activations:
    def __init__(self, layers: ModuleLayers, complaints: Complaints) -> None:
        self._layers = layers.outputs
        self._complaints = complaints
        self._outputs: deque[_Output] = deque(maxlen=_MOST_OUTPUTS)
        self._broken: set[str] = set()  # at the step before; only the writer's thread uses it
        self._is_on = True
        self.stop = after_every_module(self._see)

    def take(self, is_sampled: bool) -> list[Measurement]:
        outputs = list(self._outputs)
        self._outputs.clear()
        return [_OutputSizes(outputs, is_sampled, self._broken)] if outputs else []

    def _see(self, module: torch.nn.Module, arguments: Any, named: Any, output: Any) -> None:
        if torch.compiler.is_compiling():
            return
        layer = self._layers.get(id(module))
        if layer is None or not self._is_on or is_in_compiled_call():
            return
        try:
            tensor = _first_tensor(output)
            if tensor is not None and is_training_pass() and not is_capturing_graph():
                with unobserved():
                    local = local_part(tensor)
                    precision = None if local.dtype == torch.float64 else torch.float32
                    norm = torch.linalg.vector_norm(local, dtype=precision).float()
                self._outputs.append(_Output(layer, norm, local.numel()))
        except Exception as error:
            self._is_on = False
            self._complaints.failed("measure the activations, so that probe is off", error)


class _OutputSizes(LayerValues):
    def __init__(self, outputs: list[_Output], is_sampled: bool, broken: set[str]) -> None:
        super().__init__("activation", [output.layer for output in outputs], [output.norm for output in outputs])
        self._sizes = [output.size for output in outputs]
        self._is_sampled = is_sampled
        self._broken = broken

    def values(self) -> list[float]:
        return [norm / math.sqrt(max(1, size)) for norm, size in zip(super().values(), self._sizes, strict=True)]

    def add_to(self, fields: Fields) -> None:
        if self._is_sampled:
            super().add_to(fields)

    def events(self, fields: Fields) -> list[Fields]:
        """Only a layer that was finite a step ago is news: some mask their output with -inf at every step."""
        broken = [layer for layer, size in zip(self.layers, self.values(), strict=True) if not math.isfinite(size)]
        is_spreading = len(self._broken) > 1  # from weights that are NaN by now
        first = next((layer for layer in broken if layer not in self._broken), None)
        self._broken.clear()
        self._broken.update(broken)
        if first is None or is_spreading:
            return []
        return [{"event": "nonfinite_output", "step": fields.get("step"), "layer": first}]


def _first_tensor(output: Any) -> torch.Tensor | None:
    if isinstance(output, torch.Tensor):
        return output if output.is_floating_point() else None
    parts = output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple | list) else ()
    return next((part for part in parts if isinstance(part, torch.Tensor) and part.is_floating_point()), None)
