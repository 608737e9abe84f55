"""Array types, and an array that only grows."""

from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

Scalar = TypeVar("Scalar", bound=np.generic)

_GROWTH, _LONG, _ROOM_ONCE_LONG = 4, 1 << 17, 1 << 22


def _room_for(items: int) -> int:
    """Pages cost nothing until they are written, whereas each move copies a long array and holds it twice."""
    return max(_GROWTH * items, _ROOM_ONCE_LONG if items >= _LONG else 0)


class Growing(Generic[Scalar]):
    """Appends in amortised constant time. Items never change, so `items` is safe to hand to another thread."""

    def __init__(self, dtype: type[Scalar]) -> None:
        self._room: NDArray[Scalar] = np.empty(0, dtype)
        self.items = self._room

    def __len__(self) -> int:
        return len(self.items)

    def extend(self, more: ArrayLike) -> None:
        added: NDArray[Any] = np.asarray(more)
        used, needed = len(self.items), len(self.items) + len(added)
        if needed > len(self._room):
            self._room = np.empty(_room_for(needed), self._room.dtype)
            self._room[:used] = self.items
        self._room[used:needed] = added
        self.items = self._room[:needed]

    def keep_first(self, length: int) -> None:
        self._room = self.items = self.items[:length].copy()


class SharedPrefix(Growing[Scalar]):
    """Uses a `common` array for as long as its items are the same, as are the steps of metrics logged together."""

    def __init__(self, common: Growing[Scalar]) -> None:
        self._common: Growing[Scalar] | None = common
        self._room = self.items = common.items[:0]

    def extend(self, more: ArrayLike) -> None:
        added: NDArray[Any] = np.asarray(more)
        used, needed = len(self.items), len(self.items) + len(added)
        if self._common is not None and len(self._common) == used:
            self._common.extend(added)
        elif self._common is None or not np.array_equal(self._common.items[used:needed], added):
            self._common = None
            super().extend(added)
            return
        self._room = self.items = self._common.items[:needed]
