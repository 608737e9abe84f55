"""Shows the crash watcher the few lines that it needs."""

from typing import NamedTuple

from trainwatch_core.formats.batch import Event
from trainwatch_core.formats.console.line import LONGEST_LINE, without_prefix
from trainwatch_core.formats.console.split_text import NESTED, SplitText
from trainwatch_core.formats.crashes import CrashWatcher


class CrashLine(NamedTuple):
    event: Event
    piece: int
    line: int
    rank: int | None


class CrashFinder:
    def __init__(self) -> None:
        self._watcher = CrashWatcher()

    def find(self, pieces: SplitText, clued: list[int], first_line: int) -> list[CrashLine]:
        """Reads the pieces that have a clue, and those that follow for as long as a report of an error goes on."""
        found, index = [], 0
        for clue in [*clued, len(pieces)]:
            while index <= clue and index < len(pieces):
                if not self._watcher.is_mid_report and index < clue:
                    index = clue
                    continue
                if crash := self.read(pieces.piece(index), index, first_line + int(pieces.lines[index])):
                    found.append(crash)
                index += 1
        return found

    def read(self, text: str, piece: int, line: int) -> CrashLine | None:
        text = text[:LONGEST_LINE].replace(NESTED, "")
        if not text.strip():
            return None
        bare, rank = without_prefix(text)
        event = self._watcher.read(text, rank, prefix_width=len(text) - len(bare))
        return CrashLine(event, piece, line, rank) if event else None
