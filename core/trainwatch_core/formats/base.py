"""What every log format offers, and the handling of lines that the text formats share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from trainwatch_core.common import limits
from trainwatch_core.formats.batch import Batch
from trainwatch_core.formats.cut_numbers import RECENT_BYTES, ends_in_a_cut_number
from trainwatch_core.formats.holes import damaged_lines
from trainwatch_core.formats.transcript import Transcript

PIECE_BYTES = 4 << 20
_LINE_END = re.compile(rb"[\r\n]")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_USUAL_LINE_BYTES = 100  # until a whole line has been seen


@dataclass(frozen=True)
class ReadOptions:
    step_key: str | None = None
    pattern: re.Pattern[str] | None = None


@dataclass(frozen=True)
class BarProgress:
    """How far a progress bar says that training has come, which may be beyond the last row."""

    step: int
    total: int | None


class Format(ABC):
    name: str
    preference = 50  # where a job writes several formats, the lowest gives the curves
    is_text = True  # such a format is given UTF-8, however the file was saved
    is_console = False  # it is what the job printed, so it may tell how the job ended though it holds no metrics
    reads_ahead = True  # parsing releases the interpreter, so it is worth a second thread
    piece_bytes = PIECE_BYTES  # as much as can be parsed without holding up the screen
    longest_unit = limits.LINE_BYTES
    awaited: str | None = None  # what to tell someone whose source is still empty

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.skipped = 0
        self.total_steps: int | None = None  # where the file states it outside its rows
        self.complaint: str | None = None  # why the first skipped line was skipped, where that can be told
        self.settings: Mapping[str, object] = {}  # nested and unmasked; replace the mapping, never change it
        self.run_name: str | None = None
        self.doubts: tuple[str, ...] = ()  # what was guessed or left unread, and how to settle it
        self.transcript: Transcript | None = None
        self.progress: BarProgress | None = None
        self.has_samples = False  # text, images or histograms lie among its rows

    @classmethod
    @abstractmethod
    def evidence_at(cls, head: bytes, options: ReadOptions) -> int | None:
        """The line at which the start of a file shows itself to be a training log in this format."""

    def successor(self) -> "Format":
        """The parser for a file that has replaced this one."""
        return type(self)(self.options)

    def hole_in(self, data: bytes) -> int:
        """Where bytes begin that a network file system has yet to fill in, or -1."""
        return data.find(b"\0")

    @abstractmethod
    def parse(self, data: bytes, final: bool) -> tuple[int, list[Batch]]:
        """How many bytes were used, and their rows. The rest is offered again, unless `final` says it is complete."""


class LineFormat(Format):
    """A format whose unit is a line, ended by LF, CRLF or CR."""

    _discarding = False
    _recent = b""  # the end of what has been parsed
    _lost_bytes = 0  # in holes, and not yet counted as lines
    _line_bytes: float = _USUAL_LINE_BYTES

    def parse(self, data: bytes, final: bool) -> tuple[int, list[Batch]]:
        if self._discarding:
            end = _LINE_END.search(data)
            self._discarding = end is None
            return end.end() if end else len(data), []
        cut = len(data) if final else self._whole(data)
        if cut == 0 and len(data) >= limits.LINE_BYTES:
            return self._pass_over_long_line(data), []
        lines = data[:cut].removeprefix(_BYTE_ORDER_MARK)
        if final:
            lines = self._without_cut_number(lines)
        self._recent = (self._recent + lines[-RECENT_BYTES:])[-RECENT_BYTES:]
        if b"\0" in lines:
            lines = self._without_holes(lines)
        elif len(lines) < PIECE_BYTES >> 4 and (count := lines.count(b"\n")):
            self._line_bytes = len(lines) / count
        return cut, self._parse_lines(lines, data[cut:]) if lines else []

    def _without_cut_number(self, lines: bytes) -> bytes:
        whole = self._whole(lines)
        recent = self._recent + lines[max(0, whole - RECENT_BYTES) : whole]
        if not ends_in_a_cut_number(lines[whole:], recent[-RECENT_BYTES:]):
            return lines
        self.skipped += 1
        return lines[:whole]

    def _pass_over_long_line(self, data: bytes) -> int:
        if (last_nul := data.rfind(b"\0")) > 0:  # a long hole: one NUL is left, to mark the line that follows
            self._lost_bytes += last_nul
            return last_nul
        self.skipped += 1
        self.complaint = self.complaint or f"a line is longer than the limit of {limits.LINE_BYTES >> 20} MiB"
        self._discarding = True
        return len(data)

    def _without_holes(self, lines: bytes) -> bytes:
        """The lines that a hole swallowed are counted as skipped, going by the length of the others."""
        kept, lost, position = [], [], 0
        for start, end in damaged_lines(lines):
            before, _, rest = lines[start:end].partition(b"\0")
            sound = [part for part in (before, rest.rpartition(b"\0")[2]) if part and self._can_stand_alone(part)]
            kept += [lines[position:start], b"\r".join(sound)]
            lost.append(end - start - sum(map(len, sound)))
            position = end
        whole = b"".join([*kept, lines[position:]])
        if (count := whole.count(b"\n") - len(lost)) > 0:
            self._line_bytes = len(whole) / count
        lost[0], self._lost_bytes = lost[0] + self._lost_bytes, 0
        self.skipped += sum(max(1, round(size / self._line_bytes)) for size in lost)
        return whole

    def _can_stand_alone(self, fragment: bytes) -> bool:
        """Whether what lies on one side of a hole can be read without the rest of its line."""
        return False

    def _whole(self, data: bytes) -> int:
        """The length of the complete lines at the start of `data`."""
        newline = data.rfind(b"\n")
        return max(newline, data.rfind(b"\r", newline + 1)) + 1

    @abstractmethod
    def _parse_lines(self, lines: bytes, unfinished: bytes) -> list[Batch]: ...
