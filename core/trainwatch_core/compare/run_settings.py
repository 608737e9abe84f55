"""The settings by which runs are compared: their own, with one learning rate however each of them spells it."""

import math
from collections.abc import Sequence

from trainwatch_core import names
from trainwatch_core.compare.varied import Settings, is_number
from trainwatch_core.watch.views import RunView

_SPELLINGS = ("lr", "learning_rate", "learningrate")
_LOGGED_DIGITS = 2  # a log rarely catches the very peak of a schedule


def is_learning_rate(key: str) -> bool:
    return names.plain(key.replace(".", "/").rpartition("/")[2]) in _SPELLINGS


def logged_rate(run: RunView) -> float | None:
    series = run.metrics.get(run.roles.lr or "")
    if series is None or not math.isfinite(series.high):
        return None
    return float(f"{series.high:.{_LOGGED_DIGITS}g}")


def settings_of(runs: Sequence[RunView]) -> list[Settings]:
    """One for each run. Each has its learning rate under every spelling in use, so that they fold into one column."""
    keys = [key for key in dict.fromkeys(key for run in runs for key in run.config) if is_learning_rate(key)]
    stated = [{key: run.config[key] for key in keys if is_number(run.config.get(key))} for run in runs]
    # Two rates in one run, such as a generator's and a discriminator's, are not spellings of one thing.
    spellings = dict.fromkeys(key for rates in stated if len(set(rates.values())) == 1 for key in rates) or {"lr": None}
    completed: list[Settings] = []
    for run, rates in zip(runs, stated, strict=True):
        values = set(rates.values()) or {logged_rate(run)}
        rate = values.pop() if len(values) == 1 else None
        is_lacking = rate is not None and any(key not in run.config for key in spellings)
        completed.append({**dict.fromkeys(spellings, rate), **run.config} if is_lacking else run.config)
    return completed
