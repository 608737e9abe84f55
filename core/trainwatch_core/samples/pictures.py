"""Decodes an image that anyone may have made, at the size at which it is shown."""

import io
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainwatch_core.common import limits
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.samples.items import ImageSample

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")  # some of Pillow's other decoders start programs
_BEHIND_TRANSPARENCY = (128, 128, 128, 255)


@dataclass(frozen=True, eq=False)
class Picture:
    image: "Image"  # RGB
    full_size: tuple[int, int]
    caption: str

    def encoded(self, kind: str) -> bytes:
        file = io.BytesIO()
        self.image.save(file, kind)
        return file.getvalue()


def picture_within(sample: ImageSample, width: int, height: int) -> Picture:
    """A smaller image keeps its size. One with too many pixels is refused by its header, before any is decoded."""
    from PIL import Image

    too_large = TrainwatchError(f"larger than the limit of {limits.IMAGE_PIXELS:,} pixels, so it is not opened")
    data = sample.load()
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_FORMATS) as file:
            size, caption = file.size, sample.caption or str(file.info.get("Description", ""))
            if file.width * file.height > limits.IMAGE_PIXELS:
                raise too_large
            image = file if file.mode in ("RGB", "L") else file.convert("RGBA")
            image.thumbnail((max(1, width), max(1, height)))
            paper = Image.new("RGBA", image.size, _BEHIND_TRANSPARENCY)
            return Picture(Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB"), size, caption)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise TrainwatchError("not a whole PNG, JPEG, WebP or GIF image") from error
