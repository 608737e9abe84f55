"""A histogram's course as a heat map: steps across, and values up."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import number
from trainwatch_core.samples.density import Density, density_of, quantiles_of
from trainwatch_core.samples.items import Histogram, SampleSet
from trainwatch_core.samples.library import SampleLibrary
from trainwatch_core.watch.views import RunView
from trainwatch_tui.drawing.styles import heat
from trainwatch_tui.drawing.text import literal
from trainwatch_tui.samples.scene import Scene, SceneRequest

_LABEL_WIDTH = 9
_AXIS_ROWS = 2
_REMEMBERED = 512
_FAINTEST = 0.004  # of a column's fullest cell


class HistogramScenes:
    def __init__(self) -> None:
        self._histogram = lru_cache(_REMEMBERED)(_histogram)

    def scene(self, run: RunView, sets: Sequence[SampleSet], of: SampleSet, place: int, request: SceneRequest) -> Scene:
        columns, rows = max(2, request.width - _LABEL_WIDTH - 1), max(3, request.height - _AXIS_ROWS)
        steps = np.linspace(of.steps[0], of.steps[-1], columns)
        histograms = [self._histogram(run.samples, of.name, of.steps[of.place_nearest(step)]) for step in steps]
        title = literal(of.name, "strong")
        spread = quantiles_of(self._histogram(run.samples, of.name, of.steps[place]), (0.05, 0.5, 0.95))
        if spread is not None:
            title += literal("  median {1} · 90% from {0} to {2}".format(*map(number, spread)), "quiet")
        lines = [literal("These histograms hold no finite values.", "warning")]
        if density := density_of(histograms, rows):
            marked = int(np.abs(steps - of.steps[place]).argmin())
            lines = [*_map(density, request.has_few_colours), *_axis(of, columns, marked)]
        return Scene(list_title="Histograms", entries=[(own.name, []) for own in sets], title=title, lines=lines)


def _histogram(library: SampleLibrary, name: str, step: int) -> Histogram | None:
    try:
        found = library.read(SampleSet("histogram", name, (step,)), step)
    except TrainwatchError:
        return None
    return next((own for own in found if isinstance(own, Histogram)), None)


def _map(density: Density, has_few_colours: bool) -> list[Cells]:
    last, lines = len(density.shares) - 1, []
    for row, shares in enumerate(density.shares.tolist()):
        value = density.high - (density.high - density.low) * row / last
        label = number(value) if row in (0, last // 2, last) else ""
        # The root keeps a thin tail visible beside the peak.
        cells = [heat(share**0.5, has_few_colours) if share > _FAINTEST else (" ", "") for share in shares]
        lines.append([(f"{label:>{_LABEL_WIDTH}} ", "quiet"), *cells])
    return lines


def _axis(of: SampleSet, columns: int, marked: int) -> list[Cells]:
    margin, first, last = " " * (_LABEL_WIDTH + 1), f"{of.steps[0]:,}", f"{of.steps[-1]:,}"
    return [
        [(margin + "─" * marked, "frame"), ("▲", "accent"), ("─" * (columns - marked - 1), "frame")],
        [(margin + first + last.rjust(columns - len(first)), "quiet")],
    ]
