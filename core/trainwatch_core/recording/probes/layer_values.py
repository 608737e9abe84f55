"""One number for each layer, on its way to a row."""

import math

import torch

from trainwatch_core.names import FAMILIES
from trainwatch_core.recording.measurement import Fields, Measurement, rounded
from trainwatch_core.recording.tensors import HostCopies

_DIGITS = 4
_LOW_IS_WORSE = frozenset({"attention_entropy"})


class LayerValues(Measurement):
    """A layer that was read several times in a step, as under accumulation, gets its worst reading."""

    def __init__(self, family: str, layers: list[str], values: list[torch.Tensor]) -> None:
        self.layers = layers
        self._family = family
        self._copies = HostCopies(values)

    def is_ready(self) -> bool:
        return self._copies.is_ready()

    def values(self) -> list[float]:
        return self._copies.values()

    def add_to(self, fields: Fields) -> None:
        by_layer: dict[str, list[float]] = {}
        for layer, value in zip(self.layers, self.values(), strict=True):
            by_layer.setdefault(layer, []).append(value)
        worst_of = min if self._family in _LOW_IS_WORSE else max
        for layer, values in by_layer.items():
            worst = math.nan if any(map(math.isnan, values)) else worst_of(values)
            fields[FAMILIES[self._family] + layer] = rounded(worst, _DIGITS)
