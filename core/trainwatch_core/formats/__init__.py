"""Bytes become column batches. A new log format is one module and one entry in FORMATS."""

import re
from pathlib import Path

from trainwatch_core.formats.base import Format, ReadOptions
from trainwatch_core.formats.console import Console
from trainwatch_core.formats.csv_log import CsvLog
from trainwatch_core.formats.jsonl import JsonLines
from trainwatch_core.formats.tfevents import EventFile
from trainwatch_core.formats.trainer_state import TrainerState

FORMATS: tuple[type[Format], ...] = (EventFile, TrainerState, JsonLines, CsvLog, Console)
HEAD_BYTES = 1 << 20
_JSON_DOCUMENT = re.compile(rb'\s*[{\[]\s*["{]')  # a configuration or a summary that happens to mention a loss
EXPECTED_LINES = 'waiting for a trainer to send JSON lines such as {"step": 1, "loss": 2.3}'
EXPECTED = (
    'expected JSON lines such as {"step": 1, "loss": 2.3}, a CSV with a step or loss column, trainer_state.json, '
    "a TensorBoard event file, or printed lines such as `step 1 loss 2.3` (--pattern reads any others)"
)


def recognise(head: bytes, options: ReadOptions) -> type[Format] | None:
    """The format that shows itself first in these opening bytes. File names lie, so they play no part."""
    if options.pattern:
        return Console
    found = None
    for candidate in FORMATS:
        line = candidate.evidence_at(head, options)
        if line is not None:
            found = candidate
            if line <= 0:
                break
            head = b"".join(head.splitlines(keepends=True)[:line])
    return found


def byte_order_encoding(head: bytes) -> str | None:
    """Spreadsheets and PowerShell save UTF-16, and say so in the first two bytes."""
    return {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(head[:2])


def format_of(path: Path) -> type[Format] | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError:
        return None
    if encoding := byte_order_encoding(head):
        head = head.decode(encoding, "replace").encode()
    elif b"\0" in head[:64].lstrip(b"\0") and EventFile.evidence_at(head, ReadOptions()) is None:
        return None
    found = recognise(head + b"\n", ReadOptions())
    return None if found is Console and _JSON_DOCUMENT.match(head) else found


def is_metrics_log(path: Path) -> bool:
    return format_of(path) is not None
