"""Sorts the rows of one input into its runs and ranks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Ints
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.formats.batch import EVALUATION, FILE_RANK, LINE, Batch, Column, rows_with
from trainwatch_core.runs.cursor import Cursor
from trainwatch_core.runs.keys import LINES_A_CONSOLE, step_of
from trainwatch_core.runs.lockstep import add_in_lockstep
from trainwatch_core.runs.placing import add_rows
from trainwatch_core.runs.run import Run
from trainwatch_core.runs.steps import StepCounter, columns_named

_LARGEST_RANK = (1 << 31) - 1
_RANKS_WORTH_LOCKSTEP = 3


@dataclass(frozen=True)
class Placement:
    """What is known of an input's rows from where it lies, and not from the rows themselves."""

    rank: int = 0
    is_validation: bool = False  # Keras writes its validation metrics, under the same names, to another file
    suffix: str = ""  # `add_scalars` writes each of its curves, under the same name, to another file
    is_summary: bool = False  # `add_hparams` writes final results, at step 0
    restarts: bool = False  # a later job wrote it


class RowRouter:
    """Runs are keyed by what the rows say, never by the connection or file that brought them."""

    def __init__(
        self, run_named: Callable[[str | None], Run], step_key: str | None, placement: Placement, console: int = 0
    ) -> None:
        self._run_named = run_named
        self._step_key = step_key
        self._placement = placement
        self._first_line = console * LINES_A_CONSOLE
        self._cursors: dict[tuple[str | None, int], Cursor] = {}
        self._refused: set[str | None] = set()
        self.refusal: str | None = None

    @property
    def repeated(self) -> bool:
        return any(cursor.repeats.repeated for cursor in self._cursors.values())

    def rewind(self) -> None:
        for cursor in self._cursors.values():
            cursor.repeats.rewind()

    def add(self, batch: Batch, arrived: float | None = None) -> set[str | None]:
        """Returns the runs that gained rows. A run that is refused does not stop the others.

        `arrived` is the time now, or None for rows that were written before the watching began.
        """
        grown = set()
        filled = rows_with(batch, [name for name in batch.columns if name not in (LINE, FILE_RANK)])
        for label, own in _by_run(batch.take(filled)):
            try:
                if label not in self._refused and self._add_to_run(label, own, arrived):
                    grown.add(label)
            except TrainwatchError as error:
                self._refused.add(label)
                self.refusal = self.refusal or str(error)
        return grown

    def _add_to_run(self, label: str | None, batch: Batch, arrived: float | None) -> bool:
        run, batch = self._run_named(label), Batch(batch.size, dict(batch.columns), batch.events)
        ranks = self._take_ranks(batch)
        if LINE in batch.columns and self._first_line:
            batch.columns[LINE] = Column(batch.columns[LINE].rows, batch.columns[LINE].values + self._first_line)
        if (ranks == ranks[0]).all():
            return self._add_rank(run, self._cursor(label, run, int(ranks[0])), batch, arrived)
        # A console's events are about the whole job, so they keep their place among the rows of all ranks.
        events = batch.events if LINE in batch.columns else ()
        edges = sorted({0, batch.size, *events, *(row + 1 for row in events)})
        parts = [(batch.part(start, stop), ranks[start:stop]) for start, stop in pairwise(edges)]
        return any([self._add_ranks(label, run, part, own, arrived) for part, own in parts])  # noqa: C419 - all must run

    def _add_ranks(self, label: str | None, run: Run, batch: Batch, ranks: Ints, arrived: float | None) -> bool:
        order = np.argsort(ranks, kind="stable")
        batch, ranks = batch.reordered(order), ranks[order]
        is_first = np.diff(ranks, prepend=-1) != 0
        cursors = [self._cursor(label, run, number) for number in ranks[is_first].tolist()]
        added = [False] * len(cursors)
        if len(cursors) >= _RANKS_WORTH_LOCKSTEP:
            added = add_in_lockstep(run, batch, cursors, np.cumsum(is_first) - 1, self._step_key, arrived)
        has_grown = any(added)
        edges = [*np.flatnonzero(is_first).tolist(), batch.size]
        for cursor, was_added, (start, stop) in zip(cursors, added, pairwise(edges), strict=True):
            if not was_added:
                has_grown |= self._add_rank(run, cursor, batch.part(start, stop), arrived)
        return has_grown

    def _add_rank(self, run: Run, cursor: Cursor, batch: Batch, arrived: float | None) -> bool:
        batch, placement = cursor.repeats.new_rows(batch), self._placement
        if not batch.size:
            return False
        steps = cursor.counter.take_steps(batch)
        if placement.is_validation:
            batch.columns[EVALUATION] = Column(np.arange(batch.size), np.ones(batch.size))
        if placement.suffix:
            batch.columns = {_with_suffix(name, placement.suffix): column for name, column in batch.columns.items()}
        if placement.is_summary:
            steps = np.maximum(steps, step_of(run.last_key or 0))
        if opening := cursor.summaries.take_summaries(run, cursor.rank, batch, steps):
            add_rows(run, cursor.rank, opening, np.array([0]), arrived)
        has_rows = len(batch.events) < batch.size
        add_rows(run, cursor.rank, batch, steps, arrived, restarts=cursor.restarts and has_rows)
        if has_rows:
            cursor.restarts, run.counts_epochs = False, cursor.counter.counts_epochs
        return True

    def _cursor(self, label: str | None, run: Run, rank: int) -> Cursor:
        if (label, rank) not in self._cursors:
            counter = StepCounter(self._step_key)
            self._cursors[label, rank] = Cursor(run.rank(rank), counter, restarts=self._placement.restarts)
        return self._cursors[label, rank]

    def _take_ranks(self, batch: Batch) -> Ints:
        ranks = np.full(batch.size, self._placement.rank)
        if files := batch.columns.pop(FILE_RANK, None):
            ranks[files.rows] = files.values
        for name in columns_named(batch, names.RANK_KEYS)[:1]:
            column = batch.columns.pop(name)
            is_rank = (
                (column.values >= 0) & (column.values <= _LARGEST_RANK) & (column.values == np.floor(column.values))
            )
            ranks[column.rows[is_rank]] = column.values[is_rank]
            batch.add(name, column.where(~is_rank))
        return ranks


def _with_suffix(name: str, suffix: str) -> str:
    return name if name.startswith("\0") or names.plain(name) in names.TIME_KEYS else f"{name}/{suffix}"


def _by_run(batch: Batch) -> Iterator[tuple[str | None, Batch]]:
    unnamed = np.ones(batch.size, bool)
    for label, rows in batch.runs.items():
        named = np.zeros(batch.size, bool)
        named[rows], unnamed[rows] = True, False
        if len(rows):
            yield label, batch.take(named)
    if unnamed.any():
        yield None, batch.take(unnamed)
