"""Every metric of a run. One that a single rank logs is a plain series, and one that several log is merged."""

from collections import defaultdict

import numpy as np

from trainwatch_core import names
from trainwatch_core.common import limits
from trainwatch_core.common.arrays import Growing, Ints, Mask
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.formats.batch import Batch
from trainwatch_core.runs.rank_values import Points, RankValues
from trainwatch_core.runs.series import Series

_SHARE_PREFIX = names.FAMILIES["grad_share"]


class Metrics:
    def __init__(self) -> None:
        self.by_rank: dict[str, RankValues] = {}
        self._of_one_rank: dict[str, tuple[int, Series]] = {}
        self._names: dict[str, None] = {}  # in the order of their first rows
        self.has_training_loss = False

    def add(self, batch: Batch, keys: Ints, slots: Ints | int) -> None:
        if new_names := [name for name in batch.columns if name not in self._names]:
            if len(self._names) + len(new_names) > limits.METRICS:
                raise TrainwatchError(f"more than the limit of {limits.METRICS:,} metrics")
            self._names |= dict.fromkeys(new_names)
            self.has_training_loss |= any(map(names.is_training_loss, new_names))
        common_keys: dict[int, Growing[np.int64]] = defaultdict(lambda: Growing(np.int64))
        keyed_rows, own_keys = None, keys
        for name, (rows, values) in batch.columns.items():
            if rows is not keyed_rows:  # columns that are logged together share their rows
                keyed_rows, own_keys = rows, keys if len(rows) == len(keys) else keys[rows]
            own_slots = slots if isinstance(slots, int) else slots[rows]
            if not isinstance(own_slots, int) and (own_slots == own_slots[0]).all():
                own_slots = int(own_slots[0])
            if isinstance(own_slots, int) and self._is_alone(name, own_slots):
                if name not in self._of_one_rank:
                    self._of_one_rank[name] = own_slots, Series(common_keys[len(rows)])
                self._of_one_rank[name][1].extend(own_keys, values)
            else:
                self._shared(name).extend(Points(own_keys, np.broadcast_to(own_slots, len(rows)), values))

    def _is_alone(self, name: str, slot: int) -> bool:
        if name in self._of_one_rank:
            return self._of_one_rank[name][0] == slot
        return name not in self.by_rank and not name.startswith(_SHARE_PREFIX)

    def _shared(self, name: str) -> RankValues:
        if name not in self.by_rank:
            self.by_rank[name] = RankValues(name)
            if name in self._of_one_rank:
                self.by_rank[name].extend(_points(*self._of_one_rank.pop(name)))
        return self.by_rank[name]

    def merged(self, awaited: Mask) -> dict[str, Series]:
        found = {}
        for name in self._names:
            if name in self._of_one_rank:
                found[name] = self._of_one_rank[name][1]
                continue
            self.by_rank[name].merge(awaited)
            is_share = name.startswith(_SHARE_PREFIX)  # FSDP2's ranks each log the squared norm of their shard
            found[names.LAYER_PREFIX + name.removeprefix(_SHARE_PREFIX) if is_share else name] = self.by_rank[name].mean
        return found

    def latest(self, name: str | None, slot: int) -> tuple[int, float] | None:
        """The last key and value that a rank logged."""
        if values := self.by_rank.get(name or ""):
            has_any = slot < len(values.counts) and values.counts[slot]
            return (int(values.last_keys[slot]), float(values.last_values[slot])) if has_any else None
        owner, series = self._of_one_rank.get(name or "", (None, None))
        return (series.last_key, float(series.values.items[-1])) if series and owner == slot else None

    def between(self, name: str | None, first: int, last: int) -> Points:
        if values := self.by_rank.get(name or ""):
            return values.between(first, last)
        slot, series = self._of_one_rank.get(name or "", (0, Series()))
        start, stop = np.searchsorted(series.keys.items, (first, last + 1))
        keys, slots, numbers = _points(slot, series)
        return Points(keys[start:stop], slots[start:stop], numbers[start:stop])


def _points(slot: int, series: Series) -> Points:
    return Points(series.keys.items, np.broadcast_to(np.int64(slot), len(series)), series.values.items)
