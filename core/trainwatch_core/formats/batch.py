"""The rows of a log as columns, which is what every format produces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.common.secrets import masked_text

# Columns that formats add for their own purposes. No log can spell these names, as NULs never reach a parser.
LINE = "\0line"
EVALUATION = "\0evaluation"
EVENT = "\0event"
FILE_RANK = "\0rank"  # that of the file which the row came from, where one input reads many
STEPLESS = "\0stepless"  # the row is at step 0, where its writer also puts what was logged with no step
COUNTS_EPOCHS = "\0counts epochs"  # the step of this row is its epoch


class Column(NamedTuple):
    """The rows that have this key, ascending, and their values. NaN is a value; an absent one has no row."""

    rows: Ints
    values: Floats

    def spread(self, size: int) -> Floats:
        """One value a row, with NaN where there is none."""
        dense = np.full(size, np.nan)
        dense[self.rows] = self.values
        return dense

    def where(self, keep: Mask) -> "Column":
        return Column(self.rows[keep], self.values[keep])


Failure = Literal["out_of_memory", "timeout", "lost_peer", "launcher_report", "side_thread"]


@dataclass(frozen=True)
class Event:
    kind: Literal["start", "finish", "stop", "crash", "note", "unreadable"]
    message: str = ""  # of a note, its kind
    certain: bool = True  # a traceback in console output may have been handled
    rank: int | None = None  # the one that failed, or that a launcher blames
    failure: Failure | None = None
    fields: Mapping[str, object] = field(default_factory=dict, compare=False)  # what else a start or a note says
    is_ambiguous: bool = False  # a tracker's status, which it writes after more than one kind of ending
    is_foreword: bool = False  # it stands above the output of the job whose end it tells

    def __post_init__(self) -> None:
        """An error may quote a whole command line. Masked here, it is safe wherever it goes."""
        object.__setattr__(self, "message", masked_text(self.message))


@dataclass
class Batch:
    size: int
    columns: dict[str, Column] = field(default_factory=dict)
    events: dict[int, Event] = field(default_factory=dict)  # by row; such a row holds no metrics
    runs: dict[str, Ints] = field(default_factory=dict)  # the rows that name their run

    def take(self, keep: Mask) -> "Batch":
        if keep.all():
            return self
        renumbered = np.cumsum(keep) - 1
        columns = {}
        by_rows: dict[int, tuple[Mask, Ints]] = {}  # columns that are logged together share their rows
        for name, (rows, values) in self.columns.items():
            if id(rows) not in by_rows:
                by_rows[id(rows)] = keep[rows], renumbered[rows[keep[rows]]]
            is_kept, own_rows = by_rows[id(rows)]
            if len(own_rows):
                columns[name] = Column(own_rows, values if len(own_rows) == len(rows) else values[is_kept])
        return Batch(
            int(keep.sum()),
            columns,
            {int(renumbered[row]): event for row, event in self.events.items() if keep[row]},
            {name: renumbered[rows[keep[rows]]] for name, rows in self.runs.items()},
        )

    def part(self, start: int, stop: int) -> "Batch":
        """Like `take`, but its cost does not grow with the rows that are left out."""
        columns = {}
        for name, (rows, values) in self.columns.items():
            first, last = np.searchsorted(rows, (start, stop))
            if first < last:
                columns[name] = Column(rows[first:last] - start, values[first:last])
        return Batch(stop - start, columns, {row - start: e for row, e in self.events.items() if start <= row < stop})

    def reordered(self, order: Ints) -> "Batch":
        """Its first row is this batch's row `order[0]`, and so on."""
        places = np.empty(self.size, np.int64)
        places[order] = np.arange(self.size)
        columns = {}
        for name, (rows, values) in self.columns.items():
            ascending = order if len(rows) == self.size else np.argsort(places[rows])
            columns[name] = Column(places[rows][ascending], values[ascending])
        return Batch(self.size, columns, {int(places[row]): event for row, event in self.events.items()})

    def add(self, name: str, column: Column) -> None:
        if not len(column.rows):
            return
        if name in self.columns:
            rows, values = (np.concatenate(pair) for pair in zip(self.columns[name], column, strict=True))
            order = np.argsort(rows, kind="stable")
            column = Column(rows[order], values[order])
        self.columns[name] = column


def rows_with(batch: Batch, metrics: list[str]) -> Mask:
    mask = np.zeros(batch.size, bool)
    distinct = {id(rows): rows for rows, _ in (batch.columns[name] for name in metrics)}
    for rows in distinct.values():
        if len(rows) == batch.size == rows[-1] + 1:
            return np.ones(batch.size, bool)
        mask[rows] = True
    return mask
