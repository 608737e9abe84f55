"""The turns of many rows as one table, so that polars can check them all at once.

Plain text and plain messages go into it straight from Arrow. Any other row goes through `Shape.example`.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainwatch_core.inspection.tables.chunks import Chunk, Record, plain, storable
from trainwatch_core.inspection.training_text.shapes import Shape
from trainwatch_core.inspection.training_text.turns import CALL_KEYS, REASONING_KEYS, ROLE_KEYS, SIDES, TEXT_KEYS

SHARED, CHOSEN, REJECTED = range(3)  # the parts of an example
_SCHEMA = pl.Schema(
    {
        "row": pl.Int64(),
        "part": pl.Int32(),
        "column": pl.Int32(),  # its place in `Shape.columns`
        "is_message": pl.Boolean(),
        "role": pl.String(),
        "text": pl.String(),
        "extras": pl.String(),
        "reasoning": pl.String(),
    }
)
_SIDES = pl.Enum(sorted(set(SIDES.values())))
_TELLING_KEYS = {*ROLE_KEYS, *TEXT_KEYS, *CALL_KEYS, *REASONING_KEYS}
_HAS_WORDS = r"\S"

Mask = NDArray[np.bool_]


def turns_of_chunk(shape: Shape, keys: Sequence[str], chunk: Chunk) -> pl.DataFrame:
    """In their order of speaking. Rows count from the chunk's first."""
    arrays = chunk.exact_arrays
    frames: list[pl.DataFrame] = []
    is_odd = np.ones(len(chunk), bool)
    if arrays is not None:
        frames, is_odd = _plain_turns(shape, dict(zip(keys, arrays, strict=True)), len(chunk))
    if is_odd.any():
        odd_rows = np.flatnonzero(is_odd)
        frames = [frame.filter(~is_odd[frame["row"].to_numpy()]) for frame in frames]
        records = itertools.compress(chunk.records(), is_odd)
        frames.append(_from_records(shape, zip(odd_rows.tolist(), records, strict=True)))
    if len(frames) == 1:
        return _described(frames[0])
    return _described(pl.concat([pl.DataFrame(schema=_SCHEMA), *frames]).sort("row", maintain_order=True))


def turns_of_record(shape: Shape, record: Record) -> pl.DataFrame:
    return _described(_from_records(shape, [(0, record)]))


def _described(turns: pl.DataFrame) -> pl.DataFrame:
    text, extras, reasoning = (pl.col(name) for name in ("text", "extras", "reasoning"))
    return turns.with_columns(
        side=pl.col("role").replace_strict(SIDES, default=None, return_dtype=_SIDES),
        is_empty=(extras == "") & ~text.str.contains(_HAS_WORDS),
        length=pl.sum_horizontal(each.str.len_chars() for each in (text, extras, reasoning)),
    )


def _from_records(shape: Shape, records: Iterable[tuple[int, Record]]) -> pl.DataFrame:
    places = {column: place for place, column in enumerate(shape.columns)}
    turns = [
        (row, part, places[turn.column], turn.message is not None, turn.role, turn.text, turn.extras, turn.reasoning)
        for row, record in records
        for part, its_turns in enumerate(shape.example(record))
        for turn in its_turns
    ]
    columns = dict(zip(_SCHEMA, zip(*turns, strict=True), strict=False))
    texts = {name: list(map(storable, values)) for name, values in columns.items() if _SCHEMA[name] == pl.String}
    return pl.DataFrame(columns | texts or None, _SCHEMA)


def _plain_turns(shape: Shape, arrays: Mapping[str, Any], rows: int) -> tuple[list[pl.DataFrame], Mask]:
    """A frame for each column, and which rows these do not describe."""
    sources = [(column, role, SHARED) for column, role in shape.sources]
    if shape.pair:
        sources += [(shape.pair[0], "assistant", CHOSEN), (shape.pair[1], "assistant", REJECTED)]
    frames, is_odd = [], np.zeros(rows, bool)
    for place, (column, role, part) in enumerate(sources):
        array = plain(arrays[column])
        if array.null_count == len(array):
            continue
        is_message = not _is_text(array.type)
        if is_message:  # the sides of a pair may repeat each other's turns
            found = None if shape.pair or role == "text" else _messages(array)
        else:
            found = _texts(array, role) if role else None
        if found is None:
            return [], np.ones(rows, bool)
        constants = {"part": part, "column": place, "is_message": is_message, "extras": "", "reasoning": ""}
        literals = (pl.lit(value, _SCHEMA[name]).alias(name) for name, value in constants.items())
        frames.append(found[0].with_columns(literals).select(*_SCHEMA))
        is_odd |= found[1]
    return frames, is_odd


def _is_text(arrow_type: Any) -> bool:
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))


def _texts(array: Any, role: str) -> tuple[pl.DataFrame, Mask]:
    texts = pl.Series(array)
    turns = pl.DataFrame({"row": np.arange(len(texts), dtype=np.int64), "text": texts}).with_columns(role=pl.lit(role))
    is_spoken = texts.str.contains(_HAS_WORDS) if role in ("system", "user") else texts.is_not_null()
    may_spell_messages = texts.str.contains(r"^\[\s*\{").fill_null(False) & (role != "text")
    return turns.filter(is_spoken), may_spell_messages.to_numpy()


def _messages(array: Any) -> tuple[pl.DataFrame, Mask] | None:
    """A plain message has a role and a text, and nothing else that bears on what is said."""
    if not hasattr(array.type, "value_field") or not pa.types.is_struct(array.type.value_type):
        return None
    messages = array.flatten()
    fields = {name.lower(): plain(values) for name, values in zip(messages.type.names, messages.flatten(), strict=True)}
    role = next((fields.pop(key) for key in ROLE_KEYS if key in fields), None)
    text = next((fields.pop(key) for key in TEXT_KEYS if key in fields), None)
    if role is None or text is None or not _is_text(role.type) or not _is_text(text.type):
        return None
    spellings = role.dictionary_encode()
    roles = pl.Series(spellings.dictionary).str.strip_chars().str.to_lowercase().gather(pl.Series(spellings.indices))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(array), dtype=np.int64), lengths)
    is_odd = (roles.fill_null("") == "").to_numpy() | np.asarray(text.is_null())
    for key in _TELLING_KEYS & fields.keys():
        is_odd |= np.asarray(fields[key].is_valid())
    turns = pl.DataFrame({"row": rows, "role": roles, "text": pl.Series(text)})
    return turns, np.bincount(rows[is_odd], minlength=len(array)) > 0
