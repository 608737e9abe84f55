"""Tails an event file and leaves its large images unread, as they may be a thousand times the size of its scalars."""

from collections.abc import Callable
from pathlib import Path

from trainwatch_core.formats import tf_media
from trainwatch_core.formats.tfrecords import FRAME_BYTES, HEADER_BYTES, length_at, short_records_end
from trainwatch_core.sources.file import FileTail

_WINDOW_BYTES = 1 << 14
_IMAGES_AT_ONCE = 4096


class EventFileTail(FileTail):
    """Until the parser has been given an image, and so knows that there are some, it is a plain tail."""

    def __init__(self, locate: Callable[[], Path]) -> None:
        super().__init__(locate)
        self._has_images = False
        self._kept = bytearray()  # records from between images, which the parser has yet to use
        self._rest = b""

    def peek(self, limit: int) -> bytes:
        generation = self.generation
        for _ in range(_IMAGES_AT_ONCE if self._has_images else 0):
            if len(self._kept) >= limit or not self._sift(generation):
                break
        self._rest = super().peek(_WINDOW_BYTES if self._kept else limit)
        if self.generation != generation:
            self._kept.clear()
        return bytes(self._kept) + self._rest if self._kept else self._rest

    def _sift(self, generation: int) -> bool:
        """Keeps the short records that come next, and passes over an image after them. False if neither is there."""
        window = super().peek(_WINDOW_BYTES)
        if self.generation != generation:
            return False
        end = short_records_end(window, tf_media.LARGE_BYTES)
        self._kept += window[:end]
        super().consume(end)
        length = length_at(window, end)
        is_whole = length is not None and end + length + FRAME_BYTES <= len(window) + self.backlog
        if length and is_whole and tf_media.large_image_in(window[end + HEADER_BYTES :][: tf_media.HEAD_BYTES], length):
            self.skip(length + FRAME_BYTES)
            return True
        return end > 0

    def consume(self, size: int) -> None:
        from_file = max(0, size - len(self._kept))
        del self._kept[:size]
        self._has_images = self._has_images or self._rest.find(tf_media.PNG_MARK, 0, from_file) >= 0
        super().consume(from_file)
