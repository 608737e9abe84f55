"""The prefix that something puts before every line of a job: a timestamp, a container's name, a logger's header.

No list of them could be complete. But Python indents a traceback's frames by two spaces, so whatever stands before
those, and before the traceback's first line too, is the margin.
"""

import re

TRACEBACK = "Traceback (most recent call last)"

_WIDEST = 200
_MOST_REMEMBERED = 8  # several containers or hosts may print in turns
_FRAME = re.compile(r'File "[^"]{1,500}", line \d')
_FRAME_INDENT = "  "
_VARYING = re.compile(r"( *\d+)")  # a number, with its padding


class Margins:
    def __init__(self) -> None:
        self._patterns: list[re.Pattern[str]] = []
        self._first_line = ""  # of the latest traceback, as far as its margin could reach

    def split(self, line: str) -> tuple[str, str]:
        """The margin, which may be empty, and the rest of the line."""
        if (start := line.find(TRACEBACK)) >= 0:
            self._first_line = line[:start][:_WIDEST] + line[:start][-_WIDEST:]
        elif self._first_line and (frame := _FRAME.search(line, 0, 4 * _WIDEST)):
            self._learn(line[: frame.start()].removesuffix(_FRAME_INDENT))
        width = max((found.end() for pattern in self._patterns if (found := pattern.match(line))), default=0)
        return line[:width], line[width:]

    def _learn(self, margin: str) -> None:
        if not margin.strip() or len(margin) > _WIDEST or any(known.fullmatch(margin) for known in self._patterns):
            return
        texts = _VARYING.split(margin)[::2]
        pattern = re.compile(r" *+\d++".join(map(re.escape, texts)))
        if pattern.search(self._first_line):
            self._patterns = [*self._patterns, pattern][-_MOST_REMEMBERED:]
