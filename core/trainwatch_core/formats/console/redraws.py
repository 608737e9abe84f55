"""Tells which draws of a progress bar bring news, and which rows can be taken together."""

from dataclasses import dataclass
from math import nan
from typing import TypeVar
from zlib import crc32

import numpy as np

from trainwatch_core.common.arrays import Floats, Ints, Mask
from trainwatch_core.formats.console.report import LineKind, LineReport
from trainwatch_core.formats.console.report_table import COUNT, DONE, EPOCH, OF, RANK, TOTAL, ReportTable

Digests = np.typing.NDArray[np.uint64]
Array = TypeVar("Array", Floats, Digests, Mask)


@dataclass
class _LastDraw:
    """How the last draw left a bar."""

    done: float = nan
    figures: int = 0
    lasting: int = 0
    is_unreported: bool = False  # it came to a new count with the figures of the one before
    draws_twice: bool = False
    reports_at_zero: bool = False


class Redraws:
    """Many bars are drawn twice at each count: as the count moves, with the old figures, and as the figures are set."""

    def __init__(self) -> None:
        self._bars: dict[float, _LastDraw] = {}  # by their totals
        self._lasting: dict[str, str] = {}  # the last value of each, as text so that NaN equals itself

    def news_in(self, draw: LineReport) -> dict[str, int]:
        shown = {name: repr(draw.values[slot]) for name, slot in draw.layout.lasting.items()}
        news = {name: draw.layout.lasting[name] for name, value in shown.items() if value != self._lasting.get(name)}
        self._lasting.update(shown)
        return news

    def judge(self, table: ReportTable) -> None:
        figures, lasting = np.zeros((2, len(table.pieces)), np.uint64)
        is_bar = np.zeros(len(table.pieces), bool)
        for layout, rows, values in zip(table.layouts, table.rows_of, table.values, strict=True):
            if layout.done is not None and not layout.is_keras:
                is_bar[rows] = True
                figures[rows], lasting[rows] = _digests(layout.current, values), _digests(layout.lasting, values)
        draws = np.flatnonzero(is_bar)
        totals = np.nan_to_num(table.counters[OF, draws])
        for total in np.unique(totals).tolist():
            rows = draws[totals == total]
            bar = self._bars.setdefault(total, _LastDraw())
            table.is_fresh[rows] = _fresh(bar, table.counters[DONE, rows], total, figures[rows])
            table.has_news[rows] = (lasting[rows] != _before(lasting[rows], bar.lasting)) & (lasting[rows] != 0)
            bar.lasting = int(lasting[rows[-1]])


def _fresh(bar: _LastDraw, done: Floats, total: float, figures: Digests) -> Mask:
    has_figures = figures != 0
    has_changed = (figures != _before(figures, bar.figures)) & has_figures
    is_redrawn = done == _before(done, bar.done)
    draws_twice = np.logical_or.accumulate(is_redrawn & has_changed) | bar.draws_twice
    reports_at_zero = np.logical_or.accumulate(has_changed & (done == 0)) | bar.reports_at_zero
    is_unreported = ~is_redrawn & ~has_changed
    # Figures that stay the same, as NaN does, are news if they were set again, or if the bar is only drawn once.
    is_set_again = np.where(draws_twice, is_redrawn & _before(is_unreported, bar.is_unreported), ~is_redrawn)
    is_closing = reports_at_zero & (done == total)
    bar.done, bar.figures, bar.is_unreported = float(done[-1]), int(figures[-1]), bool(is_unreported[-1])
    bar.draws_twice, bar.reports_at_zero = bool(draws_twice[-1]), bool(reports_at_zero[-1])
    return np.asarray(has_changed | (has_figures & is_set_again & (done > 0) & ~is_closing))


def _before(items: Array, first: float) -> Array:
    shifted = items.copy()
    shifted[1:], shifted[0] = items[:-1], first
    return shifted


def _digests(metrics: dict[str, int], values: Floats) -> Digests:
    digests = np.full(len(values), bool(metrics), np.uint64)
    for name, slot in metrics.items():
        bits = values[:, slot].copy().view(np.uint64)
        digests += (bits ^ (bits >> np.uint64(32))) * np.uint64(crc32(name.encode()) | 1)
    return digests


def telling_rows(table: ReportTable) -> Ints:
    """All but the draws that only move a bar on between two others."""
    done, of = table.counters[DONE], np.nan_to_num(table.counters[OF])
    trains = np.array([layout.is_training_bar for layout in table.layouts], bool)[table.layout_of]
    goes_on = (done[1:] >= done[:-1]) & (of[1:] == of[:-1]) & (trains[1:] == trains[:-1])
    is_idle = ~(table.is_fresh | table.has_news | table.follows_wipe)
    is_idle[1:] &= goes_on
    is_idle[:-1] &= goes_on
    is_idle[:1] = is_idle[-1:] = False
    return np.flatnonzero(~is_idle)


def streak_ends(table: ReportTable, rows: Ints, breaks: Ints) -> Ints:
    """For each of `rows`, where its streak ends: reports of one shape, rank and epoch, whose count never goes back."""
    layouts, counters = table.layout_of[rows], table.counters[:, rows]
    is_report = np.array([layout.kind is LineKind.REPORT for layout in table.layouts], bool)[layouts]
    is_usual = is_report & (table.is_fresh & ~table.has_news & ~table.follows_wipe)[rows]
    goes_on = is_usual[1:] & is_usual[:-1] & (layouts[1:] == layouts[:-1])
    goes_on &= counters[COUNT, 1:] >= counters[COUNT, :-1]
    for column in (TOTAL, RANK, EPOCH):
        values = np.floor(np.nan_to_num(counters[column], nan=-1))
        goes_on &= values[1:] == values[:-1]
    ends = np.union1d(np.append(np.flatnonzero(~goes_on) + 1, len(rows)), breaks)
    return np.asarray(ends[np.searchsorted(ends, np.arange(len(rows)), side="right")])
