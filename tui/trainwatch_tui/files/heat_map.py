"""Modules down, layers across."""

import math

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import number
from trainwatch_core.inspection.module_tree import LayerGrid, largest
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.styles import heat
from trainwatch_tui.drawing.text import fit, flow, literal, tail, widest

_MOST_ROWS = 16
_WIDEST_CELL = 4
_LOGARITHMIC_FROM = 30  # the ratio of the largest value to the smallest


class _Scale:
    def __init__(self, grid: LayerGrid, has_few_colours: bool) -> None:
        self._has_few_colours = has_few_colours
        self._values = [value for row in grid.rows.values() for value in row.values()]
        positive = [value for value in self._values if 0 < value < math.inf]
        self._range = (min(positive), max(positive)) if positive else None
        self._is_log = bool(self._range and self._range[1] > _LOGARITHMIC_FROM * self._range[0])

    def cell(self, value: float) -> tuple[str, str]:
        if math.isnan(value):
            return "✖", "critical"
        if math.isinf(value):
            return "∞", "secondary"
        if value == 0 or self._range is None:
            return "·", "quiet"
        low, high, value = (math.log(x) if self._is_log else x for x in (*self._range, value))
        return heat((value - low) / (high - low) if high > low else 0.5, self._has_few_colours)

    def legend(self) -> list[Cells]:
        items: list[Cells] = []
        if self._range:
            low, high = map(number, self._range)
            ramp = (heat(step / 7, self._has_few_colours) for step in range(8))
            scale = " (log)" if self._is_log else ""
            items.append([(f"{low} ", "quiet"), *ramp, (f" {high}{scale}", "quiet")])
        for value, meaning in ((0.0, "zero"), (math.inf, "from zero"), (math.nan, "NaN/Inf")):
            if any(str(present) == str(value) for present in self._values):
                items.append([self.cell(value), (f" {meaning}", "quiet")])
        return items


def heat_map(title: str, grid: LayerGrid, layout: PageLayout) -> list[Cells]:
    scale = _Scale(grid, layout.has_few_colours)
    names = list(grid.rows)[:_MOST_ROWS]
    label_width = min(widest(names, least=5), max(layout.width // 3, layout.width - len(grid.layers) - 1))
    room = max(1, layout.width - label_width - 1)
    step = math.ceil(len(grid.layers) / room)  # layers that share a cell show the worst of them
    groups = [grid.layers[start : start + step] for start in range(0, len(grid.layers), step)]
    cell_width = min(_WIDEST_CELL, room // len(groups))
    filled = cell_width - (cell_width > 2)
    lines = flow([literal(title, "strong"), *scale.legend()], layout.width, literal("  "))
    for name in names:
        line = fit(literal(tail(name, label_width)), label_width + 1)
        for layers in groups:
            values = [grid.rows[name][layer] for layer in layers if layer in grid.rows[name]]
            glyph, style = scale.cell(largest(values)) if values else (" ", "")
            glyphs = glyph if glyph in "✖∞·" else glyph * filled
            line.append((glyphs.center(filled).ljust(cell_width), style))
        lines.append(line)
    stride = next((n for n in (1, 2, 5) if n * cell_width > len(str(grid.layers[-1])) + 1), 10)
    axis = "".join(str(layers[0]).ljust(stride * cell_width) for layers in groups[::stride])
    lines.append(literal(f"{'layer':<{label_width}} {axis}".rstrip(), "quiet"))
    if len(grid.rows) > len(names):
        lines.append(literal(f"… and {len(grid.rows) - len(names):,} more modules", "quiet"))
    return lines
