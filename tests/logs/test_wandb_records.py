"""The bulk reading of a `.wandb` file, against records that W&B's own protobuf classes wrote."""

import json
import struct
import zlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from wandb.proto.wandb_internal_pb2 import Record

from trainwatch_core.formats.base import ReadOptions
from trainwatch_core.formats.rows import flatten
from trainwatch_core.formats.spans import groups
from trainwatch_core.formats.wandb.format import WandbFile

BLOCK = 1 << 15
# A length of 130 is spelled as the mark of a value is.
KEYS = st.sampled_from(["loss", "a/b", "é", "\x82\x01", *("k" * length for length in (105, 122, 130, 300))])
TEXTS = st.sampled_from([128, 130, 40_000, 70_000]).map(lambda length: "x" * (length - 2))
VALUES = st.floats() | st.integers(-9, 10**20) | TEXTS | st.sampled_from([None, True, [1, 2], {"inner": 1.5}])
ROWS = st.lists(st.dictionaries(KEYS, VALUES, max_size=5), min_size=1, max_size=20)


def record_of(row, step, as_path):
    record = Record(num=step)
    record.history.step.num = step
    for key, value in row.items():
        record.history.item.add(
            value_json=json.dumps(value), **{"nested_key": key.split("/")} if as_path else {"key": key}
        )
    return record.SerializeToString()


def file_of(records):
    data = bytearray(b":W&B\xe1\xbe\0")
    for rest in records:
        is_first = True
        while rest:
            if (room := BLOCK - len(data) % BLOCK) < 7:
                data += bytes(room)
                room = BLOCK
            part, rest = rest[: room - 7], rest[room - 7 :]
            kind = bytes([(2 if rest else 1) if is_first else (3 if rest else 4)])
            data += struct.pack("<IH", zlib.crc32(kind + part), len(part)) + kind + part
            is_first = False
    return bytes(data)


def parsed(data, cuts=()):
    """The rows, and the count of what was skipped."""
    parser, position, rows = WandbFile(ReadOptions()), 0, []
    for cut in [*sorted(cuts), None]:
        used, batches = parser.parse(data[position : cut and max(cut, position)], final=cut is None)
        position += used
        for batch in batches:
            own = [{} for _ in range(batch.size)]
            for name, column in batch.columns.items():
                for row, value in zip(column.rows.tolist(), column.values.tolist(), strict=True):
                    own[row][name] = repr(value)
            rows += own
    return rows, parser.skipped


def numbers_of(row):
    return {key: repr(float(value)) for key, value in flatten(row).items() if type(value) in (int, float, bool)}


@settings(max_examples=200)
@given(ROWS, st.booleans(), st.lists(st.floats(0, 1), max_size=6))
def test_every_number_is_read_however_the_file_arrives(rows, as_path, shares):
    data = file_of(record_of(row, step, as_path) for step, row in enumerate(rows, 125))
    assert parsed(data, [int(share * len(data)) for share in shares]) == (list(map(numbers_of, rows)), 0)


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_changed_byte_costs_the_rest_of_its_block_and_misreads_nothing(share, flipped):
    rows = [{"loss": step / 7, "text": "x" * 1000} for step in range(200)]
    data = bytearray(file_of(record_of(row, step, True) for step, row in enumerate(rows, 1)))
    place = 7 + int(share * (len(data) - 7))
    data[place] ^= flipped
    kept, skipped = parsed(bytes(data))
    whole = list(map(numbers_of, rows))
    assert kept == [row for row in whole if row in kept]
    assert len(kept) >= len(whole) - BLOCK // 1000 - 2
    assert (skipped > 0) == (len(kept) < len(whole))


def test_labels_are_grouped_in_the_order_of_their_first_appearance():
    labels = np.array([5, 5 + (1 << 16), 5, 9, 5 + (1 << 16)])
    assert [group.tolist() for group in groups(labels)] == [[0, 2], [1, 4], [3]]
