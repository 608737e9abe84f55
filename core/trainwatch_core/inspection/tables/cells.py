"""Rows of a table as text, a page at a time."""

from typing import Any

import pyarrow as pa

from trainwatch_core.inspection.tables.table import TableReport

_LONGEST_CELL = 200
Row = tuple[str | None, ...]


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


def as_text(scalar: Any) -> str | None:
    if not scalar.is_valid:
        return None
    try:
        value = scalar.cast(pa.string()).as_py() if pa.types.is_temporal(scalar.type) else scalar.as_py()
    except (pa.ArrowException, ValueError, OverflowError, KeyError):  # beyond what Python's types can hold
        return f"<{scalar.type}>"
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value[:_LONGEST_CELL] if isinstance(value, list | bytes) else value)[:_LONGEST_CELL]


def read_rows(report: TableReport, start: int, count: int) -> list[Row]:
    """Up to `count` rows from row `start`, with None for a null."""
    rows: list[Row] = []
    for arrays in report.batches([column.position for column in report.columns]) if report.columns else ():
        if start < len(arrays[0]):
            rows += zip(*(map(as_text, plain(array.slice(start, count - len(rows)))) for array in arrays), strict=True)
        start = max(0, start - len(arrays[0]))
        if len(rows) == count:
            break
    return rows
