"""How far each layer's weights move in one step, as a share of their size. It needs nothing of the optimizer."""

import torch

from trainwatch_core.recording.layers import layers_of
from trainwatch_core.recording.measurement import Measurement
from trainwatch_core.recording.probes.layer_values import LayerValues
from trainwatch_core.recording.tensors import local_part

_WEIGHTS_PER_LAYER = 8192  # an even sample, so that no copy of the model is kept


class Updates:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._remembered: dict[str, torch.Tensor] = {}
        self._trained: dict[str, list[torch.Tensor]] = {}

    def remember(self) -> None:
        named = dict(self._model.named_parameters())  # afresh, as sharding replaces them and layers may thaw
        self._trained = {}
        for layer, parameter in zip(layers_of(tuple(named)), named.values(), strict=True):
            if parameter.requires_grad and parameter.is_floating_point():
                self._trained.setdefault(layer, []).append(parameter)
        self._remembered = self._samples()

    def since_remembered(self) -> list[Measurement]:
        before, self._remembered = self._remembered, {}
        ratios = {}
        for layer, now in self._samples().items():
            if len(now) and len(now) == len(before.get(layer, ())):
                size = torch.maximum(now.norm(), before[layer].norm()).clamp(min=torch.finfo().tiny)
                ratios[layer] = now.dist(before[layer]) / size
        return [LayerValues("update_ratio", list(ratios), list(ratios.values()))] if ratios else []

    def _samples(self) -> dict[str, torch.Tensor]:
        samples = {}
        for layer, parameters in self._trained.items():
            weights = [local_part(parameter).reshape(-1) for parameter in parameters]
            stride = sum(map(len, weights)) // _WEIGHTS_PER_LAYER | 1  # odd, or it would keep to a few columns
            samples[layer] = torch.cat([part[::stride].to(weights[0].device) for part in weights]).float()
        return samples
