"""What a caller says of a batch, as a short list that JSON can hold and that later changes cannot reach."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch

MOST_ITEMS = 256
MOST_ROWS, LONGEST_ROW = 32, 256  # of a tensor of tokens
LONGEST_TEXT = 1000
_MOST_BYTES = 64_000
_NUMBER_BYTES = 8
_DEEPEST = 2


class _Vector(Protocol):
    def is_ready(self) -> bool: ...

    def values(self) -> Sequence[Any]: ...


class _HostVector:
    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values

    def is_ready(self) -> bool:
        return True

    def values(self) -> Sequence[Any]:
        return self._values


class BatchItems:
    """A vector, perhaps on its way from a device, and how to make a list of it once that is wanted."""

    def __init__(self, vector: _Vector, byte_count: int, finish: Callable[[Sequence[Any]], list[Any]] = list) -> None:
        self.byte_count = max(byte_count, MOST_ITEMS)  # so that empty ones cannot pile up
        self._vector = vector
        self._finish = finish

    def is_ready(self) -> bool:
        return self._vector.is_ready()

    def values(self) -> list[Any]:
        return self._finish(self._vector.values())


def items_of(batch: Any) -> BatchItems:
    if isinstance(batch, Mapping):  # such as a tokenizer's output
        batch = batch["input_ids"] if "input_ids" in batch else next(iter(batch.values()), ())
    if _is_tensor(batch) or getattr(getattr(batch, "dtype", None), "kind", "") in ("i", "u", "f"):
        return _of_array(batch)
    if isinstance(batch, str | bytes) or not isinstance(batch, Iterable):
        batch = [batch]
    if iter(batch) is batch:
        raise TypeError("an iterator would be used up; pass a list")
    kept, size = [], 0
    for item in islice(batch, MOST_ITEMS):
        kept.append(_plain(item, _DEEPEST))
        size += len(kept[-1]) if isinstance(kept[-1], str) else len(str(kept[-1]))
        if size > _MOST_BYTES:
            break
    return BatchItems(_HostVector(kept), size)


def of_tokens(tokens: Any, finish_row: Callable[[list[int]], object] = list) -> BatchItems:
    """`tokens` has a row for each example."""
    rows = tokens[:MOST_ROWS, :LONGEST_ROW]
    count, width = rows.shape

    def finish(flat: Sequence[float]) -> list[object]:
        return [finish_row([int(token) for token in flat[row * width : (row + 1) * width]]) for row in range(count)]

    return BatchItems(_vector_of(rows), count * width * _NUMBER_BYTES, finish)


def _of_array(array: Any) -> BatchItems:
    is_float = array.is_floating_point() if _is_tensor(array) else array.dtype.kind == "f"
    if array.ndim <= 1:
        values = array.reshape(-1)[:MOST_ITEMS]
        convert = float if is_float else int
        return BatchItems(_vector_of(values), len(values) * _NUMBER_BYTES, lambda flat: list(map(convert, flat)))
    if array.ndim == 2 and not is_float:
        return of_tokens(array)
    return _of_features(array.detach() if _is_tensor(array) else array)


def _of_features(array: Any) -> BatchItems:
    """Pictures and the like are too large to keep. The range of each shows one that is NaN or out of scale."""
    rows, axes = array[:MOST_ITEMS], tuple(range(1, array.ndim))
    library = sys.modules["torch" if _is_tensor(array) else "numpy"]
    extremes = library.stack([library.amin(rows, axes), library.amax(rows, axes)])
    count, shape = len(rows), "×".join(map(str, array.shape[1:]))

    def finish(flat: Sequence[float]) -> list[str]:
        return [f"example {row}: {shape}, {_range(flat[row], flat[count + row])}" for row in range(count)]

    return BatchItems(_vector_of(extremes), 2 * count * _NUMBER_BYTES, finish)


def _range(low: float, high: float) -> str:
    return "holds NaN" if math.isnan(low) else f"from {low:.4g} to {high:.4g}"


def _vector_of(array: Any) -> _Vector:
    if not _is_tensor(array):
        return _HostVector(array.reshape(-1).tolist())
    from trainwatch_core.recording.tensors import HostCopy, local_part

    return HostCopy(local_part(array).reshape(-1).clone())


def of_numbers(numbers: "torch.Tensor") -> BatchItems:
    return BatchItems(_vector_of(numbers), len(numbers) * _NUMBER_BYTES)


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _plain(item: Any, depth: int) -> object:
    if isinstance(item, str):
        return item if len(item) <= LONGEST_TEXT else item[:LONGEST_TEXT] + "…"
    if item is None or type(item) in (int, float, bool):
        return item
    if _is_tensor(item) and not item.is_cpu:  # reading it would wait for the device
        return f"a tensor of shape {tuple(item.shape)}"
    if hasattr(item, "tolist") and hasattr(item, "reshape"):
        return _plain(item.tolist() if item.ndim == 0 else item.reshape(-1)[:LONGEST_ROW].tolist(), 1)
    if isinstance(item, Mapping) and depth:
        return {str(key): _plain(value, depth - 1) for key, value in islice(item.items(), MOST_ROWS)}
    if isinstance(item, list | tuple) and depth:
        return [_plain(part, depth - 1) for part in item[:LONGEST_ROW]]
    return _plain(str(item), 0)
