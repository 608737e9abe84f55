"""A W&B run: its rows, name, settings, console and exit."""

from dataclasses import replace
from typing import Any, NamedTuple

from trainwatch_core.common import limits
from trainwatch_core.formats.base import Format, ReadOptions
from trainwatch_core.formats.batch import Batch, Event
from trainwatch_core.formats.crashes import CrashWatcher
from trainwatch_core.formats.protobuf_schema import decoded, text_of
from trainwatch_core.formats.tracker_rows import StepChoice, event_batch
from trainwatch_core.formats.transcript import Transcript
from trainwatch_core.formats.wandb.blocks import MAGIC, records_in
from trainwatch_core.formats.wandb.history import history_batch
from trainwatch_core.formats.wandb.schema import key_of, messages, value_in

_INTERRUPTED = 255  # the exit code that W&B gives to Ctrl-C
_LAST_LINES = 200  # of the console, in which to look for the error


class _Piece(NamedTuple):
    used: int
    damaged: int
    undecodable: int
    history: Batch | None
    others: bytes  # the other records that we read, joined


class WandbFile(Format):
    name = "wandb"
    preference = 30
    is_text = False
    longest_unit = limits.DOCUMENT_BYTES

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self.transcript: Transcript = Transcript()
        self._offset = 0  # in the file, of the next byte that we are given
        self._steps = StepChoice(options.step_key)
        self._is_preempted = False

    @classmethod
    def evidence_at(cls, head: bytes, options: ReadOptions) -> int | None:
        return -1 if head.startswith(MAGIC) else None

    def hole_in(self, data: bytes) -> int:
        return data.find(bytes(64))  # longer than any padding

    def parse(self, data: bytes, final: bool) -> tuple[int, list[Batch]]:
        piece = self.options.work(_decode, data, self._offset, final)
        self._offset += piece.used
        self.skipped += piece.damaged + piece.undecodable
        if piece.damaged:
            self.doubts = ("Part of the file is damaged or cut short, so some rows may be missing.",)
        records = messages()["Records"].FromString(piece.others)
        self._describe(records)
        batches = [self._with_steps(piece.history)] if piece.history else []
        return piece.used, batches + [event_batch(self._ending(end.code)) for end in records.exit]

    def _describe(self, records: Any) -> None:
        for run in records.run:
            self.run_name = text_of(run.name) or self.run_name
        for config in (*(run.config for run in records.run), *records.config):
            removed = set(map(key_of, config.removals))
            updates = {key_of(item): value_in(item.json) for item in config.updates}
            merged = {**self.settings, **updates}
            self.settings = {key: merged[key] for key in merged if key not in removed and not key.startswith("_wandb")}
        self.transcript.append(b"".join(output.text for output in (*records.output, *records.raw_output)))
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


def _decode(data: bytes, offset: int, final: bool) -> _Piece:
    framed, kind, undecodable = records_in(data, offset, final), messages()["Records"], 0
    if (records := decoded(kind, framed.joined)) is None:
        sound = [record for record in framed.each() if decoded(kind, record) is not None]
        records, undecodable = kind.FromString(b"".join(sound)), len(framed.stops) - len(sound)
    history, lost = history_batch(records.history[:]) if records.history else (None, 0)  # quicker than list()
    records.ClearField("history")
    records.DiscardUnknownFields()
    return _Piece(framed.used, framed.damaged, undecodable + lost, history, records.SerializeToString())
