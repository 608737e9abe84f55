"""What CSV and JSON files share: their text is streamed, perhaps through a decompressor, and has no schema."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from trainwatch_core.common.decoding import encoding_of
from trainwatch_core.inspection.files import FileError, stamp_of_content
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.tables.table import reading_table

MOST_LINE_BYTES = 64_000_000  # also what a compressed line may expand to
BLOCK_BYTES = 4_000_000
ARROW_TASK_BYTES = 1 << 20  # Arrow parses the parts of a block on several cores, and no row may be longer than one
_FIRST_BLOCK_BYTES = 250_000  # blocks grow from this, so that the first rows come at once
_CELLS_IN_A_BLOCK = 2_000_000
_LINE_BYTES = 1 << 16  # read at a time in search of a line's end
_SAMPLE_BYTES = 4_000_000
_GLANCE_BYTES = 3_500_000
_CODECS = {".gz": "gzip", ".zst": "zstd"}
_NOT_ASCII = bytes(range(128, 256))
_LINE_FEED, _CARRIAGE_RETURN = b"\n\r"

Item = TypeVar("Item")


class TextFile:
    def __init__(self, path: Path) -> None:
        self.path, self.size_bytes = path, stamp_of_content(path).size
        self.codec = _CODECS.get(path.suffix.lower())
        with self._bytes() as (_, content):
            sample = content.read(_SAMPLE_BYTES)
        if len(sample) == _SAMPLE_BYTES and b"\0" not in sample:
            sample = sample.rstrip(_NOT_ASCII)  # half a character would not be UTF-8
        self._encoding = encoding_of(sample)
        self.head = sample.decode(self._encoding).removeprefix("\ufeff")
        self._mark = codecs.BOM_UTF8 if sample.startswith(codecs.BOM_UTF8) else b""

    @property
    def facts(self) -> tuple[tuple[str, str], ...]:
        return (("Compression", self.codec),) if self.codec else ()

    @contextmanager
    def _bytes(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        with reading_table(self.path, self.codec or "text"), self.path.open("rb") as stored:
            yield stored, pa.CompressedInputStream(stored, self.codec) if self.codec else stored

    @contextmanager
    def open(self) -> Iterator["TextStream"]:
        with self._bytes() as (stored, content):
            content.read(len(self._mark))
            if self._encoding != "utf_8":
                content = pa.transcoding_input_stream(pa.input_stream(content), self._encoding, "utf_8")
            yield TextStream(self, stored, content)


@dataclass(frozen=True)
class LineBlock:
    """Whole lines in UTF-8."""

    content: bytes
    first_line: int  # counted from 1
    line_starts: np.ndarray


class TextStream:
    """A file's text as bytes of UTF-8, which nobody has checked."""

    def __init__(self, file: TextFile, stored: BinaryIO, content: BinaryIO) -> None:
        self.file, self._stored, self._content = file, stored, content
        self.lines_given = 0
        self.share_read = 1.0  # less, once a glance has stopped short
        self.bytes_read = 0
        self._waiting = b""  # read, and not given yet from `_place` on
        self._place = 0

    def read(self, most: int) -> bytes:
        """For a reader that does not go by lines."""
        content = self._content.read(most)
        self.bytes_read += len(content)
        return content

    def block(self, cells_in_a_row: int) -> LineBlock | None:
        """The next lines. Rows with many cells come fewer at a time, because absent cells take memory too."""
        wanted = min(BLOCK_BYTES, max(_FIRST_BLOCK_BYTES, self.bytes_read))
        self._waiting = self._waiting[self._place :]
        self._waiting += self.read(wanted) if len(self._waiting) < wanted // 2 else b""
        self._place = 0
        ends = _line_ends(self._waiting)[: max(1, _CELLS_IN_A_BLOCK // max(1, cells_in_a_row))]
        first_line = self.lines_given + 1
        if not ends.size:
            line = self.line()
            return LineBlock(line, first_line, np.zeros(1, np.intp)) if line else None
        self._place = int(ends[-1])
        self.lines_given += ends.size
        return LineBlock(self._waiting[: self._place], first_line, np.concatenate([[0], ends[:-1]]))

    def line(self) -> bytes:
        """With its ending. Empty at the end of the file."""
        span = 256
        while not (ends := _line_ends(self._waiting[self._place : self._place + span])).size:
            if span > MOST_LINE_BYTES:
                raise FileError(
                    self.file.path, f"line {self.lines_given + 1:,} is over the limit of {MOST_LINE_BYTES:,} bytes"
                )
            if self._place + span >= len(self._waiting):
                more = self.read(max(_LINE_BYTES, span))
                if not more:
                    break
                self._waiting, self._place = self._waiting[self._place :] + more, 0
            span = min(2 * span, MOST_LINE_BYTES + 1)
        line = self._waiting[self._place : self._place + (int(ends[0]) if ends.size else span)]
        self._place += len(line)
        self.lines_given += bool(line)
        return line

    def surveyed(self, chunks: Iterable[Item], glance: bool, progress: Progress) -> Iterator[Item]:
        """The chunks of a first reading, which tells its progress. A glance ends early in a large file."""
        progress.begin(self.file.size_bytes)
        told = 0
        for chunk in chunks:
            yield chunk
            position = self._stored.tell()
            progress.advance(position - told)
            told = position
            bytes_given = self.bytes_read - (len(self._waiting) - self._place)
            if glance and bytes_given >= _GLANCE_BYTES:
                stored_given = min(position, self.file.size_bytes - 1) * bytes_given / self.bytes_read
                self.share_read = stored_given / self.file.size_bytes
                return


def _line_ends(content: bytes) -> np.ndarray:
    """The place after each LF, CRLF or lone CR. A CR at the very end is left until it is known what follows."""
    codes = np.frombuffer(content, np.uint8)
    is_end = codes == _LINE_FEED
    if b"\r" in content:
        is_end[:-1] |= (codes[:-1] == _CARRIAGE_RETURN) & ~is_end[1:]
    return np.flatnonzero(is_end) + 1
