"""Reads megabytes of JSON Lines with polars, giving exactly what `json` would.

polars needs the keys in advance, rejects a whole piece for one bad line, and knows no NaN. So non-finite tokens are
swapped for stand-in numbers, lines of an unexpected shape are handed back, and a count of colons proves that no key
went unread.
"""

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.formats.batch import Column
from trainwatch_core.formats.jsonl_shape import Bulk, Shape
from trainwatch_core.formats.rows import LIFE_EVENTS, NOTES

_STAND_INS = {1.2345678901e307: math.nan, 1.2345678902e307: math.inf, -1.2345678902e307: -math.inf}
_TOKENS = {
    "NaN": "1.2345678901e307",
    '"nan"': "1.2345678901e307",
    "Infinity": "1.2345678902e307",
    '"inf"': "1.2345678902e307",
    "-Infinity": "-1.2345678902e307",
    '"-inf"': "-1.2345678902e307",
}
_NUMBER = r"-?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]+)?(?:[eE](?:-[0-9]{1,3}|\+?[0-9]{1,2}))?"
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt])*"'
_MEASURE = "|".join([_NUMBER, "null", *_TOKENS])
_TEXT = rf"{_STRING}|{_NUMBER}|true|false|null|\[ *(?:(?:{_NUMBER})(?:, *(?:{_NUMBER}))*)? *\]"
_NOTE_FIELDS = "|".join(field for field, _ in NOTES.values())
_EVENT = rf'"event" *: *"(?:{"|".join(LIFE_EVENTS)})"|"event" *:.*"(?:{_NOTE_FIELDS})" *:'
_NONFINITE_VALUE = re.compile(rb'"(?<!\\"): ?(NaN|-?Infinity)(?=[,}])')
_BEFORE_A_VALUE = np.isin(np.arange(256), list(b": -"))
_MOST_CELLS_PER_BYTE = 2  # beyond this the log is so sparse that a dense table would outgrow it
_MOST_STRAYS = 0.05  # strays are handled one by one, so they must be a small share of the lines


def read_bulk(data: bytes, shape: Shape, expects_clean: bool) -> Bulk | None:
    """None if the piece has keys that `shape` lacks, or is otherwise no job for polars.

    It first tries the piece as it is if it `expects_clean`, and then without its stray lines. Either is twice as quick
    as matching every line against the shape.
    """
    size = _occurrences(data, "\n") + (not data.endswith(b"\n"))
    if not shape or len(shape) * size > _MOST_CELLS_PER_BYTE * len(data):
        return None
    if "event" not in shape:
        with suppress(pl.exceptions.PolarsError):
            if expects_clean and (bulk := _read(data, np.arange(size), size, shape)):
                return bulk
        with suppress(pl.exceptions.PolarsError):
            if bulk := _read_around_strays(data, shape):
                return bulk
    try:
        return _read_regular_lines(data, size, shape)
    except (pl.exceptions.PolarsError, UnicodeError):
        return None


def _read_around_strays(data: bytes, shape: Shape) -> Bulk | None:
    """Mends or hands back the few lines that look like junk or hold a NaN, and hopes that the rest is regular."""
    if b"\r" in data or not data.endswith(b"\n"):
        return None
    stops = _places(data, "\n") + 1
    codes, starts = np.frombuffer(data, np.uint8), np.append(0, stops[:-1])
    is_junk = (codes[starts] != ord("{")) | (codes[stops - 2] != ord("}"))
    is_stray = is_junk.copy()
    for initial in "NI":
        places = _places(data, initial)
        is_stray[np.searchsorted(stops, places[_BEFORE_A_VALUE[codes[places - 1]]], "right")] = True
    strays = np.flatnonzero(is_stray).tolist()
    if len(strays) > _MOST_STRAYS * len(stops):
        return None
    kept: list[bytes | memoryview] = []
    refused, position = [], 0
    for row in strays:
        line = data[starts[row] : stops[row]]
        mended = _NONFINITE_VALUE.sub(_with_stand_in, line)
        kept.append(memoryview(data)[position : starts[row]])
        position = stops[row]
        if is_junk[row] or b"NaN" in mended or b"Infinity" in mended:
            refused.append((row, line[:-1]))
        else:
            kept.append(mended)
    rows = np.delete(np.arange(len(stops)), [row for row, _ in refused])
    if bulk := _read(b"".join([*kept, memoryview(data)[position:]]), rows, len(stops), shape):
        bulk.clean, bulk.refused = not strays, refused
    return bulk


def _with_stand_in(value: re.Match[bytes]) -> bytes:
    return b'":' + _TOKENS[value[1].decode()].encode()


def _read_regular_lines(data: bytes, size: int, shape: Shape) -> Bulk | None:
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = pl.read_lines(io.BytesIO(data)).to_series()
    line = pl.first()
    regular = lines.to_frame().lazy().select(line.str.contains(f"^ *{_pattern(shape)} *$") & ~line.str.contains(_EVENT))
    fits = regular.collect(engine="streaming").to_series()
    tokens = {f":{gap}{token}": f":{number}" for token, number in _TOKENS.items() for gap in ("", " ")}
    kept = lines.filter(fits).str.replace_many(tokens).str.join("\n").cast(pl.Binary).item()
    bulk = _read(kept, np.flatnonzero(fits.to_numpy()), len(lines), shape) if kept else None
    if bulk:
        bulk.clean = len(kept) == len(data) - 1  # nothing was dropped or swapped
        refused = np.flatnonzero(~fits.to_numpy()).tolist()
        bulk.refused = list(zip(refused, lines.filter(~fits).cast(pl.Binary).to_list(), strict=True))
    return bulk


def _pattern(shape: Shape) -> str:
    """A regular expression for the objects that polars can read with this shape."""
    members = [rf'"[^"\\\x00-\x1f]*" *: ?(?:{_MEASURE})']
    for key, kind in shape.items():
        if kind is not float:
            value = _pattern(kind) if isinstance(kind, dict) else _TEXT
            members.append(f'"{pl.escape_regex(key)}" *: ?(?:{value})')
    member = f"(?:{'|'.join(members)})"
    return rf"\{{ *(?:{member}(?: *, *{member})*)? *\}}"


def _read(data: bytes, rows: Ints, size: int, shape: Shape) -> Bulk | None:
    table = pl.read_ndjson(data, schema=_schema(shape))
    if table.height != len(rows):
        return None
    bulk, colons = Bulk(size), 0
    rows_by_presence: dict[bytes, Ints] = {}  # columns that are logged together share theirs
    for name, series in _walk(table.get_columns(), ""):
        present = len(series) - series.null_count()
        colons += present * (1 + series.name.count(":"))
        if not present or isinstance(series.dtype, pl.Struct):
            continue
        if name in bulk.columns or name in bulk.texts:
            return None
        if series.dtype == pl.String:
            own_rows, series = rows[series.is_not_null().to_numpy()], series.drop_nulls()
            if series.str.len_bytes().gt(300).any():  # may be a stand-in, spelled out
                return None
            colons += int(series.str.count_matches(":", literal=True).sum())
            bulk.texts[name] = own_rows.tolist(), series.to_list()
            continue
        own_rows, values = rows, series.to_numpy()
        if present < len(rows):
            is_present = ~np.isnan(values)
            if (presence := np.packbits(is_present).tobytes()) not in rows_by_presence:
                rows_by_presence[presence] = rows[is_present]
            own_rows, values = rows_by_presence[presence], values[is_present]
        if np.abs(values).max() > 1e307:
            values = np.select([values == number for number in _STAND_INS], list(_STAND_INS.values()), values)
        bulk.columns[name] = Column(own_rows, values)
    unread = _occurrences(data, ":") - colons
    return bulk if unread == 0 or unread == len(re.findall(rb'": ?null', data)) else None


def _walk(columns: list[pl.Series], prefix: str) -> Iterator[tuple[str, pl.Series]]:
    for series in columns:
        yield prefix + series.name, series
        if isinstance(series.dtype, pl.Struct):
            yield from _walk(series.struct.unnest().get_columns(), f"{prefix}{series.name}/")


def _schema(shape: Shape) -> dict[str, pl.DataType]:
    return {
        key: pl.Struct(_schema(kind)) if isinstance(kind, dict) else pl.Float64() if kind is float else pl.String()
        for key, kind in shape.items()
    }


def _is_character(data: bytes, character: str) -> Mask:
    matches: Mask = np.frombuffer(data, np.uint8) == ord(character)
    return matches


def _occurrences(data: bytes, character: str) -> int:
    return int(np.count_nonzero(_is_character(data, character)))


def _places(data: bytes, character: str) -> Ints:
    return np.flatnonzero(_is_character(data, character))
