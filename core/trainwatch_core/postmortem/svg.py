"""The shapes of a vector chart. Each column keeps its minimum and maximum, so no spike is lost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trainwatch_core.charts.axes import Scale, x_ticks
from trainwatch_core.charts.curves import DrawnCurve, Piece, pieces_of
from trainwatch_core.charts.plot import AxisMark, scale_of
from trainwatch_core.charts.viewport import Span, Viewport
from trainwatch_core.common.arrays import Floats
from trainwatch_core.common.text import number

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 14, 12, 22
_Y_TICKS = 5
_PIXELS_A_TICK = 90
_OPENING_SHARE = 0.1
_FLATTENED_FROM = 30  # times the bulk's range; an outlier beyond it is marked at the edge, with its value


@dataclass(frozen=True)
class CurvePaths:
    ink: str
    line: str  # path data
    band: str


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str
    ink: str = ""


@dataclass(frozen=True)
class SvgChart:
    title: str
    note: str
    width: int
    height: int
    box: tuple[int, int, int, int]  # left, top, right, bottom
    shapes: list[CurvePaths]
    legend: list[tuple[str, str]]
    x_ticks: list[Label]
    y_ticks: list[Label]
    marks: list[Label]


def figure(
    title: str,
    curves: Sequence[DrawnCurve],
    marks: Sequence[AxisMark],
    view: Viewport,
    span: Span,
    size: tuple[int, int],
    log: bool | None = None,
) -> SvgChart:
    width, height = size
    left, top, right, bottom = box = _LEFT, _TOP, width - _RIGHT, height - _BOTTOM
    pieces = pieces_of(curves, span, right - left + 1)
    scale = _scale(pieces, log)

    def x_of(place: float) -> float:
        return round(left + (place - span[0]) / (span[1] - span[0]) * (right - left), 1)

    def y_of(values: Floats) -> Floats:
        return np.asarray(bottom - scale.share(values).clip(0, 1) * (bottom - top)).round(1)

    spoiled = {
        left + int(place) // 6 * 6 for piece in pieces for place in piece.columns.places[piece.columns.nonfinite > 0]
    }
    labels = [Label(x, top, "✕", "critical") for x in sorted(spoiled)]
    placed = {round(x_of(mark.place)): mark for mark in marks if span[0] <= mark.place <= span[1]}
    labels += [Label(x, bottom + 4, mark.symbol, mark.ink) for x, mark in placed.items()]
    beyond = [value for piece in pieces for value in piece.high[scale.share(piece.high) > 1 + 1e-9].tolist()]
    notes = [*(["log scale"] if scale.log else []), *([f"reaches {number(max(beyond))}"] if beyond else [])]
    return SvgChart(
        title=title,
        note=" · ".join(notes),
        width=width,
        height=height,
        box=box,
        shapes=[_paths(piece, left, y_of(piece.columns.mean), y_of(piece.low), y_of(piece.high)) for piece in pieces],
        legend=[(curve.label, curve.ink) for curve in curves] if len(curves) > 1 else [],
        x_ticks=[Label(x_of(place), height - 4, text) for place, text in x_ticks(view, span, width // _PIXELS_A_TICK)],
        y_ticks=[Label(left - 6, float(y_of(np.array(value))), text) for value, text in scale.ticks(_Y_TICKS)],
        marks=labels,
    )


def _scale(pieces: list[Piece], log: bool | None) -> Scale:
    """A page has more room than a terminal, so the axis reaches every value that leaves the rest readable.

    But not the first values: an untrained model's loss is no event, and would flatten all that came of it.
    """
    bulk = scale_of(pieces, log)
    sides = [side[math.ceil(len(side) * _OPENING_SHARE) :] for piece in pieces for side in (piece.low, piece.high)]
    shares = np.concatenate([bulk.share(side) for side in sides] or [np.empty(0)])
    shares = shares[np.abs(shares) < _FLATTENED_FROM]
    low, high = (bulk.low + share * (bulk.high - bulk.low) for share in (shares.min(initial=0), shares.max(initial=1)))
    return Scale(float(low), float(high), bulk.log) if abs(high) + abs(low) < (299 if bulk.log else 1e300) else bulk


def _paths(piece: Piece, left: int, means: Floats, lows: Floats, highs: Floats) -> CurvePaths:
    known = np.isfinite(means)
    xs = (left + piece.columns.places).tolist()
    starts = known & ~np.r_[False, known[:-1]]  # a NaN breaks the line
    line = "".join(
        f"M{x} {y:g}h0" if start else f"L{x} {y:g}"
        for x, y, start, is_known in zip(xs, means.tolist(), starts, known, strict=True)
        if is_known
    )
    band = "".join(
        f"M{x} {low:g}V{high:g}" for x, low, high in zip(xs, lows.tolist(), highs.tolist(), strict=True) if low > high
    )
    return CurvePaths("abandoned" if piece.part.abandoned else piece.curve.ink, line, band)
