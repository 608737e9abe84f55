"""JSON Lines. Large pieces go through polars; small ones, and the lines that polars refuses, through `json`."""

import io
import re
import sys
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from trainwatch_core import names
from trainwatch_core.common import limits
from trainwatch_core.common.lenient_json import object_in
from trainwatch_core.formats.base import LineFormat, ReadOptions
from trainwatch_core.formats.batch import Batch
from trainwatch_core.formats.crashes import CrashWatcher
from trainwatch_core.formats.jsonl_shape import Bulk, Shape, widen
from trainwatch_core.formats.rows import Rows, event_in

BULK_BYTES = 1 << 18  # a smaller piece is quicker through `json`
_BYTES_WORTH_AN_IMPORT = 3 << 20  # `json` reads this much in the time that importing polars takes
_OBJECT_START = re.compile(r'\{\s*"')
_BARE = re.compile(r"(?<=:) ?(-?(?:nan|inf))(?= ?[,}])")  # as a format string prints them


def _lines_in(head: bytes) -> Iterator[bytes]:
    """One at a time, as the first usually settles it."""
    for piece in io.BytesIO(head):
        yield from piece.splitlines()


def _has_step(fields: Iterable[str]) -> bool:
    return any(names.plain(key) in names.STEP_KEYS for key in fields)


class JsonLines(LineFormat):
    name = "jsonl"
    preference = 10
    piece_bytes = 8 << 20  # polars shares a smaller piece less evenly among its threads
    awaited = 'waiting for a trainer to send JSON lines such as {"step": 1, "loss": 2.3}'
    _bytes_in_large_pieces = 0  # of all logs together

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._shape: Shape = {}
        self._was_clean = True
        self._crashes = CrashWatcher()

    @classmethod
    def evidence_at(cls, head: bytes, options: ReadOptions) -> int | None:
        for number, line in enumerate(_lines_in(head)):
            fields = object_in(line.decode("utf-8-sig", "replace")) if b"{" in line else None
            if fields is None:
                continue
            rows = Rows()
            try:
                rows.add_object(0, fields)
            except ValueError:
                continue
            batch = rows.batch(1)
            losses = [name for name in batch.columns if names.is_loss(name)]
            if batch.events or any(map(names.is_whole_loss, losses)) or "step" in batch.columns:
                return number
            if losses and (_has_step(batch.columns) or "epoch" in batch.columns):
                return number
        return None

    def _can_stand_alone(self, fragment: bytes) -> bool:
        return object_in(fragment.decode(errors="replace")) is not None

    def _whole(self, data: bytes) -> int:
        # An object that is complete needs no newline to prove it.
        cut = super()._whole(data)
        complete = data.endswith(b"}") and object_in(data[cut:].decode(errors="replace")) is not None
        return len(data) if complete else cut

    def _parse_lines(self, lines: bytes, unfinished: bytes) -> list[Batch]:
        rows, is_bulk = Rows(), self._is_worth_polars(len(lines))
        if is_bulk and (bulk := self._bulk_of(lines)):
            self._was_clean = bulk.clean
            for name, (numbers, texts) in bulk.texts.items():
                for row, text in zip(numbers, texts, strict=True):
                    rows.add_text(row, name, text)
            self._add_lines(bulk.refused, rows, learn=True)
            return [rows.batch(bulk.size, bulk.columns)]
        split = lines.splitlines()
        self._add_lines(enumerate(split), rows, learn=is_bulk)
        return [rows.batch(len(split))]

    def _bulk_of(self, lines: bytes) -> Bulk | None:
        from trainwatch_core.formats.jsonl_bulk import read_bulk  # polars is slow to import

        if self._shape and (bulk := read_bulk(lines, self._shape, self._was_clean)):
            return bulk
        # A rare kind of row, such as an evaluation, usually differs from the others in its number of keys.
        known = deepcopy(self._shape)
        kinds = {line.count(b":"): line for line in lines.splitlines()}
        for sample in (*lines[:BULK_BYTES].split(b"\n", 3)[:3], *kinds.values()):
            self._learn(object_in(sample.decode(errors="replace")))
        return None if self._shape == known else read_bulk(lines, self._shape, self._was_clean)

    def _is_worth_polars(self, size: int) -> bool:
        if size < BULK_BYTES:
            return False
        JsonLines._bytes_in_large_pieces += size
        return "polars" in sys.modules or JsonLines._bytes_in_large_pieces >= _BYTES_WORTH_AN_IMPORT

    def _add_lines(self, lines: Iterable[tuple[int, bytes]], rows: Rows, learn: bool) -> None:
        for row, line in lines:
            text = line.decode(errors="replace")
            fields = object_in(text)
            if fields is None and text.startswith("{"):
                fields = object_in(_BARE.sub(r'"\1"', text))
            if fields is None and text.strip():
                self.skipped += 1
                fields = _object_after_junk(text)
                if fields is None and (event := self._crashes.read(text)):
                    rows.add_event(row, event)
            if fields is None:
                continue
            try:
                rows.add_object(row, fields)
            except ValueError:
                self.skipped += 1
                self.complaint = self.complaint or f"objects nest deeper than the limit of {limits.NESTING}"
            if learn:
                self._learn(fields)

    def _learn(self, fields: dict[str, Any] | None) -> None:
        if fields is not None and event_in(fields) is None:
            widen(self._shape, fields)


def _object_after_junk(text: str) -> dict[str, Any] | None:
    """A row that was appended to a torn line, or printed after a progress bar."""
    for attempt, start in enumerate(_OBJECT_START.finditer(text, 1)):
        fields = object_in(text[start.start() :])
        if fields is not None:
            return fields if "event" in fields or _has_step(fields) else None
        if attempt == limits.NESTING:
            break
    return None
