"""JSON that every parser accepts: non-finite numbers become the strings "nan", "inf" and "-inf"."""

import json
import math
from collections.abc import Callable

from trainwatch_core.common.secrets import Masker


def dumps(value: object, indent: int | None = None) -> str:
    """For all that leaves the program: secrets in its texts are masked."""
    return json.dumps(_prepared(value, Masker().text), indent=indent, allow_nan=False)


def dumps_verbatim(value: object) -> str:
    """For text that must stay exact, such as the row of a data set that the user asked to see."""
    return json.dumps(_prepared(value, lambda text: text), allow_nan=False)


def _prepared(value: object, prepare_text: Callable[[str], str]) -> object:
    if isinstance(value, str):
        return prepare_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, dict):
        return {key: _prepared(item, prepare_text) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_prepared(item, prepare_text) for item in value]
    return value
