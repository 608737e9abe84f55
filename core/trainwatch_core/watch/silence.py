"""Whether a log that tells of no ending has been silent for too long to be that of a running job."""

from collections.abc import Sequence

import numpy as np

from trainwatch_core.runs.keys import attempt_of
from trainwatch_core.runs.rows import EARLIEST_TIME
from trainwatch_core.runs.run import Run
from trainwatch_core.watch.input_reader import InputReader

_SHORTEST_SECONDS = 600
_PATIENCE = 5  # times the longest gap between its rows
_ROWS_FOR_GAPS = 10_000
_TIME_ZONE_SECONDS = 26 * 3600  # a printed time does not say its zone


def is_recorded(run: Run) -> bool:
    """The Recorder writes an ending whenever it can, so the lack of one means something."""
    return any(note.kind == "start" and "trainwatch" in note.fields for note in run.notes)


def silent_since(run: Run, readers: Sequence[InputReader], now: float, patience: float) -> float | None:
    """The time of its last sign of life, if that is long ago. A copy of a file is new, so its own clock counts too."""
    keys, times = run.clock.keys.items[-_ROWS_FOR_GAPS:], run.clock.values.items[-_ROWS_FOR_GAPS:]
    written = max((reader.last_write or now for reader in readers if not reader.own_run), default=now)
    if len(times) and times[-1] >= EARLIEST_TIME:
        written = min(written, float(times[-1]) + (0 if is_recorded(run) else _TIME_ZONE_SECONDS))
    last_sign = max([written, *(reader.last_write or 0 for reader in readers if reader.own_run)])
    longest_gap = float(np.diff(times)[np.diff(attempt_of(keys)) == 0].max(initial=0))
    return last_sign if now - last_sign > max(_SHORTEST_SECONDS, patience, _PATIENCE * longest_gap) else None
