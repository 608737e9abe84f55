"""An image in characters. Half cells need nothing but colour, so they work over SSH and in tmux."""

import itertools

import numpy as np

from trainwatch_core.charts.raster import Cells
from trainwatch_core.samples.pictures import Picture

_GREYS = " ░▒▓█"


def cells_for(picture: Picture, width: int, rows: int) -> tuple[int, int]:
    """The columns and rows that it takes at most, keeping its shape. A cell is twice as high as it is wide."""
    across, down = picture.full_size
    scale = min(width / across, 2 * rows / down)
    return max(1, round(across * scale)), max(1, round(down * scale / 2))


def half_cells(picture: Picture, width: int, rows: int, has_few_colours: bool) -> list[Cells]:
    """Each cell is two pixels: the upper is its text's colour, and the lower its background."""
    from PIL.Image import Resampling

    columns, rows = cells_for(picture, width, rows)
    if has_few_colours:
        greys = np.asarray(picture.image.convert("L").resize((columns, rows), Resampling.BOX), np.int64)
        return [[("".join(_GREYS[grey * len(_GREYS) // 256] for grey in row), "")] for row in greys.tolist()]
    pixels = np.asarray(picture.image.resize((columns, 2 * rows), Resampling.BOX))
    lines = []
    for upper, lower in zip(pixels[::2], pixels[1::2], strict=True):
        inks = (
            f"#{top.tobytes().hex()} on #{bottom.tobytes().hex()}" for top, bottom in zip(upper, lower, strict=True)
        )
        lines.append([("▀" * len(list(same)), ink) for ink, same in itertools.groupby(inks)])
    return lines
