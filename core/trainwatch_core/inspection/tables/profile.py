"""What one column holds, gathered a batch at a time in bounded memory."""

from collections import Counter
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainwatch_core.inspection.statistics import Accumulator
from trainwatch_core.inspection.tables.chunks import plain, value_of
from trainwatch_core.inspection.tables.table import DataColumn, Distribution

MOST_DISTINCT = 10_000
MOST_SAMPLED = 200_000
_MOST_COUNTED_CHARACTERS = 20_000_000
_TOP_VALUES = 10
_QUANTILES = (1, 5, 25, 50, 75, 95, 99)


def numbers_in(array: Any) -> NDArray[np.float64]:
    """A numeric array as floats, with NaN for null."""
    values: NDArray[np.float64] = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


class ColumnProfile:
    def __init__(self, sample_size: int) -> None:
        self._nulls = 0
        self._measures: str | None = None
        self._numbers = NumberSummary(sample_size)
        self._counted_characters = 0
        self._counts: Counter[str] | None = Counter()  # None beyond MOST_DISTINCT
        self._extremes: list[Any] = []

    def add(self, array: Any) -> None:
        array = plain(array)
        self._nulls += array.null_count
        kind, types = array.type, pa.types
        if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
            self._measure("values", array)
        elif types.is_string(kind) or types.is_large_string(kind):
            self._measure("lengths", pc.utf8_length(array))
            self._count(array)
        elif types.is_boolean(kind):
            self._count(array.cast(pa.string()))
        elif types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
            self._measure("lengths", pc.binary_length(array))
        elif hasattr(kind, "value_type") and not types.is_run_end_encoded(kind):
            self._measure("lengths", pc.list_value_length(array))
        elif types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind):
            self._extremes = list(pc.min_max(pa.concat_arrays([array, pa.array(self._extremes, kind)])).values())

    def _measure(self, what: str, array: Any) -> None:
        self._measures = what
        self._numbers.add(numbers_in(array.drop_null()))

    def _count(self, array: Any) -> None:
        if self._counts is None:
            return
        counted = pl.Series("value", array.drop_null()).value_counts()
        if counted.height <= MOST_DISTINCT:
            counts = dict(counted.iter_rows())
            self._counted_characters += sum(len(value) for value in counts if value not in self._counts)
            self._counts.update(counts)
        is_bulky = self._counted_characters > _MOST_COUNTED_CHARACTERS
        if max(counted.height, len(self._counts)) > MOST_DISTINCT or is_bulky:
            self._counts = None

    def describe(self, column: DataColumn) -> DataColumn:
        column = replace(column, nulls=self._nulls)
        if self._measures:
            column = replace(column, distribution=self._numbers.distribution(self._measures))
        if self._counts:
            commonest = sorted(self._counts.items(), key=lambda item: (-item[1], item[0]))[:_TOP_VALUES]
            column = replace(column, distinct=len(self._counts), top_values=commonest)
        if self._extremes and self._extremes[0].is_valid:
            column = replace(column, span=(value_of(self._extremes[0]), value_of(self._extremes[1])))
        return column


class NumberSummary:
    """Exact moments. Quantiles are of every value until there are too many, and then of a uniform sample."""

    def __init__(self, most: int = MOST_SAMPLED) -> None:
        self.count = 0
        self._moments = Accumulator()
        self._most = most
        self._rate = 1.0
        self._values: NDArray[np.float64] = np.empty(0)
        self._random = np.random.default_rng(0)

    @property
    def is_whole(self) -> bool:
        return self._rate == 1

    def distribution(self, of: str, unit: str | None = None) -> Distribution:
        return Distribution(of, self._moments.result(), self.quantiles("linear"), self.is_whole, unit)

    def add(self, values: NDArray[Any]) -> None:
        values = values.astype(np.float64, copy=False)
        self.count += values.size
        self._moments.add(values)
        values = values[np.isfinite(values)]
        self._values = np.concatenate([self._values, values if self.is_whole else self._thinned(values, self._rate)])
        while self._values.size > self._most:
            self._values, self._rate = self._thinned(self._values, 0.5), self._rate / 2

    def _thinned(self, values: NDArray[np.float64], rate: float) -> NDArray[np.float64]:
        return values[self._random.random(values.size) < rate]

    def quantiles(self, between: Literal["linear", "lower"]) -> dict[str, float]:
        if not self._values.size:
            return {}
        values = pl.Series(self._values).sort()
        return {f"p{share}": values.quantile(share / 100, between) or 0.0 for share in _QUANTILES}
