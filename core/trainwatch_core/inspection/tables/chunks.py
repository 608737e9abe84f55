"""A data file is read a chunk at a time. A chunk gives its rows as columns to measure, or as records to read."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import pyarrow as pa

Record = dict[str, Any]
Item = TypeVar("Item")
_RECORDS_AT_ONCE = 256  # as Python objects, rows take many times the memory


class Chunk(Protocol):
    def __len__(self) -> int: ...

    @property
    def arrays(self) -> list[Any]:
        """An Arrow array for each column that was asked for, in the column's type."""

    @property
    def exact_arrays(self) -> list[Any] | None:
        """The same with just the values that the records have, if Arrow can hold those."""

    def records(self, start: int = 0) -> Iterator[Record]: ...


@dataclass(frozen=True)
class ArrowChunk:
    keys: Sequence[str]
    arrays: list[Any]

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def exact_arrays(self) -> list[Any]:
        return self.arrays

    def records(self, start: int = 0) -> Iterator[Record]:
        for first in range(start, len(self), _RECORDS_AT_ONCE):
            columns = [_values(plain(array.slice(first, _RECORDS_AT_ONCE))) for array in self.arrays]
            for values in zip(*columns, strict=True):
                yield dict(zip(self.keys, values, strict=True))


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Makes the next on another thread while this one is used. Arrow and polars let go of the interpreter."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def validated(array: Any) -> Any:
    """Computing on damaged offsets or text would crash the process; an odd date or decimal is no danger."""
    array.validate(full=not pa.types.is_primitive(array.type) and not pa.types.is_decimal(array.type))
    return array


def plain(array: Any) -> Any:
    """The values themselves, without extension, dictionary or view encodings."""
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if pa.types.is_binary_view(array.type) else array


def value_of(scalar: Any) -> Any:
    """Dates and times come as text."""
    try:
        return scalar.cast(pa.string()).as_py() if pa.types.is_temporal(scalar.type) else scalar.as_py()
    except (pa.ArrowException, ValueError, OverflowError, KeyError):  # beyond what Python's types can hold
        return f"<{scalar.type}>"


def _values(array: Any) -> list[Any]:
    if not pa.types.is_temporal(array.type):
        try:
            return list(array.to_pylist())
        except (pa.ArrowException, ValueError, OverflowError, KeyError):
            pass  # one odd value must not hide its neighbours
    return [value_of(scalar) for scalar in array]


def storable(text: str) -> str:
    """JSON can spell half a surrogate pair, which Arrow cannot hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
