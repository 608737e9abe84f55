"""The log formats, and which one some bytes are in. A new format is one module and one entry in FORMATS."""

import re

from trainwatch_core.formats.base import Format, ReadOptions
from trainwatch_core.formats.console.format import ConsoleLog
from trainwatch_core.formats.csv_log import CsvLog
from trainwatch_core.formats.jsonl import JsonLines
from trainwatch_core.formats.tfevents import EventFile
from trainwatch_core.formats.trainer_state import TrainerState
from trainwatch_core.formats.wandb.format import WandbFile

FORMATS: tuple[type[Format], ...] = (EventFile, WandbFile, TrainerState, JsonLines, CsvLog, ConsoleLog)
DEFAULT_FORMAT: type[Format] = ConsoleLog  # any text at all may be what a job printed
HEAD_BYTES = 1 << 20
EXPECTED = (
    'expected JSON lines such as {"step": 1, "loss": 2.3}, a CSV with a step or loss column, trainer_state.json, '
    "a TensorBoard, W&B, MLflow or trackio log, or printed lines such as `step 1 loss 2.3` (--pattern reads any others)"
)
_OPENS_AN_OBJECT = re.compile(rb'[^\w{]*\{ *"')


def binary_format(head: bytes, options: ReadOptions) -> type[Format] | None:
    binary = (kind for kind in FORMATS if not kind.is_text)
    return next((kind for kind in binary if kind.evidence_at(head, options) is not None), None)


def recognise(head: bytes, options: ReadOptions) -> type[Format] | None:
    """The text format that shows itself first in these opening bytes. File names lie, so they play no part."""
    if options.pattern:
        return DEFAULT_FORMAT
    found = None
    for candidate in (kind for kind in FORMATS if kind.is_text):
        line = candidate.evidence_at(head, options)
        if line is not None:
            found = candidate
            if line <= 0:
                break
            head = b"".join(head.splitlines(keepends=True)[:line])
    return found


def likeliest(head: bytes) -> type[Format]:
    """How to read bytes that have yet to show their format."""
    return JsonLines if _OPENS_AN_OBJECT.match(head) else DEFAULT_FORMAT
