"""Merges the ranks of a run into one series a metric: their mean, with their minimum and maximum."""

import numpy as np

from trainwatch_core import names
from trainwatch_core.runs.series import Series


class Merged:
    """A step is merged once every rank has reached it, so the result does not depend on which file was read first."""

    def __init__(self, ranks: frozenset[int]) -> None:
        self.ranks = ranks
        self.mean, self.low, self.high = Series(), Series(), Series()
        self._used = dict.fromkeys(ranks, 0)

    def is_outdated(self, members: dict[int, Series]) -> bool:
        """Whether a rank has joined or left, or has brought a point for a step that is already merged."""
        if members.keys() != self.ranks:
            return True
        return len(self.mean) > 0 and any(
            self._used[rank] < len(series) and series.keys.items[self._used[rank]] <= self.mean.last_key
            for rank, series in members.items()
        )

    def advance(self, members: dict[int, Series], awaited: set[int]) -> None:
        ends = [series.last_key for rank, series in members.items() if rank in awaited]
        through = min(ends) if ends else max(series.last_key for series in members.values())
        key_parts, value_parts = [], []
        for rank, series in sorted(members.items()):
            start, stop = self._used[rank], int(np.searchsorted(series.keys.items, through, "right"))
            key_parts.append(series.keys.items[start:stop])
            value_parts.append(series.values.items[start:stop])
            self._used[rank] = max(start, stop)
        keys = np.concatenate(key_parts)
        if not len(keys):
            return
        order = np.argsort(keys, kind="stable")
        values = np.concatenate(value_parts)[order]
        steps, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        with np.errstate(invalid="ignore", over="ignore"):
            self.mean.extend(steps, np.where(low == high, low, np.add.reduceat(values, starts) / counts))
        self.low.extend(steps, low)
        self.high.extend(steps, high)


def without_placeholders(name: str, members: dict[int, Series]) -> dict[int, Series]:
    """In a pipeline only the last stage has a loss, and the other ranks print a constant in its place."""
    if len(members) < 2 or not names.is_loss(name):
        return members
    views = {rank: series.view() for rank, series in members.items()}
    constant = {rank for rank, view in views.items() if view.low == view.high and not view.nonfinite}
    some_vary = len(constant) < len(views)
    placeholders = {
        rank
        for rank in constant
        if (some_vary and len(views[rank]) > 2) or (views[rank].low <= 0 and views[rank].low.is_integer())
    }
    return {rank: series for rank, series in members.items() if rank not in placeholders} or members
