"""Lays out a chart: its curves, axes, marks and cursor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trainwatch_core.charts.axes import Scale, Tick, fit, on_even_rows, x_ticks
from trainwatch_core.charts.columns import NONFINITE
from trainwatch_core.charts.curves import DrawnCurve, Piece, draw_curves, pieces_of
from trainwatch_core.charts.raster import Cells, Raster
from trainwatch_core.charts.viewport import SMOOTHINGS, Span, Viewport
from trainwatch_core.common.arrays import Mask

_LEAST_GUTTER = 7


@dataclass(frozen=True)
class AxisMark:
    place: float
    symbol: str
    ink: str
    urgent: bool = False


@dataclass(frozen=True)
class Plot:
    rows: list[Cells]
    gutter: int  # cells to the left of the first column
    columns: int
    span: Span
    log: bool
    clipped_high: float | None = None
    clipped_low: float | None = None

    def span_at(self, cell: int) -> Span:
        width = (self.span[1] - self.span[0]) / max(1, self.columns)
        start = self.span[0] + min(max(cell - self.gutter, 0), self.columns - 1) * width
        return start, start + width * (1 + 1e-9)


def cell_of(place: float, span: Span, columns: int) -> int | None:
    dot = round((place - span[0]) / (span[1] - span[0]) * (2 * columns - 1))
    return dot // 2 if 0 <= dot < 2 * columns else None


def _spans_decades(pieces: list[Piece]) -> bool:
    means = np.concatenate([piece.columns.mean for piece in pieces] or [np.empty(0)])
    means = np.sort(means[np.isfinite(means)])
    return len(means) > 2 and means[0] > 0 and means[-1 - len(means) // 8] > 50 * means[len(means) // 8]


def scale_of(pieces: list[Piece], log: bool | None, limits: Span | None = None) -> Scale:
    log = _spans_decades(pieces) if log is None else log
    if limits is None:
        return fit([(piece.low, piece.high) for piece in pieces], log)
    low, high = limits
    if log and low > 0:
        return Scale(float(np.log10(low)), float(np.log10(high)), log=True)
    return Scale(low, high, log=False)


def draw(
    curves: Sequence[DrawnCurve],
    marks: Sequence[AxisMark],
    view: Viewport,
    span: Span,
    log: bool | None,
    size: tuple[int, int],
    limits: Span | None = None,
) -> Plot:
    """Where `log` is None, a log scale is used if the bulk of the values spans decades."""
    width, height = size
    axis_rows = 2 if height >= 9 else 1 if height >= 3 else 0
    rows, gutter = height - axis_rows, _LEAST_GUTTER
    while True:  # the labels decide the gutter, and the gutter the columns
        if width - gutter < 2 or rows < 1:
            return Plot([], gutter, 1, span, bool(log))
        pieces = pieces_of(curves, span, 2 * (width - gutter))
        scale, ticks = on_even_rows(scale_of(pieces, log, limits), rows)
        if (needed := max((len(label) for _, label in ticks), default=0) + 2) <= gutter:
            break
        gutter = needed
    raster, count = Raster(width, height), width - gutter
    alerted = _alerted_columns(marks, span, count)
    draw_curves(raster, pieces, scale, span, SMOOTHINGS[view.smoothing], gutter, rows, alerted)
    _draw_y_axis(raster, ticks, scale, gutter, rows)
    if axis_rows:
        draw_x_axis(raster, span, view, gutter, rows, with_line=axis_rows == 2, marks=marks)
    clipped = _mark_what_is_not_drawn(raster, pieces, scale, gutter, rows, alerted)
    if view.cursor is not None and (cell := cell_of(view.cursor, span, count)) is not None:
        for row in np.flatnonzero(raster.codes[:rows, gutter + cell] == ord(" ")).tolist():
            raster.write(row, gutter + cell, "│", "cursor")
    return Plot(raster.rows(), gutter, count, span, scale.log, *clipped)


def _alerted_columns(marks: Sequence[AxisMark], span: Span, columns: int) -> Mask:
    """With their neighbours, as a spike's peak may come a step after its beginning."""
    alerted = np.zeros(columns, bool)
    for mark in marks:
        if mark.ink in ("warning", "critical") and (cell := cell_of(mark.place, span, columns)) is not None:
            alerted[max(0, cell - 1) : cell + 2] = True
    return alerted


def _draw_y_axis(raster: Raster, ticks: list[Tick], scale: Scale, gutter: int, rows: int) -> None:
    for row in range(rows):
        raster.write(row, gutter - 1, "│", "frame")
    for value, label in ticks:
        row = round((1 - float(scale.share(np.array(value)).clip(0, 1))) * (4 * rows - 1)) // 4
        raster.write(row, 0, label.rjust(gutter - 2), "quiet")
        raster.write(row, gutter - 1, "┤", "frame")


def draw_x_axis(
    raster: Raster, span: Span, view: Viewport, gutter: int, row: int, with_line: bool, marks: Sequence[AxisMark] = ()
) -> None:
    """Marks sit on the line. Without one they share the labels' row, where a label gives way to an alert."""
    width = raster.codes.shape[1]
    placed = {gutter + cell: mark for mark in marks if (cell := cell_of(mark.place, span, width - gutter)) is not None}
    if with_line:
        raster.write(row, gutter - 1, "└" + "─" * (width - gutter), "frame")
    free = 0
    for place, label in x_ticks(view, span, max(2, (width - gutter) // 11)):
        cell = cell_of(place, span, width - gutter)
        if cell is None or (start := min(gutter + cell - len(label) // 2, width - len(label))) < free:
            continue
        covered = [] if with_line else [column for column in range(start, start + len(label)) if column in placed]
        if any(placed[column].urgent for column in covered):
            continue
        for column in covered:
            del placed[column]
        if with_line:
            raster.write(row, gutter + cell, "┬", "frame")
        raster.write(row + with_line, start, label, "quiet")
        free = start + len(label) + 1
    for column, mark in placed.items():
        raster.write(row, column, mark.symbol, mark.ink)


def _mark_what_is_not_drawn(
    raster: Raster, pieces: list[Piece], scale: Scale, gutter: int, rows: int, alerted: Mask
) -> tuple[float | None, float | None]:
    """Marks values beyond the axis, and NaN and Inf. Returns the highest and lowest of the former."""
    above, below = [], []
    for piece in pieces:
        cells = gutter + piece.columns.places // 2
        over, under = scale.share(piece.high) > 1 + 1e-9, scale.share(piece.low) < -1e-9
        above += piece.high[over].tolist()
        below += piece.low[under].tolist()
        ink = "abandoned" if piece.part.abandoned else piece.curve.ink
        for row, chosen, symbol in ((0, over, "↑"), (rows - 1, under, "↓")):
            raster.codes[row, cells[chosen]], raster.inks[row, cells[chosen]] = ord(symbol), raster.ink(ink)
            if not piece.part.abandoned:
                raster.inks[row, cells[chosen & alerted[cells - gutter]]] = raster.ink("warning")
    for piece in pieces:
        cells = gutter + piece.columns.places[piece.columns.nonfinite > 0] // 2
        raster.codes[0, cells], raster.inks[0, cells] = (
            ord(NONFINITE),
            raster.ink("abandoned" if piece.part.abandoned else "critical"),
        )
    return max(above, default=None), min(below, default=None)
