"""A 64-bit hash of each row of Arrow arrays.

It depends on the values alone, so that a copy is found in a shard whose keys come in another order, that has a field
of nulls more, or whose whole numbers are floats. Polars' own hash of a row depends on all three.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainwatch_core.inspection.tables.chunks import plain, value_of

Hashes = NDArray[np.uint64]
_ODD_CONSTANT = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(columns: Mapping[str, Any], rows: int) -> Hashes:
    total = np.zeros(rows, np.uint64)
    for name, array in columns.items():
        total += _mixed(_hashes(plain(array)) * np.uint64(hash(name) % 2**64 | 1))
    return total


def _mixed(hashes: Hashes) -> Hashes:
    """Zero, which stands for a null, stays zero."""
    hashes = (hashes ^ (hashes >> np.uint64(32))) * _ODD_CONSTANT
    return hashes ^ (hashes >> np.uint64(29))


def _hashes(array: Any) -> Hashes:
    if array.null_count == len(array):
        return np.zeros(len(array), np.uint64)
    if pa.types.is_struct(array.type):
        hashes = row_hashes(dict(zip(array.type.names, array.flatten(), strict=True)), len(array))
    elif hasattr(array.type, "value_field"):
        hashes = _of_lists(array)
    else:
        hashes = _as_series(array).hash().to_numpy() | np.uint64(1)
    return np.where(array.is_valid(), hashes, np.uint64(0)) if array.null_count else hashes


def _of_lists(array: Any) -> Hashes:
    lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
    ends = np.cumsum(lengths)
    items = _hashes(plain(array.flatten()))
    places = np.arange(1, items.size + 1) - np.repeat(ends - lengths, lengths)
    sums = np.zeros(items.size + 1, np.uint64)
    np.cumsum(_mixed(items + places.view(np.uint64) * _ODD_CONSTANT), out=sums[1:])
    hashes: Hashes = sums[ends] - sums[ends - lengths] + np.uint64(1)
    return hashes


def _as_series(array: Any) -> pl.Series:
    kind, types = array.type, pa.types
    if types.is_integer(kind):
        return pl.Series(array.cast(pa.int64(), safe=False))
    if types.is_floating(kind):
        floats = pl.Series(array.cast(pa.float64()))
        whole = floats.cast(pl.Int64, strict=False)
        return whole.zip_with((whole == floats).fill_null(False), floats.reinterpret(dtype=pl.Int64))
    is_text = types.is_string(kind) or types.is_large_string(kind)
    if is_text or types.is_binary(kind) or types.is_large_binary(kind) or types.is_boolean(kind):
        return pl.Series(array)
    if types.is_temporal(kind) and not types.is_interval(kind):
        return pl.Series(array.view(pa.int64() if kind.bit_width == 64 else pa.int32()))
    return pl.Series([repr(value_of(scalar)) for scalar in array])
