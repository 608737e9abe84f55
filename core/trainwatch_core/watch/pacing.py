"""When the runs are next judged, and so how often the screen is drawn."""

import time

from trainwatch_core.watch.views import Snapshot

_FRAME_SECONDS = 0.14
_FLOODED_FRAME_SECONDS = 0.29  # nobody can follow single steps at hundreds a second
_LOADING_FRAME_SECONDS = 0.6
_FLOOD_RATE = 200
_JUDGING_SHARE = 0.2  # of the time, at most


class Pacer:
    def __init__(self) -> None:
        self._due_at: float | None = None

    def is_due(self, has_whole_run: bool) -> bool:
        if self._due_at is None:  # a frame of the first few rows would only delay that of the whole log
            self._due_at = time.monotonic() + (0 if has_whole_run else _LOADING_FRAME_SECONDS)
        return time.monotonic() >= self._due_at

    def judged(self, seconds_taken: float, frame: Snapshot | None) -> None:
        """Only a `frame` that is drawn holds up the next, so a line that ends a quiet spell is shown at once."""
        frame_seconds = _frame_seconds(frame) if frame else 0
        self._due_at = time.monotonic() + max(frame_seconds, seconds_taken / _JUDGING_SHARE)


def _frame_seconds(snapshot: Snapshot) -> float:
    if snapshot.loaded is not None:
        return _LOADING_FRAME_SECONDS
    rate = sum(run.arrival_rate or 0 for run in snapshot.runs)
    return _FLOODED_FRAME_SECONDS if rate > _FLOOD_RATE else _FRAME_SECONDS
