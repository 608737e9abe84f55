"""What `define_metric(step_metric=…)` declares: the metric against which another is to be plotted."""

from collections.abc import Iterable
from typing import Any

from trainwatch_core.formats.protobuf_schema import text_of


class DeclaredAxes:
    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}
        self._by_prefix: dict[str, str] = {}  # W&B allows a star only at the end of a pattern

    def add(self, definitions: Iterable[Any]) -> None:
        for definition in definitions:
            axis = text_of(definition.step_metric)
            if axis and definition.pattern:
                self._by_prefix[text_of(definition.pattern).removesuffix("*")] = axis
            elif axis:
                self._by_name[text_of(definition.name)] = axis

    def of(self, metric: str) -> str | None:
        prefix = max(filter(metric.startswith, self._by_prefix), key=len, default=None)
        return self._by_name.get(metric) or (None if prefix is None else self._by_prefix[prefix])
