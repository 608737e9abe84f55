"""The numbers of every line that has a meaning, cut out a column at a time."""

from collections import Counter, defaultdict
from datetime import datetime
from functools import cache

import numpy as np

from trainwatch_core.common import limits
from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.formats.console.report import Layout, LineKind, LineReport
from trainwatch_core.formats.console.split_text import SplitText
from trainwatch_core.formats.console.templates import Template

# The columns of `ReportTable.counters`, in the order that `LineReport` has them.
COUNT, TOTAL, EPOCH, EPOCHS, DONE, OF, RANK, TIME = range(8)
_MOST_PARTS = 3  # the mark of prose, a bar, and what is printed after it


class ReportTable:
    """A row for each line, or part of a line, in the order printed."""

    def __init__(self, pieces: SplitText, templates: list[Template], template_of: Ints, first_line: int) -> None:
        self.unread: Counter[Layout] = Counter()
        self.layouts: list[Layout] = []
        self.values: list[Floats] = []  # for each layout, its rows by its slots
        self.rows_of: list[Ints] = []  # for each layout
        parts, spans = self._number_parts(templates, np.bincount(template_of, minlength=len(templates)))
        layout_of = parts[template_of, :, 0]
        self.pieces, part = np.nonzero(layout_of >= 0)
        self.layout_of: Ints = layout_of[self.pieces, part]
        variant = parts[template_of[self.pieces], part, 1]

        size = len(self.pieces)
        self.lines: Ints = pieces.lines[self.pieces] + first_line
        self.stays: Mask = pieces.ends_line[self.pieces]
        self.is_fresh: Mask = np.ones(size, bool)
        self.has_news: Mask = np.zeros(size, bool)  # a lasting figure of a bar has changed
        self.follows_wipe: Mask = np.zeros(size, bool)
        self.counters: Floats = np.full((TIME + 1, size), np.nan)
        self.place: Ints = np.zeros(size, np.int64)  # of each row, among those of its layout

        order = np.argsort(self.layout_of, kind="stable")
        ends = np.cumsum(np.bincount(self.layout_of, minlength=len(self.layouts))).tolist()
        for layout, start, end in zip(self.layouts, [0, *ends], ends, strict=False):
            rows = order[start:end]
            self.place[rows] = np.arange(len(rows))
            self.rows_of.append(rows)
            self._cut(pieces, layout, rows, np.array(spans[layout]), variant[rows])

    def _number_parts(self, templates: list[Template], counts: Ints) -> tuple[Ints, dict[Layout, list[Ints]]]:
        """For each part of each template: its layout, and its place in the list of that layout's spans."""
        parts = np.full((len(templates), _MOST_PARTS, 2), -1)
        numbers: dict[Layout, int] = {}
        spans: dict[Layout, list[Ints]] = defaultdict(list)
        for index, template in enumerate(templates):
            for place, (layout, slot_spans) in enumerate(template.parts):
                if layout.kind is LineKind.UNREAD:
                    self.unread[layout] += int(counts[index])
                    continue
                parts[index, place] = numbers.setdefault(layout, len(numbers)), len(spans[layout])
                spans[layout].append(slot_spans)
        self.layouts = list(numbers)
        return parts, spans

    def _cut(self, pieces: SplitText, layout: Layout, rows: Ints, spans: Ints, variants: Ints) -> None:
        indexes = self.pieces[rows]

        @cache
        def column(slot: int) -> Floats:
            return pieces.numbers(indexes, spans[:, slot, 0][variants], spans[:, slot, 1][variants])

        figures = {*layout.metrics.values(), *layout.averages.values(), *layout.candidates}
        values = np.full((len(rows), max(figures, default=-1) + 1), np.nan)
        for slot in figures:
            values[:, slot] = column(slot)
        self.values.append(values)
        slots = layout.step, layout.total, layout.epoch, layout.epochs, layout.done, layout.of, layout.rank
        for counter, place in enumerate(slots):
            if place is not None:
                numbers = np.floor(column(place) * layout.step_unit) if counter == COUNT else column(place)
                self.counters[counter, rows] = np.where(np.abs(numbers) < limits.STEP, numbers, np.nan)
        if layout.date:
            self.counters[TIME, rows] = _unix_times(*map(column, layout.date))

    def report(self, row: int) -> LineReport:
        number = self.layout_of[row]
        values = self.values[number][self.place[row]].tolist()
        report = LineReport(self.layouts[number], values, int(self.lines[row]), *self.counters[:, row].tolist())
        report.is_fresh, report.stays = bool(self.is_fresh[row]), bool(self.stays[row])
        report.follows_wipe = bool(self.follows_wipe[row])
        return report


def _unix_times(year: Floats, month: Floats, day: Floats, hour: Floats, minute: Floats, second: Floats) -> Floats:
    """A log's dates are in local time, so each distinct hour is asked of the calendar."""
    hours = ((year * 100 + month) * 100 + day) * 100 + hour
    _, firsts, inverse = np.unique(hours, return_index=True, return_inverse=True)
    starts = np.array([_hour_start(year[first], month[first], day[first], hour[first]) for first in firsts])
    times: Floats = starts[inverse] + minute * 60 + second
    return times


def _hour_start(year: float, month: float, day: float, hour: float) -> float:
    try:
        return datetime(int(year), int(month), int(day), int(hour)).timestamp()
    except (ValueError, OverflowError, OSError):
        return np.nan
