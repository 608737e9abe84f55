"""Plays a recorded log back, line by line, for the demo."""

import time

from trainwatch_core.sources.buffered import BufferedSource


class Replay(BufferedSource):
    """Gives the first `head_start` lines at once, then `lines_per_second`."""

    def __init__(self, name: str, recording: bytes, head_start: int, lines_per_second: float) -> None:
        super().__init__(name, None)
        self._lines = recording.splitlines(keepends=True)
        self._head_start = head_start
        self._pace = lines_per_second
        self._started = time.monotonic()
        self._played = 0

    def _receive(self) -> bytes:
        due = min(len(self._lines), self._head_start + int((time.monotonic() - self._started) * self._pace))
        played, self._played = self._played, due
        self.ended = due == len(self._lines)
        return b"".join(self._lines[played:due])

    def close(self) -> None:
        """There is nothing to release."""
