"""What bulk reading of JSON Lines takes and gives. It is apart from `jsonl_bulk`, which needs polars."""

from dataclasses import dataclass, field
from typing import Any

from trainwatch_core.common import limits
from trainwatch_core.formats.batch import Column

Shape = dict[str, "type | Shape"]  # the keys that rows have been seen to have, and the type of each


@dataclass
class Bulk:
    size: int
    clean: bool = True
    columns: dict[str, Column] = field(default_factory=dict)
    texts: dict[str, tuple[list[int], list[str]]] = field(default_factory=dict)
    refused: list[tuple[int, bytes]] = field(default_factory=list)


def widen(shape: Shape, fields: dict[str, Any], depth: int = 1) -> None:
    """Make room in `shape` for this row."""
    for key, value in fields.items():
        if type(value) is dict:
            inner = shape.setdefault(key, {})
            if isinstance(inner, dict) and depth < limits.NESTING:
                widen(inner, value, depth + 1)
        elif type(value) in (int, float) or value is None or value in ("nan", "inf", "-inf"):
            shape.setdefault(key, str if key == "run" else float)
        elif not isinstance(shape.get(key), dict):
            shape[key] = str
