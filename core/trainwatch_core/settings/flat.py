"""Nested settings as one flat table of JSON values."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from trainwatch_core.common.limits import NESTING
from trainwatch_core.common.secrets import masked_text

MOST_SETTINGS = 5_000
MOST_ITEMS = 1_000  # a longer list or inner table is data, such as id2label, and only its length is kept
LONGEST_TEXT = 4_000

# Narrower than float(), so that an id such as 007, 2024_01 or 4821e37 stays text.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"[-+]?(([0-9]{1,18}\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?|[0-9]{1,3}[eE][-+]?[0-9]{1,2})")
_CONSTANTS = {"True": True, "true": True, "False": False, "false": False, "None": None, "null": None}
_LARGEST_INTEGER = 2**64


def flatten(nested: Mapping[Any, Any]) -> dict[str, Any]:
    """Join keys with "/", and turn numbers, true, false and None that are stored as text into what they say.

    A list of plain values stays a list. Only the first MOST_SETTINGS are kept.
    """
    pairs = (pair for key, value in nested.items() for pair in _leaves(str(key), value, 1))
    return dict(islice(pairs, MOST_SETTINGS))


def _leaves(key: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    if not isinstance(value, Mapping | list | tuple):
        yield key, _plain(key, value)
    elif len(value) > MOST_ITEMS or depth >= NESTING:
        yield key, f"({len(value):,} items)"
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves(f"{key}/{name}", item, depth + 1)
    elif any(isinstance(item, Mapping | list | tuple) for item in value):
        for index, item in enumerate(value):
            yield from _leaves(f"{key}/{index}", item, depth + 1)
    else:
        yield key, [_plain(key, item) for item in value]


def _plain(key: str, value: object) -> object:
    if value is None or isinstance(value, bool | float):
        return value
    if isinstance(value, int):
        return value if abs(value) < _LARGEST_INTEGER else f"({value.bit_length():,}-bit integer)"
    text = str(value)
    if len(text) > LONGEST_TEXT:
        return masked_text(text)[:LONGEST_TEXT] + "…"
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and not key.endswith("version"):  # version 3.10 is not 3.1
        return float(text)
    return text
