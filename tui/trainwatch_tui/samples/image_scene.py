"""One prompt's images across the steps, like a strip of film."""

from functools import lru_cache

import numpy as np

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.secrets import masked_text
from trainwatch_core.samples.items import ImageSample, SampleSet
from trainwatch_core.samples.library import SampleLibrary
from trainwatch_core.samples.pictures import Picture, picture_within
from trainwatch_core.watch.views import RunView
from trainwatch_tui.drawing import graphics
from trainwatch_tui.drawing.pixels import cells_for, half_cells
from trainwatch_tui.drawing.text import block_width, literal, side_by_side, wrap
from trainwatch_tui.samples.scene import Scene, SceneRequest

_MOST_FRAMES = 4
_NARROWEST_FRAME = 20
_PIXELS_A_CELL = 12  # across, where the terminal draws the image itself
_CAPTION_ROWS = 1


class ImageScenes:
    def __init__(self) -> None:
        self._picture = lru_cache(4 * _MOST_FRAMES)(_picture)

    def scene(self, run: RunView, of: SampleSet, place: int, request: SceneRequest) -> Scene:
        images = _images_at(run.samples, of, of.steps[place])
        if not images:
            raise TrainwatchError("This step has no image.")
        slot, rows = images[min(request.entry, len(images) - 1)].slot, max(2, request.height - _CAPTION_ROWS)
        # A cell is about twice as high as it is wide, and most images are about square.
        frames = max(1, min(_MOST_FRAMES, len(of.steps), request.width // max(_NARROWEST_FRAME, rows + 4)))
        width = block_width(request.width, frames)
        scale = _PIXELS_A_CELL if request.has_graphics else 1
        title, blocks, uploads = literal(of.name, "strong"), [], []
        for number, own in enumerate(_places_shown(len(of.steps), frames, place)):
            ink = "accent-badge" if own == place else "quiet"
            heading = literal(f" {'epoch' if of.counts_epochs else 'step'} {of.steps[own]:,} ", ink)
            try:
                picture = self._picture(run.samples, of.name, of.steps[own], slot, width * scale, 2 * rows * scale)
            except TrainwatchError as error:
                blocks.append([heading, *wrap(literal(str(error), "warning"), width)])
                continue
            if request.has_graphics:
                upload, lines = graphics.placed(picture, number, *cells_for(picture, width, rows))
                uploads.append(upload)
            else:
                lines = half_cells(picture, width, rows, request.has_few_colours)
            blocks.append([heading, *lines])
            if own == place:
                title += literal("  {}×{}  ".format(*picture.full_size), "quiet") + literal(
                    masked_text(picture.caption)
                )
        labels = [masked_text(image.caption) or f"prompt {image.slot}" for image in images]
        entries: list[tuple[str, Cells]] = [(label, []) for label in labels]
        lines = side_by_side(blocks, width)
        return Scene(list_title="Prompts", entries=entries, title=title, lines=lines, uploads=tuple(uploads))


def _places_shown(count: int, frames: int, chosen: int) -> list[int]:
    """Spread over the run. The chosen one takes the place of the nearest, so the others need no new reading."""
    places = np.linspace(0, count - 1, frames).round().astype(int)
    places[np.abs(places - chosen).argmin()] = chosen
    return list(map(int, places))


def _images_at(library: SampleLibrary, of: SampleSet, step: int) -> list[ImageSample]:
    images = (sample for sample in library.read(of, step) if isinstance(sample, ImageSample))
    return sorted(images, key=lambda image: image.slot)


def _picture(library: SampleLibrary, name: str, step: int, slot: int, width: int, height: int) -> Picture:
    for image in _images_at(library, SampleSet("images", name, (step,)), step):
        if image.slot == slot:
            return picture_within(image, width, height)
    raise TrainwatchError("No image of this prompt.")
