"""Array types, and an array that only grows."""

from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

Scalar = TypeVar("Scalar", bound=np.generic)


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
            self._room = np.empty(max(16, 2 * needed), self._room.dtype)
            self._room[:used] = self.items
        self._room[used:needed] = added
        self.items = self._room[:needed]

    def keep_first(self, length: int) -> None:
        self._room = self.items = self.items[:length].copy()
