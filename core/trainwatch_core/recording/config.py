"""A run's settings, in whatever object the caller keeps them, as JSON that is safe to write down."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from enum import Enum
from itertools import islice
from numbers import Integral, Real
from typing import Any

from trainwatch_core.common.secrets import masked
from trainwatch_core.recording.measurement import Fields

_MOST_VALUES = 5000
_LONGEST_LIST = 100
_LONGEST_TEXT = 2000
_DEEPEST = 8
_LEFT_OUT = "…"


def recordable(config: object) -> Fields:
    """Takes a mapping, a dataclass or a namespace. Secrets are masked."""
    fields = _fields_of(config)
    if fields is None:
        fields = vars(config).items()
    return masked(_JsonConverter().mapping(fields, depth=0))


def _fields_of(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return ((key, _item(value, key)) for key in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    if type(value).__name__.endswith(("Namespace", "Config", "Arguments")) and hasattr(value, "__dict__"):
        return dict(vars(value)).items()
    return None


def _item(mapping: Mapping[Any, Any], key: object) -> object:
    try:
        return mapping[key]
    except Exception:  # OmegaConf raises for a value that is missing or cannot be resolved
        return None


class _JsonConverter:
    def __init__(self) -> None:
        self._values_left = _MOST_VALUES

    def mapping(self, fields: Iterable[tuple[Any, Any]], depth: int) -> Fields:
        converted: Fields = {}
        for key, value in fields:
            if self._values_left <= 0:
                break
            converted[str(key)] = self._value(value, depth + 1)
        return converted

    def _value(self, value: Any, depth: int) -> object:
        self._values_left -= 1
        if isinstance(value, Enum):
            return self._value(value.value, depth)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, Real):
            return int(value) if isinstance(value, Integral) else float(value)
        if isinstance(value, str | os.PathLike) or type(value).__name__ in ("dtype", "device"):
            text = str(value)
            return text if len(text) <= _LONGEST_TEXT else _LEFT_OUT  # a secret that is cut may escape the mask
        if depth >= _DEEPEST or self._values_left < 0:
            return _LEFT_OUT
        if (fields := _fields_of(value)) is not None:
            return self.mapping(fields, depth)
        if isinstance(value, Sequence | Set) and not isinstance(value, bytes | bytearray):
            items = sorted(value, key=str) if isinstance(value, Set) else value
            return [self._value(item, depth + 1) for item in islice(items, _LONGEST_LIST)]
        if getattr(value, "shape", None) == () and str(getattr(value, "device", "cpu")) == "cpu":
            return self._value(value.item(), depth + 1)
        # Its name alone: a repr can hold an address, which differs between equal runs, or a secret.
        return getattr(value, "__qualname__", type(value).__qualname__)
