"""The rows that `wandb.log` wrote, as a batch."""

from contextlib import suppress

import numpy as np
import orjson

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.common.lenient_json import value_in
from trainwatch_core.formats.batch import Batch, Column
from trainwatch_core.formats.protobuf_schema import decoded
from trainwatch_core.formats.rows import Rows, flatten
from trainwatch_core.formats.spans import joined, numbers_at
from trainwatch_core.formats.tracker_rows import add_value, media_prefixes
from trainwatch_core.formats.wandb.items import Items, items_of
from trainwatch_core.formats.wandb.schema import key_of, messages

_DIGITS = np.isin(np.arange(256), list(b"0123456789"))


def history_batch(history: list[bytes]) -> tuple[Batch, int]:
    """Also gives the count of rows that could not be decoded."""
    items = items_of(history)
    irregular = {row: decoded(messages()["History"], history[row]) for row in items.irregular_rows.tolist()}
    loose = [(row, key_of(item), item.json) for row, own in irregular.items() if own for item in own.items]
    media = media_prefixes({key for key, _ in items.by_key} | {key for _, key, _ in loose})
    by_key = [(key, places) for key, places in items.by_key if not key.startswith(media)]
    values, is_number = _numbers(items, [places for _, places in by_key])
    bulk = Batch(len(history))
    for key, places in by_key:
        if len(others := places[~is_number[places]]):
            texts = [
                items.data[start:stop] for start, stop in zip(items.starts[others], items.stops[others], strict=True)
            ]
            try:
                values[others] = list(map(float, texts))  # NaN and Infinity
            except ValueError:
                loose += [(row, key, text) for row, text in zip(items.rows[others].tolist(), texts, strict=True)]
                places = places[is_number[places]]
        bulk.add(key, Column(items.rows[places], values[places]))
    rows = Rows()
    for row, key, text in loose:
        if not key.startswith(media):
            _add_json(rows, row, key, text)
    return rows.batch(len(history), bulk.columns), sum(own is None for own in irregular.values())


def _numbers(items: Items, wanted: list[Ints]) -> tuple[Floats, Mask]:
    """The values that are finite numbers, read as one JSON array, and which those are."""
    values, is_number = np.empty(len(items.rows)), np.zeros(len(items.rows), bool)
    for places in wanted:
        is_number[places] = True
    is_number &= _DIGITS[numbers_at(items.data, items.stops - 1, "u1")] & (items.starts < items.stops)
    starts, stops = items.starts[is_number] - 1, items.stops[is_number]  # with room for a comma before each
    text = bytearray(joined(items.data, starts, stops))
    np.frombuffer(text, np.uint8)[np.cumsum(stops - starts) - (stops - starts)] = ord(",")
    text[:1] = b"["
    text += b"]"
    with suppress(ValueError, TypeError):
        if len(numbers := orjson.loads(text)) == len(starts):
            values[is_number] = np.fromiter(numbers, np.float64, len(starts))
            return values, is_number
    return values, np.zeros(len(values), bool)


def _add_json(rows: Rows, row: int, name: str, text: bytes) -> None:
    with suppress(ValueError):
        rows.add_number(row, name, float(text))
        return
    with suppress(ValueError):  # it nests too deeply
        values = flatten({name: value_in(text)})
        media = media_prefixes(values)
        for key, value in values.items():
            if not key.startswith(media):
                add_value(rows, row, key, value)
