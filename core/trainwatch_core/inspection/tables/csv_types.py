"""The type of a CSV column, judged on all its cells."""

import polars as pl

from trainwatch_core.delimited import Dialect

_NULLS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", r"\N"]
_NULLS_AMONG_NUMBERS = ["none", "na", "nil", "-", "--", "–", "—", ".", "?"]  # in a text column these are words
_GROUPING = r"['’ \u00a0\u202f]"
_TIME_FORMATS = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M")


def typed(raw: pl.Series, dialect: Dialect) -> tuple[pl.Series, str | None]:
    """The column in its narrowest type, and a doubt if it stays text though most of it is numbers."""
    cells = raw.str.strip_chars()
    cells = cells.set(cells.is_in(_NULLS), None)
    if cells.null_count() == len(cells):
        return cells, None
    if not dialect.decimal_comma and not cells.str.contains(r"^0\d+$").any():
        for dtype in (pl.Int64, pl.Float64):
            if (plain := cells.cast(dtype, strict=False)).null_count() == cells.null_count():
                return plain, None
    lowered = cells.str.to_lowercase()
    if lowered.drop_nulls().is_in(["true", "false"]).all():
        return lowered == "true", None
    if (times := _as_times(cells)) is not None:
        return times, None
    if cells.str.contains(r"^0\d+$").any():  # postcodes and identifiers
        return cells, None
    spelled = _in_plain_notation(lowered.set(lowered.is_in(_NULLS_AMONG_NUMBERS), None), dialect.decimal_comma)
    numbers = spelled.cast(pl.Float64, strict=False)
    strays = numbers.is_null() & spelled.is_not_null()
    if numbers.count() and not strays.any():
        whole = spelled.cast(pl.Int64, strict=False)
        return whole if whole.count() == numbers.count() else numbers, None
    if numbers.count() > strays.sum():
        row = strays.arg_true()[0]
        return cells, f"is read as text, because row {row} holds {cells[row][:40]!r} among numbers"
    return cells, None


def _in_plain_notation(cells: pl.Series, decimal_comma: bool) -> pl.Series:
    """Without thousands separators, and with a decimal point."""
    point, group = (",", r"\.") if decimal_comma else (r"\.", ",")
    cells = cells.str.replace("−", "-", literal=True)
    if decimal_comma and cells.str.contains(r"^[-+]?(0\.\d+|\d*\.(\d{1,2}|\d{4,}))(e[-+]?\d+)?$").any():
        return cells  # this column has decimal points, whatever its neighbours have
    grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(({group}|{_GROUPING})\d{{3}})+({point}\d+)?$")
    cells = cells.str.replace_all(f"{group}|{_GROUPING}", "").zip_with(grouped, cells)
    return cells.str.replace(",", ".", literal=True) if decimal_comma else cells


def _as_times(cells: pl.Series) -> pl.Series | None:
    """ISO 8601 only: 01/02/2024 is two different days, so it stays text."""
    if not cells.str.contains(r"^\d{4}-\d\d-\d\d").all():
        return None
    spaced = cells.str.replace("T", " ", literal=True)
    readings = [spaced.str.to_date("%Y-%m-%d", strict=False)]
    readings += [spaced.str.to_datetime(layout, strict=False) for layout in _TIME_FORMATS]
    return next((times for times in readings if times.null_count() == cells.null_count()), None)
