"""Collects placed reports into a batch."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from math import isnan

import numpy as np

from trainwatch_core import names
from trainwatch_core.common.arrays import Floats, Ints
from trainwatch_core.formats.batch import COUNTS_EPOCHS, LINE, Batch, Column, Event
from trainwatch_core.formats.console.report import LineReport
from trainwatch_core.formats.console.report_table import EPOCH, RANK, TIME, ReportTable
from trainwatch_core.formats.rows import Rows


class BatchBuilder:
    def __init__(self, step_key: str | None) -> None:
        self.lines_read = 0
        self.lines_off_axis = 0  # reports of a loss whose own count could not be used
        self._step_key = step_key or "step"
        self._spellings: dict[str, str] = {}  # `Loss` in a logger's line and `loss` in a bar are one metric
        self._spelling = cache(self._first_spelling)
        self._begin()

    def _begin(self) -> None:
        self._size = 0
        self._rows = Rows()
        self._bulk: dict[str, list[Column]] = defaultdict(list)

    def _first_spelling(self, name: str) -> str:
        reserved = (*names.STEP_KEYS, *names.TOTAL_KEYS, *names.RANK_KEYS, "epoch", names.plain(self._step_key))
        return "" if names.plain(name) in reserved else self._spellings.setdefault(name.lower(), name)

    def add(self, report: LineReport, step: float, metrics: Mapping[str, int], counts_epochs: bool = False) -> None:
        if not metrics:
            return
        row, add, values = self._size, self._rows.add_number, report.values
        for name, slot in metrics.items():
            if spelling := self._spelling(name):
                add(row, spelling, values[slot])
        add(row, self._step_key, step)
        add(row, LINE, report.line)
        for name, value in (("epoch", report.epoch), ("rank", report.rank), ("timestamp", report.time)):
            if not isnan(value) and name != self._step_key:
                add(row, name, value)
        if counts_epochs:
            add(row, COUNTS_EPOCHS, 1)
        report.layout.was_read = True
        self._size += 1
        self.lines_read += 1

    def add_many(self, table: ReportTable, rows: Ints, steps: Floats, epoch: float) -> None:
        """Reports of one layout. `epoch` is that of those which print none."""
        number = table.layout_of[rows[0]]
        layout = table.layouts[number]
        values = table.values[number][table.place[rows]]
        columns = {self._spelling(name): values[:, slot] for name, slot in layout.current.items()}
        columns.pop("", None)
        epochs = np.full(len(rows), epoch) if layout.epoch is None else table.counters[EPOCH, rows]
        places = np.arange(self._size, self._size + len(rows))
        optional = {"epoch": epochs, "rank": table.counters[RANK, rows], "timestamp": table.counters[TIME, rows]}
        optional[self._step_key] = steps
        columns[LINE] = table.lines[rows].astype(np.float64)
        for name, column in columns.items():
            self._bulk[name].append(Column(places, column))
        for name, column in optional.items():
            self._bulk[name].append(Column(places, column).where(~np.isnan(column)))
        self._size += len(rows)
        self.lines_read += len(rows)

    def add_fields(self, fields: Mapping[str, str], line: int) -> None:
        for name, text in fields.items():
            self._rows.add_text(self._size, name, text)
        self._rows.add_number(self._size, LINE, line)
        self._size += 1

    def add_event(self, event: Event, line: int, rank: int | None) -> None:
        self._rows.add_event(self._size, event)
        self._rows.add_number(self._size, LINE, line)
        if rank is not None:
            self._rows.add_number(self._size, "rank", rank)
        self._size += 1

    def take(self, run: str | None, total_steps: float) -> list[Batch]:
        if not self._size:
            return []
        if total_steps > 0:
            self._rows.add_number(self._size - 1, "total_steps", total_steps)
        batch = self._rows.batch(self._size)
        for name, parts in self._bulk.items():
            batch.add(name, Column(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True))))
        if run is not None:
            batch.runs = {run: np.arange(self._size)}
        self._begin()
        return [batch]
