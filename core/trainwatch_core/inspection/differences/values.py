"""Distances between tensors, streamed in chunks."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.dtypes import widened
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.tensors import CHUNK, Tensor

# The largest relative error of rounding to a type. Single precision allows for the sums that a merge makes.
_ROUNDING = {"F64": 1e-6, "F32": 1e-6, "F16": 2**-10, "BF16": 2**-8}
_QUANTISED_ROUNDING = 4  # times 2 to the minus bits a weight; llama.cpp's types stay under half of that


@np.errstate(all="ignore")
def relative_change(before: Tensor, after: Tensor, progress: Progress) -> float:
    """‖after − before‖ / ‖before‖: inf from all zeros, and NaN where a value turned non-finite."""
    moved = size = 0.0
    for old_chunk, new_chunk in zip(before.read(progress), after.read(progress), strict=True):
        old, new = widened(old_chunk), widened(new_chunk)
        step, base = squared_norm(new - old), squared_norm(old)
        if not math.isfinite(step + base):  # a NaN or Inf that is in both is no change
            finite = np.isfinite(old) & np.isfinite(new)
            if not np.array_equal(old[~finite], new[~finite], equal_nan=True):
                return math.nan
            step, base = squared_norm(new[finite] - old[finite]), squared_norm(old[finite])
        moved, size = moved + step, size + base
    return math.sqrt(moved / size) if size else math.inf if moved else 0.0


def squared_norm(values: Any) -> float:
    parts = values.view(np.float64)  # a complex value is two of these
    return float(np.einsum("i,i", parts, parts))


def rounding_of(*tensors: Tensor) -> float:
    """The relative change that storing in the coarsest of their types explains."""
    return max(
        _ROUNDING.get(tensor.dtype) or _QUANTISED_ROUNDING * 2 ** (-8 * tensor.size_bytes / max(1, tensor.elements))
        for tensor in tensors
    )


def cut_again(chunks: Iterable[NDArray[Any]], size: int = CHUNK) -> Iterator[NDArray[Any]]:
    """The same values in double precision, in flat pieces of this size."""
    waiting: list[NDArray[Any]] = []
    count = 0
    for chunk in chunks:
        waiting.append(widened(chunk).ravel())
        count += chunk.size
        if count >= size:
            values, whole = np.concatenate(waiting), count - count % size
            yield from (values[start : start + size] for start in range(0, whole, size))
            waiting, count = [values[whole:]], count - whole
    if count:
        yield np.concatenate(waiting)


def by_rows(tensor: Tensor, change: Callable[[NDArray[Any], int], NDArray[Any]], rows: int | None = None) -> Tensor:
    """The tensor with `change(block, its first row)` applied to each block of rows, as it is read."""
    read, columns = tensor.chunks, max(1, math.prod((tensor.shape or ())[1:]))
    height = rows or max(1, CHUNK // columns)
    if read is None:
        return tensor

    def chunks() -> Iterator[NDArray[Any]]:
        blocks = enumerate(cut_again(read(), height * columns))
        return cut_again(change(block.reshape(-1, columns), number * height) for number, block in blocks)

    return replace(tensor, chunks=chunks)


def transposed(tensor: Tensor) -> Tensor:
    chunks = tensor.chunks and (lambda: cut_again([tensor.load(Progress()).T]))
    return replace(tensor, shape=(tensor.shape or ())[::-1], chunks=chunks)
