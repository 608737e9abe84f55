"""Draws curves in braille, with axes, marks and a cursor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.arrays import Floats, Mask
from trainwatch_core.charts.axes import Scale, Tick, fit, step_ticks, time_ticks
from trainwatch_core.charts.columns import NONFINITE, Columns, columns_of
from trainwatch_core.charts.viewport import SMOOTHINGS, Ruler, Span, Viewport
from trainwatch_core.runs.series import SeriesView, Stretch

_DOT_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]]).reshape(1, 4, 1, 2)
_BRAILLE = 0x2800
_LEAST_GUTTER = 7
_FEW_POINTS = 120  # so few points are shown as they are, unsmoothed
_MOST_STRETCHES = 64

Cells = list[tuple[str, str]]  # text and the name of its ink


@dataclass(frozen=True, eq=False)
class Curve:
    label: str
    series: SeriesView
    ink: str
    ruler: Ruler = field(default_factory=Ruler)
    band: tuple[SeriesView, SeriesView] | None = None


@dataclass(frozen=True)
class Mark:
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


class Grid:
    """Characters, each with an ink."""

    def __init__(self, width: int, height: int) -> None:
        self.codes = np.full((height, width), ord(" "), np.uint32)
        self.inks = np.zeros((height, width), np.int16)
        self._names = {"": 0}

    def ink(self, name: str) -> int:
        return self._names.setdefault(name, len(self._names))

    def write(self, row: int, column: int, text: str, ink: str) -> None:
        text = text[: self.codes.shape[1] - column]
        self.codes[row, column : column + len(text)] = [ord(character) for character in text]
        self.inks[row, column : column + len(text)] = self.ink(ink)

    def rows(self) -> list[Cells]:
        names, rows = list(self._names), []
        for codes, inks in zip(self.codes, self.inks, strict=True):
            text = codes.tobytes().decode("utf-32-le")
            cuts = [0, *(np.flatnonzero(inks[1:] != inks[:-1]) + 1).tolist(), len(text)]
            rows.append([(text[start:stop], names[inks[start]]) for start, stop in pairwise(cuts)])
        return rows


def cell_of(place: float, span: Span, columns: int) -> int | None:
    dot = round((place - span[0]) / (span[1] - span[0]) * (2 * columns - 1))
    return dot // 2 if 0 <= dot < 2 * columns else None


@dataclass(frozen=True)
class _Piece:
    curve: Curve
    part: Stretch
    columns: Columns
    low: Floats
    high: Floats


def _pieces(curves: Sequence[Curve], span: Span, dots: int) -> list[_Piece]:
    pieces = []
    for curve in curves:
        parts = curve.series.stretches
        abandoned = [part for part in parts if part.abandoned][-_MOST_STRETCHES:]
        for part in (*abandoned, *(part for part in parts if not part.abandoned)):
            columns = columns_of(curve.series, part, curve.ruler, span, dots)
            low, high = (
                (columns_of(side, part, curve.ruler, span, dots) for side in curve.band)
                if curve.band
                else (columns, columns)
            )
            pieces.append(_Piece(curve, part, columns, np.fmin(low.low, columns.low), np.fmax(high.high, columns.high)))
    return pieces


def _spans_decades(pieces: list[_Piece]) -> bool:
    means = np.concatenate([piece.columns.mean for piece in pieces] or [np.empty(0)])
    means = np.sort(means[np.isfinite(means)])
    return len(means) > 2 and means[0] > 0 and means[-1 - len(means) // 8] > 50 * means[len(means) // 8]


def draw(
    curves: Sequence[Curve], marks: Sequence[Mark], view: Viewport, span: Span, log: bool | None, size: tuple[int, int]
) -> Plot:
    """Where `log` is None, a log scale is used if the bulk of the values spans decades."""
    width, height = size
    axis_rows = 2 if height >= 9 else 1 if height >= 3 else 0
    rows, gutter = height - axis_rows, _LEAST_GUTTER
    while True:  # the labels decide the gutter, and the gutter the columns
        if width - gutter < 2 or rows < 1:
            return Plot([], gutter, 1, span, bool(log))
        pieces = _pieces(curves, span, 2 * (width - gutter))
        scale = fit([(piece.low, piece.high) for piece in pieces], _spans_decades(pieces) if log is None else log)
        ticks = scale.ticks(max(2, min(rows * 2 // 3, rows // 4 + 3)))
        if (needed := max((len(label) for _, label in ticks), default=0) + 2) <= gutter:
            break
        gutter = needed
    grid, count = Grid(width, height), width - gutter
    _draw_curves(grid, pieces, scale, span, SMOOTHINGS[view.smoothing], gutter, rows)
    _draw_y_axis(grid, ticks, scale, gutter, rows)
    if axis_rows:
        draw_x_axis(grid, span, view.by_time, gutter, rows, with_line=axis_rows == 2, marks=marks)
    clipped = _mark_what_is_not_drawn(grid, pieces, scale, gutter, rows)
    if view.cursor is not None and (cell := cell_of(view.cursor, span, count)) is not None:
        for row in np.flatnonzero(grid.codes[:rows, gutter + cell] == ord(" ")).tolist():
            grid.write(row, gutter + cell, "│", "cursor")
    return Plot(grid.rows(), gutter, count, span, scale.log, *clipped)


def _draw_y_axis(grid: Grid, ticks: list[Tick], scale: Scale, gutter: int, rows: int) -> None:
    for row in range(rows):
        grid.write(row, gutter - 1, "│", "frame")
    for value, label in ticks:
        row = round((1 - float(scale.share(np.array(value)).clip(0, 1))) * (4 * rows - 1)) // 4
        grid.write(row, 0, label.rjust(gutter - 2), "quiet")
        grid.write(row, gutter - 1, "┤", "frame")


def draw_x_axis(
    grid: Grid, span: Span, by_time: bool, gutter: int, row: int, with_line: bool, marks: Sequence[Mark] = ()
) -> None:
    """Marks sit on the line. Without one they share the labels' row, where a label gives way to an alert."""
    width = grid.codes.shape[1]
    placed = {gutter + cell: mark for mark in marks if (cell := cell_of(mark.place, span, width - gutter)) is not None}
    if with_line:
        grid.write(row, gutter - 1, "└" + "─" * (width - gutter), "frame")
    free = 0
    for place, label in (time_ticks if by_time else step_ticks)(*span, max(2, (width - gutter) // 11)):
        cell = cell_of(place, span, width - gutter)
        if cell is None or (start := min(gutter + cell - len(label) // 2, width - len(label))) < free:
            continue
        covered = [] if with_line else [column for column in range(start, start + len(label)) if column in placed]
        if any(placed[column].urgent for column in covered):
            continue
        for column in covered:
            del placed[column]
        if with_line:
            grid.write(row, gutter + cell, "┬", "frame")
        grid.write(row + with_line, start, label, "quiet")
        free = start + len(label) + 1
    for column, mark in placed.items():
        grid.write(row, column, mark.symbol, mark.ink)


def _draw_curves(
    grid: Grid, pieces: list[_Piece], scale: Scale, span: Span, kernel: float, gutter: int, rows: int
) -> None:
    shape = 4 * rows, 2 * (grid.codes.shape[1] - gutter)
    bands, lines = [], []
    for piece in pieces:
        ink = "abandoned" if piece.part.abandoned else piece.curve.ink
        line, band, extremes = _dots(piece, scale, span, kernel, shape)
        bands.append((_cells(band), ink if piece.part.abandoned else f"{ink}-dim"))
        # A cell has one colour, so under the line the band gives way, all but its outermost dots.
        cells = _cells(line)
        lines.append((np.where(cells > 0, cells | _cells(extremes), 0), ink))
    codes, inks = grid.codes[:rows, gutter:], grid.inks[:rows, gutter:]
    for cells, ink in (*bands, *(line for line in lines if line[1] == "abandoned")):
        codes[cells > 0], inks[cells > 0] = _BRAILLE + cells[cells > 0], grid.ink(ink)
    # Lines that share a cell keep all their dots, and take turns with its colour.
    together, sharers = np.zeros(codes.shape, np.int64), np.zeros(codes.shape, np.int64)
    turns = np.arange(codes.shape[1]) // 2
    for cells, ink in (line for line in lines if line[1] != "abandoned"):
        together, sharers = together | cells, sharers + (cells > 0)
        inks[(cells > 0) & (turns % np.maximum(sharers, 1) == 0)] = grid.ink(ink)
    codes[together > 0] = _BRAILLE + together[together > 0]


def _cells(dots: Mask) -> NDArray[np.int64]:
    cells: NDArray[np.int64] = (dots.reshape(dots.shape[0] // 4, 4, -1, 2) * _DOT_BITS).sum(axis=(1, 3))
    return cells


def _dots(piece: _Piece, scale: Scale, span: Span, kernel: float, shape: tuple[int, int]) -> tuple[Mask, Mask, Mask]:
    """The line, the band of all values around it, and the band's dots that stand clear of the line."""
    height, width = shape
    columns, heights = piece.columns, np.arange(height)[:, None]

    def depth(values: Floats) -> Floats:
        return np.asarray((1 - scale.share(values).clip(0, 1)) * (height - 1))

    finite = columns.count > 0
    middle = depth(columns.mean)
    if kernel and finite.sum() > 8 and columns.count.sum() > _FEW_POINTS:
        middle[finite] = _smoothed(middle[finite], kernel)
    places, middle = _with_neighbours(piece, span, width, middle, depth)
    line = np.interp(np.arange(width), places, middle, np.nan, np.nan) if len(places) else np.full(width, np.nan)
    line[columns.places] = middle[np.searchsorted(places, columns.places)]  # a lone point between two NaN
    left, right = np.r_[line[:1], line[:-1]], np.r_[line[1:], line[-1:]]
    reach = np.array(
        [line, np.where(np.isnan(left), line, (line + left) / 2), np.where(np.isnan(right), line, (line + right) / 2)]
    )
    drawn = (heights >= np.round(reach.min(axis=0))) & (heights <= np.round(reach.max(axis=0)))

    top, bottom = np.full(width, np.nan), np.full(width, np.nan)
    top[columns.places], bottom[columns.places] = np.round(depth(piece.high)), np.round(depth(piece.low))
    band = (heights >= np.minimum(top, np.round(line))) & (heights <= np.maximum(bottom, np.round(line)))
    if not kernel and not piece.curve.band:
        return drawn | band, band, band
    return drawn, band, ((heights == top) | (heights == bottom)) & (np.abs(heights - line) > 2.5)


def _smoothed(values: Floats, kernel: float) -> Floats:
    """A Gaussian mean whose ends are mirrored about their own trend, so a steep start is not pulled down."""
    radius = min(int(3 * kernel), len(values) - 1)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / kernel) ** 2)
    first, last = values[:3].mean() - (values[2] - values[0]) / 2, values[-3:].mean() + (values[-1] - values[-3]) / 2
    padded = np.concatenate((2 * first - values[radius:0:-1], values, 2 * last - values[-2 : -radius - 2 : -1]))
    smooth: Floats = np.convolve(padded, weights / weights.sum(), "valid").clip(values.min(), values.max())
    return smooth


def _with_neighbours(
    piece: _Piece, span: Span, width: int, middle: Floats, depth: Callable[[Floats], Floats]
) -> tuple[Floats, Floats]:
    """Add the points just outside the span, so that the line reaches its edges."""
    series, part, ruler = piece.curve.series, piece.part, piece.curve.ruler
    half = (span[1] - span[0]) / max(1, width - 1) / 2
    first, after = np.searchsorted(
        series.keys, ruler.keys_from(np.array([span[0] - half, span[1] + half]), part.attempt)
    )
    outside = [index for index in (first - 1, after) if part.start <= index < part.stop]
    at = (ruler.place(series.keys[outside]) - span[0]) / (2 * half)
    values = series.values[outside]
    places: Floats = np.concatenate(
        (piece.columns.places * 1.0, np.where(at < width / 2, np.minimum(at, -0.5), np.maximum(at, width - 0.5)))
    )
    order = np.argsort(places)
    return places[order], np.concatenate((middle, depth(np.where(np.isfinite(values), values, np.nan))))[order]


def _mark_what_is_not_drawn(
    grid: Grid, pieces: list[_Piece], scale: Scale, gutter: int, rows: int
) -> tuple[float | None, float | None]:
    """Marks values beyond the axis, and NaN and Inf. Returns the highest and lowest of the former."""
    above, below = [], []
    for piece in pieces:
        cells = gutter + piece.columns.places // 2
        over, under = scale.share(piece.high) > 1 + 1e-9, scale.share(piece.low) < -1e-9
        above += piece.high[over].tolist()
        below += piece.low[under].tolist()
        ink = "abandoned" if piece.part.abandoned else "warning"
        for row, chosen, symbol in ((0, over, "↑"), (rows - 1, under, "↓")):
            grid.codes[row, cells[chosen]], grid.inks[row, cells[chosen]] = ord(symbol), grid.ink(ink)
    for piece in pieces:
        cells = gutter + piece.columns.places[piece.columns.nonfinite > 0] // 2
        grid.codes[0, cells], grid.inks[0, cells] = (
            ord(NONFINITE),
            grid.ink("abandoned" if piece.part.abandoned else "critical"),
        )
    return max(above, default=None), min(below, default=None)
