"""The summaries of an event file that are no scalars: text, images and histograms."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np

from trainwatch_core.common.arrays import Floats
from trainwatch_core.formats import tf_summaries
from trainwatch_core.formats.protobuf_schema import text_of

HEAD_BYTES = 512  # of a record; they hold its step and its tag
LARGE_BYTES = 1 << 13  # passing over a smaller record saves nothing
PNG_MARK = b"\x89PNG"

_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# A time, perhaps a step, a summary, its first value, and the length of that value's tag.
_OPENING = re.compile(rb"\x09.{8}(?:\x10(%b))?\x2a%b\x0a(%b)(\x0a)([\x00-\x7f])" % ((_VARINT,) * 3), re.DOTALL)
_IMAGE_KEY, _TENSOR_KEY, _FLOAT_KEY = b"\x22", b"\x42", b"\x15"
_STRINGS = 7  # TensorFlow's number for the type


class LargeImage(NamedTuple):
    step: int
    tag: str


def large_image_in(head: bytes, length: int) -> LargeImage | None:
    """Told from the first bytes of a record of that length, so that the image need not be read."""
    opening = _OPENING.match(head) if length >= LARGE_BYTES else None
    if opening is None or opening.start(3) + _varint(opening[2]) != length:  # other values follow
        return None
    tag_end = opening.end() + opening[4][0]
    key = head[tag_end : tag_end + 1]
    if key == _IMAGE_KEY or (key == _TENSOR_KEY and PNG_MARK in head):
        return LargeImage(_varint(opening[1] or b""), text_of(head[opening.end() : tag_end]))
    return None


def is_plain_scalar(head: bytes, length: int) -> bool:
    """Whether the record ends with its first tag and one float."""
    opening = _OPENING.match(head)
    tag_end = opening.end() + opening[4][0] if opening else length
    return head[tag_end : tag_end + 1] == _FLOAT_KEY and tag_end + 5 == length


def _varint(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data))


def kind_of(value: Any, is_before_training: bool) -> Literal["text", "images", "histogram"] | None:
    """None of a scalar, of settings, and of whatever else TensorBoard draws."""
    plugin = value.metadata.plugin.name
    if value.HasField("image") or plugin == b"images":
        return "images"
    if value.HasField("histogram") or plugin == b"histograms":
        return "histogram"
    is_text = plugin == b"text" and value.tensor.dtype == _STRINGS
    return "text" if is_text and not tf_summaries.describes_the_run(value, is_before_training) else None


def images_in(value: Any) -> list[bytes]:
    """A tensor holds the width and the height first."""
    return [value.image.encoded] if value.HasField("image") else list(value.tensor.strings[2:])


def histogram_in(value: Any) -> tuple[Floats, Floats]:
    """Its edges and its counts."""
    if value.HasField("histogram"):
        old = value.histogram
        size = min(len(old.limits), len(old.counts))
        # The outer buckets reach far beyond the values that they hold.
        return np.clip([old.low, *old.limits[:size]], old.low, old.high), np.array(old.counts[:size], np.float64)
    numbers = tf_summaries.numbers_in(value.tensor).astype(np.float64)
    lefts, rights, counts = numbers[: len(numbers) // 3 * 3].reshape(-1, 3).T
    return np.append(lefts, rights[-1:] if len(rights) else 0.0), counts
