"""Whether the ending in a console is that of an earlier job, as the logs beside it have gone on since."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trainwatch_core.discovery import layout
from trainwatch_core.runs.events import Ending
from trainwatch_core.runs.rows import EARLIEST_TIME
from trainwatch_core.runs.run import Run
from trainwatch_core.watch.input_reader import InputReader

# How much later than a console's ending the metrics must have been written, to be those of a later job.
_LATER_SECONDS = {"seen": 2, "dated": 10, "undated": 60}


def is_superseded(ending: Ending, console: InputReader, readers: Sequence[InputReader], run: Run) -> bool:
    consoles = [reader for reader in readers if reader.own_run]
    metrics = [reader for reader in readers if not reader.own_run and reader.last_write]
    if ending.arrived is not None and console.has_caught_up:
        return any((reader.last_write or 0) > ending.arrived + _LATER_SECONDS["seen"] for reader in metrics)
    written = console.last_write or np.inf
    clock = run.clock
    if len(clock) and clock.values.items[-1] >= EARLIEST_TIME:
        trained = min(float(clock.values.items[-1]), max((reader.last_write or 0 for reader in metrics), default=0))
        is_later = trained > written + _LATER_SECONDS["dated"]
    else:
        is_later = any((reader.last_write or 0) > written + _LATER_SECONDS["undated"] for reader in metrics)
    has_grown = any(reader.age == "new" and not reader.own_run for reader in metrics)
    return is_later or has_grown or any(_is_of_a_later_job(other, console) for other in consoles)


def _is_of_a_later_job(other: InputReader, console: InputReader) -> bool:
    if not (other.own_run and console.own_run) or other.number < console.number:
        return False
    has_gone_further = (other.own_run.last_key or 0) > (console.own_run.last_key or 0) > 0
    is_newer = (other.last_write or 0) > (console.last_write or np.inf) + _LATER_SECONDS["undated"]
    return has_gone_further or (is_newer and _launch_name(other) == _launch_name(console))


def _launch_name(console: InputReader) -> str:
    """The same for slurm-41.out and slurm-42.err. A newer eval.out says nothing of how training ended."""
    return layout.without_first_number(layout.stem_of(Path(console.input.name)))
