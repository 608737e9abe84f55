"""Which settings differ between runs, and are worth a column."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainwatch_core import names
from trainwatch_core.common.text import number
from trainwatch_core.settings.incidental import is_incidental

Settings = Mapping[str, Any]

_MOST_OPTIONAL_KEYS = 8


class _Missing:
    def __repr__(self) -> str:
        return "MISSING"


MISSING = _Missing()


@dataclass(frozen=True)
class Varied:
    key: str
    values: tuple[Hashable, ...]  # one for each run: see `comparable`
    aliases: tuple[str, ...] = ()  # the keys that say the same thing

    @property
    def is_seed(self) -> bool:
        return is_seed(self.key)


def is_seed(key: str) -> bool:
    return names.words(key)[-1:] in (("seed",), ("seeds",)) or names.plain(key).endswith("random_state")


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def comparable(value: object) -> Hashable:
    """A value that can be hashed, and that equals itself."""
    if isinstance(value, list):
        return tuple(map(comparable, value))
    return "nan" if value != value else value


def spelled(value: object) -> str:
    """A setting as people type it: 3e-4, 0.01, 16, true, [q, v]."""
    if value is MISSING:
        return "–"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, float) and math.isfinite(value):
        return number(value, 6) if 0 < abs(value) < 1e-2 else f"{value:.7g}"
    if isinstance(value, str):
        return value or '""'
    return json.dumps(value)


def ascending(value: object) -> tuple[int, float, str]:
    """A sort key for settings of any type: numbers, then text, then what is missing."""
    if isinstance(value, int | float):
        return 0, value, ""
    return 2 if value is MISSING else 1, 0, spelled(value).casefold()


def varied_settings(configs: Sequence[Settings]) -> list[Varied]:
    """In the order of the settings themselves, so a user's own name for a thing comes before the trainer's."""
    differing: list[Varied] = []
    optional: dict[tuple[bool, ...], list[Varied]] = {}
    for key in _keys_that_differ([config for config in configs if config]):
        setting = Varied(key, tuple(comparable(config.get(key, MISSING)) for config in configs))
        given = [value for value in setting.values if value is not MISSING]
        if is_incidental(key, given):
            continue
        if len(set(given)) > 1:
            differing.append(setting)
        elif given[0] is not None:
            optional.setdefault(tuple(value is MISSING for value in setting.values), []).append(setting)
    # A few keys that only some runs have are a choice. Many are a file or a trainer that the others lack.
    for alike in optional.values():
        if len(alike) <= _MOST_OPTIONAL_KEYS:
            differing += alike
    folded = _folded(sorted(differing, key=lambda setting: setting.values.count(MISSING)))
    return sorted(folded, key=lambda setting: setting.is_seed)


def _keys_that_differ(configs: Sequence[Settings]) -> list[str]:
    fullest: Settings = max(configs, key=len, default={})
    unlike: dict[str, None] = {}
    for config in configs:
        unlike.update((key, None) for key, value in config.items() if fullest.get(key, MISSING) != value)
        if len(config) < len(fullest) or config.keys() != fullest.keys():
            unlike.update(dict.fromkeys(fullest.keys() - config.keys()))
    ordered = [*(key for key in fullest if key in unlike), *(key for key in unlike if key not in fullest)]
    return [key for key in ordered if len({comparable(config.get(key, MISSING)) for config in configs}) > 1]


def _folded(settings: Sequence[Varied]) -> list[Varied]:
    kept: list[Varied] = []
    for setting in settings:
        twin = next((index for index, other in enumerate(kept) if _say_the_same(other, setting)), None)
        if twin is None:
            kept.append(setting)
        else:
            kept[twin] = replace(kept[twin], aliases=(*kept[twin].aliases, setting.key))
    return kept


def _say_the_same(first: Varied, second: Varied) -> bool:
    """Whether the second can be told from the first, and not by the chance of a few runs."""
    if first.is_seed != second.is_seed:
        return False
    is_absent_with_it = all((a is MISSING) == (b is MISSING) for a, b in zip(first.values, second.values, strict=True))
    forward: dict[Hashable, Hashable] = {}
    compared = 0
    for a, b in zip(first.values, second.values, strict=True):
        if b is MISSING:
            continue
        if a is MISSING or forward.setdefault(a, b) != b:
            return False
        compared += 1
    if len(set(forward.values())) < len(forward):
        return False
    if len(forward) == 1:
        return is_absent_with_it
    is_copy = all(a == b and not isinstance(a, bool) for a, b in forward.items())
    return is_copy or compared >= 2 * len(forward) or _are_proportional(forward)


def _are_proportional(pairs: Mapping[Any, Any]) -> bool:
    """As LoRA's alpha is to its rank. Any two points would fit too easily."""
    if len(pairs) < 3 or not all(is_number(a) and is_number(b) and a for a, b in pairs.items()):
        return False
    ratios = [b / a for a, b in pairs.items()]
    return all(math.isclose(ratio, ratios[0]) for ratio in ratios)


def differences(first: Settings, second: Settings) -> list[tuple[str, str, str]]:
    """Every key that differs between two runs, with both values spelled. Paths and ids come last."""
    rows = []
    for key in {**first, **second}:
        pair = comparable(first.get(key, MISSING)), comparable(second.get(key, MISSING))
        if pair[0] != pair[1]:
            given = [value for value in pair if value is not MISSING]
            rows.append(((is_incidental(key, given), len(given) == 1), (key, spelled(pair[0]), spelled(pair[1]))))
    return [row for _, row in sorted(rows, key=lambda row: row[0])]
