"""The type of a key in JSON records, and of everything nested in it, judged on all its values."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from trainwatch_core.inspection.tables.chunks import storable

_NONFINITE = {"nan", "inf", "-inf", "infinity", "-infinity"}  # strict JSON spells these as strings
_NAMES: dict[type, str] = {int: "Int64", float: "Float64", bool: "Boolean", str: "String", dict: "Object", list: "List"}
_ARROW_TYPES = {"Null": pa.null(), "Int64": pa.int64(), "Float64": pa.float64(), "Boolean": pa.bool_()}
_IN_WORDS = {int: "a number", float: "a number", bool: "a boolean", str: "text", dict: "an object", list: "a list"}
_LARGEST_INTEGER = 2**63 - 1
# An object with more keys is a mapping, and Arrow would keep a column for each. It is kept as text, as is a deeper one.
_MOST_KEYS, _MOST_LEVELS = 100, 12

Steps = tuple[str | None, ...]  # from a record down to a field: keys, and None for the items of a list


class JsonField:
    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._kinds: dict[type, None] = {}  # in the order of their first values
        self._has_words = False  # strings that are not numbers
        self._inner: dict[str | None, JsonField] = {}
        self._is_opaque = len(steps) > _MOST_LEVELS

    def add(self, values: Sequence[Any]) -> None:
        kinds = dict.fromkeys(map(type, values))
        kinds.pop(type(None), None)
        if int in kinds and max(abs(value) for value in values if type(value) is int) > _LARGEST_INTEGER:
            kinds[float] = None
        if str in kinds and not self._has_words:
            self._has_words = any(type(value) is str and value.lower() not in _NONFINITE for value in values)
        self._kinds |= kinds
        if list in kinds and not self._is_opaque:
            lists = (value for value in values if type(value) is list)
            self._field(None).add(list(itertools.chain.from_iterable(lists)))
        if dict in kinds and not self._is_opaque:
            self._add_objects([value for value in values if type(value) is dict])

    def _add_objects(self, objects: list[dict[str, Any]]) -> None:
        keys = dict.fromkeys(itertools.chain.from_iterable(objects))
        if len(keys.keys() | self._inner.keys()) > _MOST_KEYS:
            self._is_opaque, self._inner = True, {}
            return
        for key in keys:
            self._field(key).add([each.get(key) for each in objects])

    def _field(self, step: str | None) -> "JsonField":
        if step not in self._inner:
            self._inner[step] = JsonField((*self.steps, step))
        return self._inner[step]

    def with_inner_fields(self) -> Iterator["JsonField"]:
        yield self
        for field in self._inner.values():
            yield from field.with_inner_fields()

    @property
    def path(self) -> str:
        """Such as messages[].content."""
        return "".join("[]" if step is None else f".{step}" for step in self.steps).removeprefix(".")

    @property
    def _name(self) -> str | None:
        kinds = set(self._kinds)
        if str in kinds and not self._has_words and kinds & {int, float}:
            kinds = kinds - {str} | {float}
        if kinds == {int, float}:
            return "Float64"
        return None if len(kinds) > 1 else next((_NAMES[kind] for kind in kinds), "Null")

    @property
    def is_mixed(self) -> bool:
        return self._name is None

    @property
    def kinds_in_words(self) -> list[str]:
        return list(dict.fromkeys(_IN_WORDS[kind] for kind in self._kinds))

    def changes_type_in(self, record: dict[str, Any]) -> bool:
        """Whether it has another type there than its first value had."""
        values: list[Any] = [record]
        for step in self.steps:
            if step is None:
                values = [item for value in values if type(value) is list for item in value]
            else:
                values = [value.get(step) for value in values if type(value) is dict]
        first = _IN_WORDS[next(iter(self._kinds))]
        return any(value is not None and _IN_WORDS[type(value)] != first for value in values)

    @property
    def dtype(self) -> str:
        return f"List({self._inner[None]._name or 'String'})" if self._name == "List" else self._name or "String"

    @property
    def arrow_type(self) -> Any:
        """What holds all of its values. Those of several types are held as text."""
        name = self._name
        if name in ("List", "Object") and not self._is_opaque:
            return _nested_type(name, {step: field.arrow_type for step, field in self._inner.items()})
        return _ARROW_TYPES.get(name or "", pa.string())

    @property
    def unsurprising_type(self) -> Any:
        """Values that Arrow can read as this tell nothing new of the field."""
        name = self._name or ""
        if len(self.kinds_in_words) > 1:  # each row that differs from the first is to be counted
            name = _NAMES[next(iter(self._kinds))].replace("Int64", "Float64")
        if name in ("List", "Object") and not self._is_opaque:
            inner = {step: field.unsurprising_type for step, field in self._inner.items()}
            return _nested_type(name, inner)
        return pa.string() if name == "String" and self._has_words else _ARROW_TYPES.get(name, pa.null())

    def array(self, values: list[Any]) -> Any:
        try:
            return pa.array(values, self.arrow_type)
        except (pa.ArrowException, OverflowError, UnicodeError):  # mixed types, a huge number, half a surrogate pair
            return pa.array(self._fitted(values), self.arrow_type)

    def _fitted(self, values: list[Any]) -> list[Any]:
        """The values, in the types that `arrow_type` has."""
        name = None if self._is_opaque and self._name in ("List", "Object") else self._name
        if name == "List":
            items = iter(self._inner[None]._fitted([item for value in values for item in value or ()]))
            return [value and list(itertools.islice(items, len(value))) for value in values]
        if name == "Object":
            objects = [value or {} for value in values]
            inner = {key: field._fitted([each.get(key) for each in objects]) for key, field in self._inner.items()}
            return [
                None if value is None else {storable(str(key)): inner[key][row] for key in inner}
                for row, value in enumerate(values)
            ]
        if name == "Float64":  # through text, so that an integer beyond any float becomes Inf
            return [None if value is None else float(str(value)) for value in values]
        return values if name in _ARROW_TYPES else list(map(_as_text, values))


def _nested_type(name: str, inner: dict[str | None, Any]) -> Any:
    if name == "List":
        return pa.list_(inner[None])
    return pa.struct([(storable(key), arrow_type) for key, arrow_type in inner.items() if key is not None])


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    return storable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
