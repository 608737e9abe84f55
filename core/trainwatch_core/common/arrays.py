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


class Repeating(Growing[Scalar]):
    """Takes no memory for as long as its items are those that the `original` begins with."""

    def __init__(self, original: Growing[Scalar]) -> None:
        self._original: Growing[Scalar] | None = original
        self._room = self.items = original.items[:0]

    def extend(self, more: ArrayLike) -> None:
        added: NDArray[Any] = np.asarray(more)
        used, needed = len(self.items), len(self.items) + len(added)
        if self._original is not None and np.array_equal(self._original.items[used:needed], added):
            self._room = self.items = self._original.items[:needed]
        else:
            self._original = None
            super().extend(added)


class SharedPrefix(Repeating[Scalar]):
    """Whichever of several is ahead extends their original. They are the steps of metrics that are logged together."""

    def extend(self, more: ArrayLike) -> None:
        if self._original is not None and len(self._original) == len(self):
            self._original.extend(more)
            self._room = self.items = self._original.items
        else:
            super().extend(more)
