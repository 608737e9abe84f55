"""The opening of a log, read only where names and folders cannot tell whose it is."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.discovery.logs import Log
from trainwatch_core.formats.base import ReadOptions
from trainwatch_core.names import Roles
from trainwatch_core.runs.keys import step_of
from trainwatch_core.runs.routing import Placement, RowRouter
from trainwatch_core.runs.run import Run

_PIECE_BYTES = 1 << 15
_MOST_BYTES = 1 << 19
_ENOUGH_LOSSES = 200


@dataclass(frozen=True, eq=False)
class Opening:
    steps: Ints  # of the training loss, or else of any metric
    losses: Floats  # empty if there is no training loss
    counts: Mapping[str, int] = field(default_factory=dict)  # of the points of each metric
    settings: Mapping[str, object] = field(default_factory=dict)  # nested and unmasked
    is_cut_short: bool = False

    @property
    def interval(self) -> int | None:
        gaps = np.diff(self.steps)
        return int(np.median(gaps[gaps > 0])) if (gaps > 0).any() else None


class Openings:
    def __init__(self, options: ReadOptions, roles: Roles) -> None:
        self._options = options
        self._roles = roles
        self._openings: dict[str, tuple[tuple[int, float], Opening]] = {}
        self._last_steps: dict[str, tuple[int, int]] = {}

    def of(self, log: Log) -> Opening:
        stamp = log.size, log.last_write
        read_at, opening = self._openings.get(log.identity, (stamp, None))
        if opening is None or (stamp != read_at and not (opening.is_cut_short and log.size >= read_at[0])):
            opening = self._read(log, is_whole=False)
            self._openings[log.identity] = stamp, opening
        return opening

    def last_step(self, log: Log) -> int:
        """This needs all of a long log, so it is read again only once it has doubled."""
        opening = self.of(log)
        if not opening.is_cut_short:
            return int(opening.steps.max(initial=0))
        if log.identity not in self._last_steps or log.size > 2 * self._last_steps[log.identity][0]:
            self._last_steps[log.identity] = log.size, int(self._read(log, is_whole=True).steps.max(initial=0))
        return self._last_steps[log.identity][1]

    def _read(self, log: Log, is_whole: bool) -> Opening:
        run, size, has_more = Run(self._roles), 0, True
        router = RowRouter(lambda _: run, self._options.step_key, Placement())
        settings: Mapping[str, object] = {}
        piece_bytes = None if is_whole else _PIECE_BYTES
        with suppress(TrainwatchError), closing(log.open(self._options, False, piece_bytes=piece_bytes)) as source:
            while has_more and (is_whole or (size < _MOST_BYTES and len(_leading(run)[0]) < _ENOUGH_LOSSES)):
                reading = source.read()
                for batch in reading.batches:
                    router.add(batch)
                run.merge()
                size, settings = size + reading.size, reading.settings
                has_more = reading.has_more or bool(reading.size)
        counts = {name: len(series) for name, series in run.series.items()}
        return Opening(*_leading(run), counts, {**settings, **run.settings}, has_more)


def _leading(run: Run) -> tuple[Ints, Floats]:
    if loss := run.series.get(run.roles.loss or ""):
        return step_of(loss.keys.items), loss.values.items.copy()
    longest = max(run.series.values(), key=len, default=None)
    return step_of(longest.keys.items) if longest else np.empty(0, np.int64), np.empty(0)
