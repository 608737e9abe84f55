"""A byte stream with a format: a file, a pipe or a socket."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property

import numpy as np

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.formats.base import PIECE_BYTES, Format, ReadOptions
from trainwatch_core.formats.batch import Batch, Column
from trainwatch_core.formats.holes import HoleWait, without_damaged_lines
from trainwatch_core.formats.registry import DEFAULT_FORMAT, EXPECTED, HEAD_BYTES, binary_format, likeliest, recognise
from trainwatch_core.inputs.base import Input, Reading
from trainwatch_core.inputs.text import Utf8Text
from trainwatch_core.sources.base import Source

_ABANDONED_SECONDS = 86_400  # after this, a last line will not get its newline
_READ_AHEAD = ThreadPoolExecutor(1, "read-ahead")
_PIECES_AHEAD = 2
_LONG_HEAD_BYTES = 1 << 14  # a longer head is looked at again only when a piece has one of the words below
_TELLING_WORDS = (b"loss", b"step", b"epoch", b"event")


class LogInput(Input):
    """While the caller works on one piece of a long file, the next few are parsed on another thread."""

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        following: bool,
        known: type[Format] | None = None,
        piece_bytes: int | None = None,
    ) -> None:
        """With `piece_bytes` it reads that little at a time, and nothing ahead."""
        self.name = source.name
        self.has_history = source.has_history
        self._source = source
        self._reads_ahead = source.has_history and piece_bytes is None
        self._reader = _PieceReader(source, options, following, known, piece_bytes)  # of whichever thread is reading
        self._ahead: deque[Future[Reading | None]] = deque()
        self._has_more = False  # as of the latest piece, which may not have been taken yet

    def read(self) -> Reading:
        reading = None
        while self._ahead and reading is None:
            reading = self._ahead.popleft().result()
        reading = reading or self._read_piece()
        while reading.has_more and self._has_more and len(self._ahead) < _PIECES_AHEAD:
            self._ahead.append(_READ_AHEAD.submit(lambda: self._read_piece() if self._has_more else None))
        return reading

    def _read_piece(self) -> Reading:
        try:
            reading = self._reader.read()
        except TrainwatchError:
            self._has_more = False
            raise
        self._has_more = reading.has_more and self._reads_ahead and self._reader.parser.reads_ahead
        return reading

    def discard(self) -> None:
        if not self.has_history:  # the writer of a pipe must never be left waiting
            self._source.consume(len(self._source.peek(PIECE_BYTES)))

    def close(self) -> None:
        wait([piece for piece in self._ahead if not piece.cancel()])
        self._source.close()


class _PieceReader:
    """Until the bytes show their format it reads them as the likeliest, and starts again if that proves wrong."""

    def __init__(
        self, source: Source, options: ReadOptions, following: bool, known: type[Format] | None, piece_bytes: int | None
    ) -> None:
        self._chosen_piece_bytes = piece_bytes
        self._source = source
        self._options = options
        self._following = following
        self._known = known
        self._kind = known or DEFAULT_FORMAT  # of the parser, which is not made before it is needed
        self._generation = source.generation
        self._has_read = False
        self._begin()

    @cached_property
    def parser(self) -> Format:
        return self._kind(self._options)

    def _begin(self) -> None:
        self._head: bytes | None = None if self._known else b""  # kept only while the format is in doubt
        self._again = b""  # consumed bytes that a new parser has yet to see
        self._text = Utf8Text(self._source)
        self._holes = HoleWait()
        self._growth = 1  # of the pieces, while one holds no whole line or record
        self._stuck_on: tuple[bytes, bool] | None = None

    @property
    def _piece_bytes(self) -> int:
        return (self._chosen_piece_bytes or self._kind.piece_bytes) * self._growth

    def read(self) -> Reading:
        source = self._source
        raw = source.peek(self._piece_bytes)
        rewound = source.generation != self._generation
        if rewound:
            self._generation = source.generation
            self.parser = self.parser.successor()
            self._begin()
        final = self._is_final()
        data = self._text.of(raw) if self._holds_text(raw) else raw
        is_stuck = (data, final) == self._stuck_on and not self._holes.is_waiting and not source.backlog
        must_flush = final and self._kind.is_console  # its last reports may be waiting for what follows them
        if is_stuck or not (data or self._again or must_flush):
            return self._reading([], 0, rewound, has_more=False)
        rewound |= self._choose_format(data, final)
        try:
            used, batches = self._parse(data, final)
        except TrainwatchError as error:
            raise TrainwatchError(f"{source.name}: {error}") from error
        self._consume(data, used)
        self._stuck_on = None if used else (data, final)
        has_more = bool(source.backlog) and bool(used or not self._holes.is_waiting)
        self._resize_pieces(is_starved=has_more and not used)
        return self._reading(batches, used, rewound, has_more)

    def _reading(self, batches: list[Batch], size: int, rewound: bool, has_more: bool) -> Reading:
        source, parser = self._source, self.parser
        return Reading(
            format=parser.name,
            batches=tuple(batches),
            size=size,
            rewound=rewound,
            backlog=source.backlog,
            has_more=has_more,
            has_ended=source.ended,
            last_write=source.last_write,
            skipped=parser.skipped,
            settings=parser.settings,
            run_name=parser.run_name,
            transcript=parser.transcript,
            progress=parser.progress,
            has_samples=parser.has_samples,
            doubts=parser.doubts,
            notice=source.notice,
            complaint=parser.complaint or (EXPECTED if self._has_read else parser.awaited or EXPECTED),
        )

    def _is_final(self) -> bool:
        source = self._source
        if source.backlog:
            return False
        if not source.has_history:
            return source.ended
        return not self._following or time.time() - (source.last_write or time.time()) > _ABANDONED_SECONDS

    def _holds_text(self, raw: bytes) -> bool:
        if self._head is None:
            return self._kind.is_text
        return binary_format(self._head + raw[:HEAD_BYTES], self._options) is None

    def _choose_format(self, data: bytes, final: bool) -> bool:
        """Whether bytes that were read as one format must now be read as another."""
        earlier = self._head
        if earlier is None:
            return False
        if len(earlier) > _LONG_HEAD_BYTES and not any(map(data.lower().__contains__, _TELLING_WORDS)):
            return False
        head = earlier + data
        found = binary_format(head[:HEAD_BYTES], self._options)
        if found is None:
            head = without_damaged_lines(head)[:HEAD_BYTES]
            found = recognise(head + b"\n" if final else head, self._options)
        if found:
            self._head = None
        kind = found or likeliest(head or data.lstrip(b"\0"))
        if kind is self._kind:
            return False
        self._kind, self.parser, self._again = kind, kind(self._options), earlier
        return bool(earlier)

    def _parse(self, data: bytes, final: bool) -> tuple[int, list[Batch]]:
        source, settled = self._source, data
        if self._following and source.last_write:
            settled = self._holes.before(data, self.parser.hole_in(data), source.last_write, not source.backlog)
        used, batches = self.parser.parse(self._again + settled, final and len(settled) == len(data))
        if self.parser.total_steps and batches and batches[-1].size:
            batches[-1].add("total_steps", Column(np.array([0]), np.array([float(self.parser.total_steps)])))
        seen_again = min(used, len(self._again))
        self._again = self._again[used:]
        return used - seen_again, batches

    def _consume(self, data: bytes, used: int) -> None:
        if not used:
            return
        self._text.consume(used)
        self._has_read = True
        if self._head is not None:
            self._head += data[:used].lstrip(b"\0")
            if len(self._head) >= HEAD_BYTES:
                self._head = None

    def _resize_pieces(self, is_starved: bool) -> None:
        """A piece that holds no whole line or record must grow."""
        if not is_starved:
            self._growth = self._growth if self._stuck_on else 1
        elif self._piece_bytes < self.parser.longest_unit:
            self._growth *= 2
        else:
            limit = self.parser.longest_unit >> 20
            raise TrainwatchError(f"{self._source.name}: one record is larger than the limit of {limit} MiB")
