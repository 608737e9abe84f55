"""Finds the key and the value of every item in many rows at once.

A row opens with its items. An item is a length, its key, and its value as JSON behind a mark. The protobuf
library decodes one item of each key, and the others of that key are cut out in bulk.
"""

from dataclasses import dataclass

import numpy as np

from trainwatch_core.common.arrays import Ints
from trainwatch_core.formats.protobuf_schema import decoded, varints_at
from trainwatch_core.formats.spans import digests, groups, numbers_at
from trainwatch_core.formats.wandb.schema import key_of, messages

_ITEM_TAG, _VALUE_MARK = 0x0A, b"\x82\x01"


@dataclass(frozen=True)
class Items:
    data: bytes
    rows: Ints
    starts: Ints  # of each value
    stops: Ints
    by_key: list[tuple[str, Ints]]  # the places of the items, in the arrays above
    irregular_rows: Ints  # these need the library, and none of their items is among the keys'


def items_of(rows: list[bytes]) -> Items:
    data = b"".join([*rows, bytes(len(_VALUE_MARK))])
    row_edges = np.append(0, np.fromiter(map(len, rows), np.int64, len(rows)).cumsum())
    codes = np.frombuffer(data, np.uint8)
    marks = np.flatnonzero(codes[:-1] == _VALUE_MARK[0])
    marks = marks[codes[marks + 1] == _VALUE_MARK[1]]
    lengths, starts = varints_at(data, marks + len(_VALUE_MARK))
    stops = starts + lengths

    # Each item must begin where the one before it ended, or a mark was only part of something else.
    first_items = np.searchsorted(marks, row_edges)
    counts = np.diff(first_items)
    item_rows, has_items = np.arange(len(rows)).repeat(counts), counts > 0
    item_starts = np.roll(stops, 1)
    item_starts[first_items[:-1][has_items]] = row_edges[:-1][has_items]
    item_lengths, key_starts = varints_at(data, item_starts + 1)
    is_item = (numbers_at(data, item_starts, "u1") == _ITEM_TAG) & (key_starts + item_lengths == stops)
    is_item &= (key_starts <= marks) & (lengths >= 0) & (stops <= row_edges[1:].repeat(counts))
    is_regular = np.ones(len(rows), bool)
    is_regular[item_rows[~is_item]] = False

    by_key = []
    candidates = np.flatnonzero(is_regular[item_rows])
    for group in groups(digests(data, key_starts[candidates], marks[candidates])):
        places = candidates[group]
        item = decoded(messages()["Item"], data[key_starts[places[0]] : marks[places[0]]])
        if item is None:
            is_regular[item_rows[places]] = False
        else:
            by_key.append((key_of(item), places))
    if not is_regular.all():
        by_key = [(key, places[is_regular[item_rows[places]]]) for key, places in by_key]
    return Items(data, item_rows, starts, stops, by_key, np.flatnonzero(~is_regular))
