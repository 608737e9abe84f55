"""The console as a log format."""

import re
from collections import defaultdict

from trainwatch_core import names
from trainwatch_core.formats.base import LineFormat, ReadOptions
from trainwatch_core.formats.batch import LINE, Batch
from trainwatch_core.formats.console.split_text import SplitText
from trainwatch_core.formats.transcript import Transcript

_TAIL_HEADER = re.compile(rb"==> (?<![^\n]....)([^\s<>./]*[./][^\s<>]*) <==\r?$", re.MULTILINE)
_WHOLE_BAR = re.compile(rb"\[[\d:]+<[\d:?]+, [^,\]]+\] *$")
_LONGEST_BAR = 2000
_EVIDENCE_BYTES = 1 << 14


class ConsoleLog(LineFormat):
    name = "console"
    preference = 90
    is_console = True
    reads_ahead = False
    piece_bytes = 1 << 20

    def __init__(self, options: ReadOptions) -> None:
        from trainwatch_core.formats.console.reader import ConsoleReader  # most logs never need its 30 ms of patterns
        from trainwatch_core.formats.console.templates import Templates

        super().__init__(options)
        self._templates = Templates(options.step_key)
        self.transcript: Transcript = Transcript(self._templates.marks_in)
        self._line = 0
        self._run: str | None = None  # the file that `tail` last named
        self._readers: dict[str | None, ConsoleReader] = defaultdict(lambda: ConsoleReader(self._templates, options))

    @classmethod
    def evidence_at(cls, head: bytes, options: ReadOptions) -> int | None:
        parser, position = cls(options), 0
        while position < len(head):
            used, batches = parser.parse(head[position : position + _EVIDENCE_BYTES], final=False)
            position += used or _EVIDENCE_BYTES
            if (line := _first_telling_line(batches)) is not None:
                return line
        return _first_telling_line(parser._finish())

    def successor(self) -> "ConsoleLog":
        successor = ConsoleLog(self.options)
        successor._templates = self._templates
        successor.transcript, successor._line = self.transcript, self.transcript.newlines
        return successor

    def parse(self, data: bytes, final: bool) -> tuple[int, list[Batch]]:
        from trainwatch_core.formats.console.doubts import doubts_of

        used, batches = super().parse(data, final)
        unfinished = data[used : used + _LONGEST_BAR].lstrip(b"\r").replace(b"\0", b"")
        self.transcript.append(data[:used].replace(b"\0", b""), unfinished)
        reader = self._readers[self._run]
        if final:
            batches += self._finish()
        elif _WHOLE_BAR.search(unfinished) and not self.options.pattern:  # a report may be waiting for its count
            reader.glimpse(SplitText(unfinished))
            batches += reader.take_rows(self._run)
        self.progress = reader.progress if self._run is None else None
        self.doubts = tuple(dict.fromkeys(doubt for reader in self._readers.values() for doubt in doubts_of(reader)))
        return used, batches

    def _can_stand_alone(self, fragment: bytes) -> bool:
        return True

    def _whole(self, data: bytes) -> int:
        return super()._whole(data.rstrip(b"\r"))  # half of a CRLF would pass for a redraw

    def _parse_lines(self, lines: bytes, unfinished: bytes) -> list[Batch]:
        batches, position = [], 0
        for header in _TAIL_HEADER.finditer(lines):
            batches += self._read(lines[position : header.start()])
            self._run, position = header[1].decode(errors="replace"), header.end()
        return batches + self._read(lines[position:])

    def _read(self, text: bytes) -> list[Batch]:
        if text:
            self._readers[self._run].read(SplitText(text), self._line)
            self._line += text.count(b"\n")
        return self._readers[self._run].take_rows(self._run)

    def _finish(self) -> list[Batch]:
        batches = []
        for run, reader in self._readers.items():
            reader.finish()
            batches += reader.take_rows(run)
        return batches


def _first_telling_line(batches: list[Batch]) -> int | None:
    for batch in batches:
        telling = [name for name in batch.columns if names.classify(name).role in ("loss", "reward")]
        if telling:
            return int(batch.columns[LINE].values[min(batch.columns[name].rows[0] for name in telling)])
    return None
