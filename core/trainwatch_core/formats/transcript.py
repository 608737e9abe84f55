"""The text of a console as a terminal would leave it, kept so that a week of it needs little memory."""

import re
import tempfile
import threading
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from typing import IO, Literal, NamedTuple

from trainwatch_core.common.secrets import masked_text

_ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,999}(?:\x07|\x1b\\))"
ANSI = re.compile(_ESCAPES + r"|\x08+")
ANSI_BYTES = re.compile(_ESCAPES.encode())
_BLOCK_BYTES = 1 << 16
_BYTES_IN_MEMORY = 8 << 20  # older text goes to a temporary file that has no name
_SHOWN_CHARACTERS = 2000
_KEPT_OF_A_LINE = 1 << 14
_BLOCKS_AT_HAND = 8


class Marked(NamedTuple):
    """Characters of a line that were read as a number."""

    start: int
    end: int
    part: Literal["step", "metric"]


class Transcript:
    """One thread appends while others read."""

    def __init__(self, marks_in: Callable[[str], list[Marked]] = lambda text: []) -> None:
        self.marks_in = marks_in
        self.size = 0
        self.newlines = 0
        self._lock = threading.Lock()
        self._store = _Store()
        self._first_lines = [0]  # of each block, and of the recent lines
        self._recent = b""  # whole lines that have yet to fill a block
        self._open = b""  # what is drawn on the line that has not ended
        self._unfinished = b""
        self._stored_lines = lru_cache(_BLOCKS_AT_HAND)(lambda block: self._store.get(block).split(b"\n"))

    @property
    def line_count(self) -> int:
        return self.newlines + bool(self._open or self._unfinished)

    def append(self, data: bytes, unfinished: bytes = b"") -> None:
        """`unfinished` is shown for now, and will be appended later."""
        whole, newline, rest = (self._open + data).rpartition(b"\n")
        if b"\r" in whole:
            whole = b"\n".join([_last_drawn(line) if b"\r" in line else line for line in whole.split(b"\n")])
        whole += newline
        with self._lock:
            self.size += len(data)
            self.newlines += whole.count(b"\n")
            self._open = _last_drawn(rest)[:_KEPT_OF_A_LINE] + (b"\r" if rest.endswith(b"\r") else b"")
            self._unfinished = unfinished
            self._recent = self._stow(self._recent + whole)

    def _stow(self, text: bytes) -> bytes:
        start = 0
        while end := text.find(b"\n", start + _BLOCK_BYTES) + 1:
            self._store.add(text[start:end])
            self._first_lines.append(self._first_lines[-1] + text.count(b"\n", start, end))
            start = end
        return text[start:]

    def line(self, number: int) -> str:
        """Without colours or secrets, and with the last of any redraws."""
        with self._lock:
            block = bisect_right(self._first_lines, number) - 1
            place = number - self._first_lines[block]
            lines = self._stored_lines(block) if block < len(self._store) else self._newest().split(b"\n", place + 1)
        text = lines[place][:_KEPT_OF_A_LINE] if place < len(lines) else b""
        return masked_text(_as_text(text))[:_SHOWN_CHARACTERS].expandtabs()

    def _newest(self) -> bytes:
        return self._recent + _last_drawn(self._open + self._unfinished)

    def find(self, wanted: str, start: int, backward: bool, is_wanted: Callable[[], bool] = lambda: True) -> int | None:
        """The nearest line from `start` on, or back, that has this text in any letter case. It may take seconds."""
        wanted = wanted.lower()
        block = bisect_right(self._first_lines, max(0, start)) - 1
        while 0 <= block < len(self._first_lines) and is_wanted():
            with self._lock:
                first = self._first_lines[block]
                data = self._store.get(block) if block < len(self._store) else self._newest()
            text = _as_text(data).lower()
            if wanted in text:
                found = [number for number, line in enumerate(text.split("\n"), first) if wanted in line]
                if ahead := [number for number in found if (number <= start if backward else number >= start)]:
                    return ahead[-1] if backward else ahead[0]
            block += -1 if backward else 1
        return None


def _as_text(data: bytes) -> str:
    text = data.decode(errors="replace")
    return ANSI.sub("", text) if "\x1b" in text or "\x08" in text else text


def _last_drawn(line: bytes) -> bytes:
    end = len(line)
    while end > 0:
        start = line.rfind(b"\r", 0, end) + 1
        piece = line[start:end]
        if (ANSI_BYTES.sub(b"", piece) if b"\x1b" in piece else piece).strip():
            return piece
        end = start - 1
    return b""


class _Store:
    """Blocks of text: the first in memory, and the rest in a temporary file for as long as that can be written."""

    def __init__(self) -> None:
        self._blocks: list[bytes | tuple[int, int]] = []  # each is itself, or its place and size in the file
        self._bytes_in_memory = 0
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._blocks)

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def add(self, block: bytes) -> None:
        place = self._write(block) if self._bytes_in_memory >= _BYTES_IN_MEMORY else None
        self._blocks.append(block if place is None else (place, len(block)))
        self._bytes_in_memory += len(block) if place is None else 0

    def _write(self, block: bytes) -> int | None:
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lasts as long as we do
            place = self._file.seek(0, 2)
            return place if self._file.write(block) == len(block) else None
        except OSError:
            return None

    def get(self, index: int) -> bytes:
        block = self._blocks[index]
        if isinstance(block, bytes):
            return block
        assert self._file
        self._file.seek(block[0])
        return self._file.read(block[1])
