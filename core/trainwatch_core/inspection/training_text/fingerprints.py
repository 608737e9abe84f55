"""What is compared when two data sets are searched for each other's rows."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
import polars as pl

from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.tables.chunks import Record
from trainwatch_core.inspection.tables.rows import as_text, rows_from
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_core.inspection.training_text.shapes import Example
from trainwatch_core.inspection.training_text.turns import SIDES
from trainwatch_core.inspection.training_text.wording import wordings, words_of

NOTHING = 0  # in place of the hash of a row or prompt without words
_AT_ONCE = 1_000
_MEDIA_COLUMNS = {"image", "images", "image_url", "image_path", "video", "videos", "audio", "audios"}


class RowContent(NamedTuple):
    texts: list[str]  # compared by their wording
    exact: int  # a hash of the rest
    prompt: str = ""  # in running text, all of it
    media: int = NOTHING
    has_values: bool = False  # besides its texts


@dataclass(frozen=True)
class Fingerprints:
    """Of some rows. The hashes are comparable only within one process."""

    first_row: int
    of_rows: list[int]
    of_prompts: list[int]
    prompt_words: pl.Series
    media: list[int]

    @property
    def texts(self) -> Iterator[tuple[int, list[str], int]]:
        return zip(itertools.count(self.first_row), self.prompt_words.to_list(), self.media, strict=False)


def fingerprints(report: TableReport, keys: list[str] | None, progress: Progress) -> Iterator[Fingerprints]:
    rows = rows_from(report, 0, progress)
    while some := list(itertools.islice(rows, _AT_ONCE)):
        contents = [content_of(report, keys, row.record) for row in some]
        every_wording = iter(wordings(words_of([text for content in contents for text in content.texts])))
        of_rows = []
        for content in contents:
            said = tuple(itertools.islice(every_wording, len(content.texts)))
            of_rows.append(hash((said, content.exact, content.media)) if any(said) or content.has_values else NOTHING)
        words = words_of([content.prompt for content in contents])
        media = [content.media for content in contents]
        of_prompts = [hash(asked) if asked[0] else NOTHING for asked in zip(wordings(words), media, strict=True)]
        yield Fingerprints(some[0].number, of_rows, of_prompts, words, media)


def content_of(report: TableReport, keys: list[str] | None, record: Record) -> RowContent:
    """Without `keys`, what is said counts and not how it is stored."""
    if keys is not None or report.shape is None:
        values = [_comparable(record.get(key)) for key in keys or ()]
        texts = [value if isinstance(value, str) else "" for value in values]
        others = [None if isinstance(value, str) else value for value in values]
        return RowContent(texts, _hash_of(others), has_values=True)
    example = report.shape.example(record)
    sides = tuple(SIDES.get(turn.role, turn.role) for turn in example.every_turn)
    texts = [turn.whole_text for turn in example.every_turn]
    return RowContent(texts, hash(sides), example.prompt, _media_of(record, example))


def quote_of(report: TableReport, keys: list[str] | None, record: Record) -> str:
    return ", ".join(as_text(record.get(key)) for key in keys) if keys else content_of(report, keys, record).prompt


def _media_of(record: Record, example: Example) -> int:
    """The same question about another image is another question."""
    in_columns = [value for key, value in record.items() if key.lower() in _MEDIA_COLUMNS and value]
    asked = itertools.takewhile(lambda turn: not turn.is_reply, example.turns)
    return _hash_of(in_columns + [turn.extras for turn in asked if turn.extras])


def _comparable(value: Any) -> Any:
    """One file's 3 is another's 3.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _hash_of(values: Sequence[Any]) -> int:
    try:
        return hash(orjson.dumps(values, default=_stand_in, option=orjson.OPT_SORT_KEYS))
    except orjson.JSONEncodeError:  # half a surrogate pair, or a huge integer
        return hash(json.dumps(values, default=_stand_in, sort_keys=True))


def _stand_in(value: Any) -> object:
    return hash(value) if isinstance(value, bytes) else str(value)
