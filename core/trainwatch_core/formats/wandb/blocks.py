"""The framing of a `.wandb` file: blocks of 32 KiB, which hold checksummed chunks, which join into records."""

from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np

from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.formats.spans import checksums, joined, numbers_at

MAGIC = b":W&B\xe1\xbe"
_FILE_HEADER_BYTES = 7
_BLOCK_BYTES = 1 << 15
_LENGTH_AT, _KIND_AT, _HEADER_BYTES = 4, 6, 7  # a chunk opens with its checksum, which covers the kind and the payload
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


class Records(NamedTuple):
    used: int  # of the bytes that were given
    damaged: int  # stretches that were passed over
    joined: bytes
    stops: Ints

    def each(self) -> list[bytes]:
        return [self.joined[start:stop] for start, stop in pairwise([0, *self.stops.tolist()])]


class _Chunks(NamedTuple):
    headers: Ints
    stops: Ints
    blocks: Ints  # which one each lies in


def records_in(data: bytes, offset: int, final: bool) -> Records:
    """The whole records in bytes that lie at this offset of the file. After damage it goes on at the next block."""
    records = _whole_records(data, offset) if len(data) >= _HEADER_BYTES else Records(0, 0, b"", np.empty(0, np.int64))
    is_cut_short = final and data[records.used :].strip(b"\0")
    return records._replace(used=len(data), damaged=records.damaged + 1) if is_cut_short else records


def _whole_records(data: bytes, offset: int) -> Records:
    borders = np.arange(_BLOCK_BYTES - offset % _BLOCK_BYTES, len(data) + 1, _BLOCK_BYTES)
    # The rest of the last block may yet be written.
    block_starts = np.append(0 if offset else _FILE_HEADER_BYTES, borders)
    chunks = _sound_chunks(data, block_starts, np.append(borders, len(data)))
    reached = block_starts.copy()
    np.maximum.at(reached, chunks.blocks, chunks.stops)
    damage_before = np.append(0, np.cumsum(borders - reached[:-1] >= _HEADER_BYTES))  # each block

    kinds, damage = numbers_at(data, chunks.headers + _KIND_AT, "u1"), damage_before[chunks.blocks]
    opens, closes = (kinds == _WHOLE) | (kinds == _FIRST), (kinds == _WHOLE) | (kinds == _LAST)
    firsts, lasts = _stretches(opens, closes, damage)
    is_whole = opens[firsts] & closes[lasts]
    kept = is_whole.repeat(lasts + 1 - firsts)
    starts, stops = chunks.headers[kept] + _HEADER_BYTES, chunks.stops[kept]
    may_go_on = len(firsts) and opens[firsts[-1]] and not closes[-1] and damage[-1] == damage_before[-1]
    used = int(chunks.headers[firsts[-1]] if may_go_on else reached[-1])
    return Records(used, int(damage_before[-1]), joined(data, starts, stops), np.cumsum(stops - starts)[closes[kept]])


def _stretches(opens: Mask, closes: Mask, damage_before: Ints) -> tuple[Ints, Ints]:
    """The first and last chunk of each record, or of each piece of one that damage has left."""
    begins, ends = opens.copy(), np.ones(len(opens), bool)
    begins[:1] = True
    begins[1:] |= closes[:-1] | (np.diff(damage_before) > 0)
    ends[:-1] = begins[1:]
    return np.flatnonzero(begins), np.flatnonzero(ends)


def _sound_chunks(data: bytes, block_starts: Ints, block_stops: Ints) -> _Chunks:
    """Those of each block up to the first that is incomplete or damaged."""
    headers = _headers(data, block_starts, block_stops)
    blocks = np.searchsorted(block_starts, headers, "right") - 1
    stops = headers + _HEADER_BYTES + numbers_at(data, headers + _LENGTH_AT, "<u2")
    fits = stops <= block_stops[blocks]
    headers, stops, blocks = headers[fits], stops[fits], blocks[fits]
    is_sound = checksums(data, headers + _KIND_AT, stops, crc32) == numbers_at(data, headers, "<u4")
    is_before_damage = np.maximum.accumulate(np.where(is_sound, -1, blocks)) < blocks
    return _Chunks(headers[is_before_damage], stops[is_before_damage], blocks[is_before_damage])


def _headers(data: bytes, positions: Ints, block_stops: Ints) -> Ints:
    """Where each length says that the next chunk is, followed through all blocks at once."""
    found, latest = [positions[:0]], block_stops - _HEADER_BYTES
    while len(positions):
        fields = numbers_at(data, positions + _LENGTH_AT - 1, "<u4") >> 8  # the length and the kind
        goes_on = (positions <= latest) & (fields != 0)
        positions, latest = positions[goes_on], latest[goes_on]
        found.append(positions)
        positions = positions + _HEADER_BYTES + (fields[goes_on] & 0xFFFF)
    return np.sort(np.concatenate(found))
