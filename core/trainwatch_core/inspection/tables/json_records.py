"""The objects in JSON lines or in one JSON array, one at a time."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.tables.bad_lines import BadLines
from trainwatch_core.inspection.tables.chunks import Record
from trainwatch_core.inspection.tables.text_stream import MOST_LINE_BYTES, LineBlock, TextStream

_ARRAY_BLOCK = 1 << 18
_BEFORE_ITEM = re.compile(r"[\s,]*")
_UNDECODED = re.compile("[\udc80-\udcff]")


def records_of_lines(block: LineBlock, bad: BadLines) -> Iterator[Record]:
    for number, line in enumerate(block.content.splitlines(), block.first_line):
        try:
            record = orjson.loads(line)
        except orjson.JSONDecodeError:
            text = line.decode(errors="surrogateescape")
            text = text.strip().lstrip("\ufeff")  # files joined end to end keep their byte-order marks
            if not text:
                continue
            record = _read_leniently(text)
        if isinstance(record, dict):
            yield record
        else:
            bad.add(number, str(record) if isinstance(record, ValueError) else "is not an object")


def _read_leniently(line: str) -> Any:
    """Python's own parser takes NaN and raw control characters. What it cannot take gives the cause."""
    if _UNDECODED.search(line):
        return ValueError("is not UTF-8, as the start of the file is")
    try:
        return json.loads(line, strict=False)
    except RecursionError:
        return ValueError("is nested too deeply")
    except ValueError as error:
        return ValueError(f"is not JSON ({_cause(error, 'a number is too long')})")


def _cause(error: Exception, otherwise: str) -> str:
    """Some of json's messages lead up to a position, which we give in our own way."""
    return getattr(error, "msg", otherwise).removesuffix(" at").removesuffix(" starting")


def records_of_array(stream: TextStream, bad: BadLines) -> Iterator[Record]:
    """Damage ends the array, since nothing tells where the next item begins."""
    decoder = json.JSONDecoder(strict=False)
    utf_8 = codecs.getincrementaldecoder("utf_8")("surrogateescape")

    def read(most: int) -> str:
        return utf_8.decode(stream.read(most))

    text = read(_ARRAY_BLOCK)
    place, lines_dropped = text.find("[") + 1, 0

    def line_at(position: int) -> int:
        return lines_dropped + text.count("\n", 0, position) + 1

    while True:
        place = match.end() if (match := _BEFORE_ITEM.match(text, place)) else place
        if text.startswith("]", place):
            if text[place + 1 :].strip() or read(_ARRAY_BLOCK).strip():
                raise FileError(stream.file.path, f"has more after its array ends on line {line_at(place):,}")
            return
        try:
            record, end = decoder.raw_decode(text, place)
        except (ValueError, RecursionError) as error:
            is_too_long = len(text) - place > MOST_LINE_BYTES
            more = "" if is_too_long else read(max(_ARRAY_BLOCK, len(text) - place))
            if not more:
                where = f"line {line_at(getattr(error, 'pos', place)):,}"
                cause = f"{where} is not JSON ({_cause(error, 'it is nested too deeply')})"
                limit = f", or its item is over {MOST_LINE_BYTES:,} characters" if is_too_long else ""
                raise FileError(stream.file.path, cause + limit) from error
            lines_dropped, text, place = line_at(place) - 1, text[place:] + more, 0
            continue
        if isinstance(record, dict):
            yield record
        else:
            bad.add(line_at(place), "is not an object")
        place = end
