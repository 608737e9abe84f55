"""The metrics that say how long a step took, and how long it waited for its batch."""

from collections.abc import Iterable

from trainwatch_core.names.spelling import words

_DATA = frozenset({"data", "dataloader", "dataload", "dataloading", "datatime", "loader"})
_STEP = frozenset({"step", "iter", "iteration", "batch", "batchtime"})
_TIME = frozenset({"time", "timer", "timing", "t", "s", "sec", "seconds"})
_FILLERS = frozenset({"train", "training", "perf", "per", "avg", "mean", "load", "loading", "wait", "fetch"})
_MILLISECONDS = "ms"


def data_time_among(names: Iterable[str]) -> str | None:
    """As data_time, train/data_loading_time, and the plain `data` of many printed logs."""
    return next((name for name in names if (said := _telling_words(name)) and said <= _DATA), None)


def step_time_beside(data_time: str, names: Iterable[str]) -> str | None:
    """One in the same unit: batch_time, step_time, or a plain `time`."""
    unit = _MILLISECONDS in words(data_time)
    alike = (name for name in names if (_MILLISECONDS in words(name)) == unit and _says_time(name))
    return next((name for name in alike if _telling_words(name) <= _STEP), None)


def _says_time(name: str) -> bool:
    return not {*_TIME, _MILLISECONDS, "batchtime"}.isdisjoint(words(name))


def _telling_words(name: str) -> set[str]:
    return set(words(name)) - _TIME - _FILLERS - {_MILLISECONDS}
