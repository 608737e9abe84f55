"""JSON from a source in which some of it may be damaged. Bare NaN and Infinity are numbers."""

import json
from typing import Any


def value_in(text: str | bytes) -> object:
    """None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def object_in(text: str | bytes) -> dict[str, Any] | None:
    value = value_in(text)
    return value if isinstance(value, dict) else None
