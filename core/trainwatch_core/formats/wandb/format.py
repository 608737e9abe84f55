"""A W&B run: its rows, name, settings, console and exit."""

from dataclasses import replace
from typing import Any

from trainwatch_core.common import limits
from trainwatch_core.common.lenient_json import value_in
from trainwatch_core.formats.base import Format, ReadOptions
from trainwatch_core.formats.batch import Batch, Event
from trainwatch_core.formats.crashes import CrashWatcher
from trainwatch_core.formats.protobuf_schema import decoded, text_of
from trainwatch_core.formats.tracker_rows import StepChoice, event_batch
from trainwatch_core.formats.transcript import Transcript
from trainwatch_core.formats.wandb.axes import DeclaredAxes
from trainwatch_core.formats.wandb.blocks import MAGIC, Records, records_in
from trainwatch_core.formats.wandb.history import history_batch
from trainwatch_core.formats.wandb.schema import SAMPLE_TYPES, key_of, messages

_INTERRUPTED = 255  # the exit code that W&B gives to Ctrl-C
_LAST_LINES = 200  # of the console, in which to look for the error


class WandbFile(Format):
    name = "wandb"
    preference = 30
    is_text = False
    longest_unit = limits.DOCUMENT_BYTES

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self.transcript: Transcript = Transcript()
        self._offset = 0  # in the file, of the next byte that we are given
        self._axes = DeclaredAxes()
        self._steps = StepChoice(options.step_key, self._axes.of)
        self._is_preempted = False

    @classmethod
    def evidence_at(cls, head: bytes, options: ReadOptions) -> int | None:
        return -1 if head.startswith(MAGIC) else None

    def hole_in(self, data: bytes) -> int:
        return data.find(bytes(64))  # longer than any padding

    def parse(self, data: bytes, final: bool) -> tuple[int, list[Batch]]:
        framed = records_in(data, self._offset, final)
        self._offset += framed.used
        self.skipped += framed.damaged
        if framed.damaged:
            self.doubts = ("Part of the file is damaged or cut short, so some rows may be missing.",)
        records = self._decoded(framed)
        self._describe(records)
        batches = []
        if records.history:
            batch, undecodable = history_batch(records.history[:])  # quicker than list()
            self.skipped += undecodable
            self.has_samples = self.has_samples or _holds_samples(framed.joined)
            batches.append(self._with_steps(batch))
        return framed.used, batches + [event_batch(self._ending(end.code)) for end in records.exit]

    def _decoded(self, framed: Records) -> Any:
        """All the records as one message, without any that cannot be decoded."""
        kind = messages()["Records"]
        if (records := decoded(kind, framed.joined)) is not None:
            return records
        sound = [record for record in framed.each() if decoded(kind, record) is not None]
        self.skipped += len(framed.stops) - len(sound)
        return kind.FromString(b"".join(sound))

    def _describe(self, records: Any) -> None:
        for run in records.run:
            self.run_name = text_of(run.name) or self.run_name
        for config in (*(run.config for run in records.run), *records.config):
            removed = set(map(key_of, config.removals))
            updates = {key_of(item): value_in(item.json) for item in config.updates}
            merged = {**self.settings, **updates}
            self.settings = {key: merged[key] for key in merged if key not in removed and not key.startswith("_wandb")}
        self.transcript.append(b"".join(output.text for output in (*records.output, *records.raw_output)))
        self._axes.add(records.definitions)
        self._is_preempted |= bool(records.preempting)

    def _with_steps(self, batch: Batch) -> Batch:
        batch.columns.pop("_runtime", None)
        self._steps.settle(batch, batch.columns.pop("_step", None))
        return batch

    def _ending(self, code: int) -> Event:
        if self._is_preempted:
            return Event("stop", "pre-empted")
        if code == 0:
            return Event("finish")
        if code == _INTERRUPTED:
            return Event("stop", "interrupted")
        watcher, count = CrashWatcher(), self.transcript.line_count
        errors = [watcher.read(self.transcript.line(number)) for number in range(max(0, count - _LAST_LINES), count)]
        last_error = next(filter(None, reversed(errors)), Event("crash", f"exit code {code}"))
        return replace(last_error, certain=True)


def _holds_samples(records: bytes) -> bool:
    return b"_type" in records and any(f'"{kind}"'.encode() in records for kind in SAMPLE_TYPES)
