"""The text, image and histogram summaries in a TensorBoard event file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from trainwatch_core.common import limits
from trainwatch_core.formats import tf_media, tf_summaries, tfrecords
from trainwatch_core.formats.protobuf_schema import text_of
from trainwatch_core.samples.items import Histogram, ImageSample, Sample, SampleSet
from trainwatch_core.samples.rows import text_samples
from trainwatch_core.samples.store import SampleStore, naming_failures

_RECORDS_AT_ONCE = 20_000
_SEARCHED_AFTER_DAMAGE = 1 << 22
_NUMBERED_IMAGE = re.compile(r"(.+?)(?:/image)?/(\d{1,4})")
_VERL_SAMPLE = re.compile(r"^### Sample \d+\n\*\*Input:\*\* ", re.MULTILINE)


class EventSamples(SampleStore[tuple[int, int]]):
    """A place is the offset of a record, and the number of a value in it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._offset = 0
        self._has_scalars = False

    def scan(self) -> bool:
        with naming_failures(self.path), self.path.open("rb") as file:
            size = file.seek(0, 2)
            if size < self._offset:
                self._entries, self._offset, self._has_scalars = {}, 0, False
            return all(self._scan_record(file, size) for _ in range(_RECORDS_AT_ONCE))

    def _scan_record(self, file: BinaryIO, size: int) -> bool:
        """False if no whole record follows."""
        file.seek(self._offset)
        head = file.read(tf_media.HEAD_BYTES)
        if (length := tfrecords.length_at(head, 0)) is None:
            return self._pass_damage(file, size)
        if self._offset + length + tfrecords.FRAME_BYTES > size:
            return False
        record = head[tfrecords.HEADER_BYTES :][:length]
        if image := tf_media.large_image_in(record, length):
            self._note_image(image.tag, image.step, 0)
        elif not (self._has_scalars and tf_media.is_plain_scalar(record, length)):
            self._note_event(_event_at(file, self._offset))
        self._offset += length + tfrecords.FRAME_BYTES
        return True

    def _pass_damage(self, file: BinaryIO, size: int) -> bool:
        file.seek(self._offset)
        found = tfrecords.next_record(file.read(_SEARCHED_AFTER_DAMAGE), 1)
        has_more = self._offset + _SEARCHED_AFTER_DAMAGE < size
        self._offset += found or has_more * (_SEARCHED_AFTER_DAMAGE - tfrecords.HEADER_BYTES)
        return bool(found or has_more)

    def _note_event(self, event: Any) -> None:
        for number, value in enumerate(event.summary.values if event else ()):
            self._has_scalars |= tf_summaries.scalar_in(value) is not None
            kind, tag = tf_media.kind_of(value, is_before_training=not self._has_scalars), text_of(value.tag)
            if kind == "images":
                self._note_image(tag, event.step, number)
            elif kind:
                self._note(kind, tag.removesuffix("/text_summary"), event.step, (self._offset, number))

    def _note_image(self, tag: str, step: int, number: int) -> None:
        name, slot = _name_and_slot(tag)
        self._note("images", name, step, (self._offset, number), slot)

    def _read(self, of: SampleSet, place: tuple[int, int]) -> list[Sample]:
        offset, number = place
        with naming_failures(self.path), self.path.open("rb") as file:
            event = _event_at(file, offset)
            if event is None or number >= len(event.summary.values):
                raise ValueError(f"the record at byte {offset:,} is damaged")
        value = event.summary.values[number]
        if of.kind == "images":
            _, first = _name_and_slot(text_of(value.tag))
            images = enumerate(tf_media.images_in(value), first)
            return [ImageSample(slot, "", image.__bytes__) for slot, image in images]
        if of.kind == "histogram":
            return [Histogram(*tf_media.histogram_in(value))]
        return text_samples([row for text in value.tensor.strings for row in _rows_in(text_of(text))])


def _event_at(file: BinaryIO, offset: int) -> Any:
    file.seek(offset)
    length = tfrecords.length_at(file.read(tfrecords.HEADER_BYTES), 0)
    if length is None or length > limits.DOCUMENT_BYTES:
        return None
    record = file.read(length)
    return tf_summaries.event_in(record) if tfrecords.is_sound(record, file.read(4)) else None


def _name_and_slot(tag: str) -> tuple[str, int]:
    match = _NUMBERED_IMAGE.fullmatch(tag)
    return (match[1], int(match[2])) if match else (tag, 0)


def _rows_in(text: str) -> Iterator[dict[str, object]]:
    """verl writes the samples of a step as one page of Markdown. Any other text is one sample."""
    _, *parts = _VERL_SAMPLE.split(text)
    if not parts:
        yield {"completion": text}
    for part in parts:
        prompt, _, rest = part.partition("\n\n**Output:** ")
        completion, _, ending = rest.rpartition("\n\n**Score:** ")
        score = ending.partition("\n")[0]
        try:
            yield {"prompt": prompt, "completion": completion, "score": float(score)}
        except ValueError:
            yield {"prompt": prompt, "completion": rest}
