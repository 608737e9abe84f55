"""Tells what a file is from its first bytes."""

import re
from pathlib import Path

from trainwatch_core.formats.base import Format, ReadOptions
from trainwatch_core.formats.holes import without_damaged_lines
from trainwatch_core.formats.registry import FORMATS, HEAD_BYTES, binary_format, recognise
from trainwatch_core.inputs.text import UTF16_MARKS

_JSON_DOCUMENT = re.compile(rb'\s*[{\[]\s*["{]')  # a configuration or a summary that happens to mention a loss
_BINARY_WITHIN_BYTES = 64
_MOST_EMPTY_HEADS = 256


def head_of(path: Path, size: int = HEAD_BYTES) -> bytes:
    """The first bytes of a plain file, after any long hole. Empty if it cannot be read."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            head = file.read(size)
            for _ in range(_MOST_EMPTY_HEADS):
                if not head.startswith(bytes(_BINARY_WITHIN_BYTES)) or not (more := file.read(size)):
                    break
                head = b"\0" + rest + more if (rest := head.lstrip(b"\0")) else more
            return head
    except OSError:
        return b""


def text_in(head: bytes) -> bytes | None:
    """The head as UTF-8, or None if it is binary."""
    if head.startswith(UTF16_MARKS):
        head = head.decode("utf_16", "replace").encode()
    return None if b"\0" in head[:_BINARY_WITHIN_BYTES].lstrip(b"\0") else head


def format_in(head: bytes) -> type[Format] | None:
    if found := binary_format(head, ReadOptions()):
        return found
    if (text := text_in(head)) is None:
        return None
    lines, is_json = without_damaged_lines(text) + b"\n", _JSON_DOCUMENT.match(text)
    if is_json and not _shows_a_structured_format(lines):
        return None  # trying a tokenizer's vocabulary as printed lines would take seconds
    found = recognise(lines, ReadOptions())
    return None if found and found.is_console and is_json else found


def _shows_a_structured_format(lines: bytes) -> bool:
    structured = (kind for kind in FORMATS if kind.is_text and not kind.is_console)
    return any(kind.evidence_at(lines, ReadOptions()) is not None for kind in structured)


def is_metrics_log(path: Path) -> bool:
    return format_in(head_of(path)) is not None
