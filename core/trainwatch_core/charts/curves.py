"""Curves in braille: a smoothed line over a dim band of every value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from trainwatch_core.charts.axes import Scale
from trainwatch_core.charts.columns import ColumnStats, columns_of
from trainwatch_core.charts.raster import Raster
from trainwatch_core.charts.ruler import Ruler
from trainwatch_core.charts.viewport import Span
from trainwatch_core.common.arrays import Floats, Mask
from trainwatch_core.runs.series import SeriesView, Stretch

_DOT_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]]).reshape(1, 4, 1, 2)
_BRAILLE = 0x2800
_FEW_POINTS = 120  # so few points are shown as they are, unsmoothed
_MOST_STRETCHES = 64
_MOST_CURVES_OF_A_RUN = 2  # among more, a spike keeps its curve's colour, which says whose it is
_DASH_CELLS = 2
_NEIGHBOURS = 15
_SPIKE_SHARE, _SPIKE_TIMES = 0.15, 4  # of the chart's height, and times the usual rise

_Layer = tuple[NDArray[np.int64], str]  # the dots of each cell, and their ink


@dataclass(frozen=True, eq=False)
class DrawnCurve:
    label: str
    series: SeriesView
    ink: str
    ruler: Ruler = field(default_factory=Ruler)
    band: tuple[SeriesView, SeriesView] | None = None


@dataclass(frozen=True)
class Piece:
    curve: DrawnCurve
    part: Stretch
    columns: ColumnStats
    low: Floats
    high: Floats


def pieces_of(curves: Sequence[DrawnCurve], span: Span, dots: int) -> list[Piece]:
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
            pieces.append(Piece(curve, part, columns, np.fmin(low.low, columns.low), np.fmax(high.high, columns.high)))
    return pieces


def draw_curves(
    raster: Raster, pieces: list[Piece], scale: Scale, span: Span, kernel: float, gutter: int, rows: int, alerted: Mask
) -> None:
    """`alerted` says of each column of cells whether an alert began there."""
    shape = 4 * rows, 2 * (raster.codes.shape[1] - gutter)
    bands, spikes, lines = [], [], []
    for piece in pieces:
        ink = "abandoned" if piece.part.abandoned else piece.curve.ink
        line, band, extremes = _dots(piece, scale, span, kernel, shape)
        bands.append((_cells(band), ink if piece.part.abandoned else f"{ink}-dim"))
        if not piece.part.abandoned:
            spiking = _cells(band & _spiking(band, line))
            spikes.append((spiking, ink))
            if len({other.curve.label for other in pieces}) <= _MOST_CURVES_OF_A_RUN:
                spikes.append((spiking * alerted, "spike"))
        # A cell has one colour, so under the line the band gives way, all but its outermost dots.
        cells = _cells(line)
        lines.append((np.where(cells > 0, cells | _cells(extremes), 0), ink))
    codes, inks = raster.codes[:rows, gutter:], raster.inks[:rows, gutter:]
    # Where lines share a cell the later one has it alone, as if it were drawn on top.
    lines.sort(key=lambda line: line[1] != "abandoned")
    for cells, ink in (*bands, *spikes, *lines, *_showing_through(lines)):
        codes[cells > 0], inks[cells > 0] = _BRAILLE + cells[cells > 0], raster.ink(ink)


def _showing_through(lines: list[_Layer]) -> list[_Layer]:
    """Of just two curves, dashes of the lower one. A validation loss would otherwise hide the training loss."""
    inks = list(dict.fromkeys(ink for _, ink in lines if ink != "abandoned"))
    if len(inks) != _MOST_CURVES_OF_A_RUN:
        return []
    is_dash = np.arange(lines[0][0].shape[1]) // _DASH_CELLS % 2 == 1
    return [(cells * is_dash, ink) for cells, ink in lines if ink == inks[0]]


def _spiking(band: Mask, line: Mask) -> Mask:
    """The dots above the line, in columns that stand far above their neighbours."""
    height, width = band.shape
    filled = np.flatnonzero(band.any(axis=0))
    spiking = np.zeros(width, bool)
    if len(filled) > _NEIGHBOURS:
        tops = band.argmax(axis=0)[filled]
        around = sliding_window_view(np.pad(tops, _NEIGHBOURS // 2, "edge"), _NEIGHBOURS)
        rises = np.median(around, axis=1) - tops
        spiking[filled] = rises > max(height * _SPIKE_SHARE, _SPIKE_TIMES * float(np.quantile(np.abs(rises), 0.8)))
    return np.asarray(spiking & (np.arange(height)[:, None] < np.where(line.any(axis=0), line.argmax(axis=0), height)))


def _cells(dots: Mask) -> NDArray[np.int64]:
    cells: NDArray[np.int64] = (dots.reshape(dots.shape[0] // 4, 4, -1, 2) * _DOT_BITS).sum(axis=(1, 3))
    return cells


def _dots(piece: Piece, scale: Scale, span: Span, kernel: float, shape: tuple[int, int]) -> tuple[Mask, Mask, Mask]:
    """The line, the band of all values around it, and the band's dots that stand clear of the line."""
    height, width = shape
    columns, heights = piece.columns, np.arange(height)[:, None]

    def depth(values: Floats) -> Floats:
        return np.asarray((1 - scale.share(values).clip(0, 1)) * (height - 1))

    finite = columns.count > 0
    middle = depth(columns.mean)
    if kernel and finite.sum() > 8 and columns.count.sum() > _FEW_POINTS:
        middle[finite] = _smoothed(_without_spikes(middle[finite], height), kernel)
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


def _without_spikes(depths: Floats, height: int) -> Floats:
    """A spike is drawn as itself. Smoothed into the line it would be a hill that the run never had."""
    medians = np.median(sliding_window_view(np.pad(depths, 2, "edge"), 5), axis=1)
    return np.where(medians - depths > height * _SPIKE_SHARE, medians, depths)


def _smoothed(values: Floats, kernel: float) -> Floats:
    """A Gaussian mean whose ends are mirrored about their own trend, so a steep start is not pulled down."""
    radius = min(int(3 * kernel), len(values) - 1)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / kernel) ** 2)
    first, last = values[:3].mean() - (values[2] - values[0]) / 2, values[-3:].mean() + (values[-1] - values[-3]) / 2
    padded = np.concatenate((2 * first - values[radius:0:-1], values, 2 * last - values[-2 : -radius - 2 : -1]))
    smooth: Floats = np.convolve(padded, weights / weights.sum(), "valid").clip(values.min(), values.max())
    return smooth


def _with_neighbours(
    piece: Piece, span: Span, width: int, middle: Floats, depth: Callable[[Floats], Floats]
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
