"""TensorBoard event files, read without TensorFlow."""

from typing import Any

import numpy as np

from trainwatch_core.common import limits
from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.formats import tf_media, tf_summaries
from trainwatch_core.formats.base import Format, ReadOptions
from trainwatch_core.formats.batch import Batch, Column, Event, rows_with
from trainwatch_core.formats.protobuf_schema import text_of, varints_at
from trainwatch_core.formats.rows import Rows
from trainwatch_core.formats.spans import digests, groups, numbers_at
from trainwatch_core.formats.tfrecords import length_at, sound_records
from trainwatch_core.formats.tracker_rows import add_steps, metric_name

# A plain scalar's record is its time, its step, a part that is the same for every step, and a float32.
_TIME_KEY, _STEP_KEY, _SUMMARY_KEY, _FLOAT_KEY = 0x09, 0x10, 0x2A, 0x15
_TIME_BYTES, _FLOAT_BYTES = 9, 4
_LONGEST_PLAIN_RECORD = 255


class EventFile(Format):
    """The protobuf library decodes one record of each tag. The others of that tag are then cut out in bulk."""

    name = "tfevents"
    preference = 20
    is_text = False
    longest_unit = limits.DOCUMENT_BYTES
    _has_scalars = False

    @classmethod
    def evidence_at(cls, head: bytes, options: ReadOptions) -> int | None:
        return None if length_at(head, 0) is None else -1

    def hole_in(self, data: bytes) -> int:
        if bytes(16) not in data:  # a histogram has as many zeros, so it is the checksums that tell
            return -1
        _, starts, stops, damaged = sound_records(data, final=False)
        ends = np.concatenate(([0], stops + 4))
        return int(ends[np.argmax(np.append(starts - 12, -1) != ends)]) if damaged else -1

    def parse(self, data: bytes, final: bool) -> tuple[int, list[Batch]]:
        used, starts, stops, damaged = sound_records(data, final)
        self.skipped += damaged
        return used, [self._batch(data, starts, stops)] if len(starts) else []

    def _batch(self, data: bytes, starts: Ints, stops: Ints) -> Batch:
        size = len(starts)
        plain_steps, summaries = _steps(data, starts)
        scalars = _plain_scalars(data, starts, summaries, stops)
        # These are right for the plain scalars. The other records get theirs as they are decoded.
        steps, times = plain_steps.astype(np.float64), numbers_at(data, starts + 1, "<f8")
        is_plain = np.zeros(size, bool)
        for _, column in scalars:
            is_plain[column.rows] = True
        first_plain = min((int(column.rows[0]) for _, column in scalars), default=size)
        rows = Rows()
        for row in np.flatnonzero(~is_plain).tolist():
            self._has_scalars |= row > first_plain
            if (event := tf_summaries.event_in(data[starts[row] : stops[row]])) is None:
                self.skipped += 1
            else:
                steps[row], times[row] = event.step, event.time
                self._add_event(rows, row, event)
        self._has_scalars |= bool(scalars)
        batch = rows.batch(size)
        for name, column in scalars:
            batch.add(name, column)
        is_filled, every_row = rows_with(batch, list(batch.columns)), np.arange(size)
        add_steps(batch, steps)
        batch.add("time", Column(every_row, times))
        return batch.take(is_filled)

    def _add_event(self, rows: Rows, row: int, event: Any) -> None:
        if tf_summaries.starts_a_session(event):
            rows.add_event(row, Event("start"))
        for value in event.summary.values:
            if (scalar := tf_summaries.scalar_in(value)) is not None:
                rows.add_number(row, metric_name(text_of(value.tag)), scalar)
                self._has_scalars = True
            elif tf_media.kind_of(value, is_before_training=not self._has_scalars):
                self.has_samples = True
            elif settings := tf_summaries.settings_in(value, is_before_training=not self._has_scalars):
                self.settings = {**self.settings, **settings}


def _plain_scalars(data: bytes, starts: Ints, summaries: Ints, stops: Ints) -> list[tuple[str, Column]]:
    floats = stops - _FLOAT_BYTES
    may_be_plain: Mask = (stops - starts <= _LONGEST_PLAIN_RECORD) & (summaries < floats)
    for offsets, key in ((starts, _TIME_KEY), (summaries, _SUMMARY_KEY), (floats - 1, _FLOAT_KEY)):
        may_be_plain &= numbers_at(data, offsets, "u1") == key
    candidates = np.flatnonzero(may_be_plain)
    found = []
    for group in groups(digests(data, summaries[candidates], floats[candidates])):
        rows = candidates[group]
        event = tf_summaries.event_in(data[starts[rows[0]] : stops[rows[0]]])
        if event is None or len(event.summary.values) != 1:
            continue
        (value,) = event.summary.values
        if value.HasField("simple") and not value.HasField("metadata"):  # so the float is the record's last field
            with np.errstate(invalid="ignore"):
                values = numbers_at(data, floats[rows], "<f4").astype(np.float64)
            found.append((metric_name(text_of(value.tag)), Column(rows, values)))
    return found


def _steps(data: bytes, starts: Ints) -> tuple[Ints, Ints]:
    """Each event's step, a varint that follows its time unless it is 0, and where its next field starts."""
    has_step = numbers_at(data, starts + _TIME_BYTES, "u1") == _STEP_KEY
    steps, stops = varints_at(data, starts + _TIME_BYTES + 1)
    return steps * has_step, np.where(has_step, stops, starts + _TIME_BYTES)
