"""What a message holds for the trainer's eyes: a template's tokens, and the tags that stand for its images."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tables.chunks import plain
from trainwatch_core.inspection.tables.row_tally import RowTally
from trainwatch_core.inspection.training_text.shapes import Shape

# Those of the common templates, for when no tokenizer is given. `<s>` and `</s>` are left out: they are also HTML.
_COMMON_TOKENS = (
    *("<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"),
    *("<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"),
    *("<start_of_turn>", "<end_of_turn>", "[INST]", "[/INST]", "<|start|>", "<|message|>", "<|return|>"),
    *("<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>"),
)
_BELONGS_IN_A_MESSAGE = re.compile(r"im(a)?g|video|audio|vision|think|tool|unk|mask|box|ref|quad|fim", re.IGNORECASE)
_TOKENS_NAMED = 3
_MEDIA = ("image", "video", "audio")


class StrayTokens:
    """A special token in a message becomes that token, so the model sees a turn end where none does."""

    def __init__(self, shape: Shape, special_tokens: Sequence[str]) -> None:
        self._shape = shape
        own = [token for token in special_tokens if token.strip() and not _BELONGS_IN_A_MESSAGE.search(token)]
        self._tokens = own or list(_COMMON_TOKENS)
        self._rows, self._found = RowTally(), Counter[str]()

    def add(self, turns: pl.DataFrame, first_row: int) -> None:
        holding = turns.select("row", "text").filter(pl.col("text").str.contains_any(self._tokens))
        if not holding.is_empty():
            self._rows.add(first_row + np.unique(holding["row"].to_numpy()))
            self._found.update(holding["text"].str.extract_many(self._tokens).list.first())

    @property
    def in_words(self) -> str | None:
        named = ", ".join(token for token, _ in self._found.most_common(_TOKENS_NAMED))
        return f"a template's special token inside a message ({named})" if named else None

    def problems(self, subject: str, rows: int) -> Iterator[Problem]:
        # Most rows of plain text hold them where the template has been applied beforehand.
        is_meant = not self._shape.has_messages and 2 * self._rows.count > rows
        if self._rows.count and not is_meant:
            yield self._rows.problem("special_token", subject, f"has {self._rows.in_words} with {self.in_words}")


class MediaTags:
    """Each image of a row's `images` needs its `<image>`, or its part in a message. So do videos and audio."""

    def __init__(self, medium: str, column: str) -> None:
        self._medium, self._column = medium, column
        self._rows = RowTally()
        self._first = ""
        self.uses_tags = False  # in a set without any, the trainer places them itself

    @property
    def in_words(self) -> str:
        return f"{self._medium} tags"

    def add(self, turns: pl.DataFrame, arrays: Mapping[str, Any], first_row: int) -> None:
        files = _files_in(plain(arrays[self._column]))
        in_text = pl.col("text").str.count_matches(rf"<{self._medium}>|<\|{self._medium}(_\d+)?\|>")
        in_parts = pl.col("extras").str.count_matches(f"[{self._medium}]", literal=True)
        counted = turns.select("row", tags=in_text + in_parts)
        tags = np.bincount(counted["row"].to_numpy(), counted["tags"].to_numpy(), files.size).astype(np.int64)
        self.uses_tags = self.uses_tags or bool(tags.any())
        rows = np.flatnonzero(tags != files)
        if rows.size and not self._first:
            self._first = f"row {first_row + rows[0]:,} has {plural(files[rows[0]], 'file')}"
            self._first += f" and {plural(tags[rows[0]], 'tag')}"
        self._rows.add(first_row + rows)

    def problems(self, subject: str) -> Iterator[Problem]:
        if self._rows.count and self.uses_tags:
            message = f"has {self._rows.in_words} whose {self._medium}s do not match their tags: {self._first}"
            yield self._rows.problem("media_tags", subject, message)


def media_tags_of(keys: Sequence[str]) -> list[MediaTags]:
    by_name = {key.strip().lower(): key for key in keys}
    columns = {medium: by_name.get(f"{medium}s") or by_name.get(medium) for medium in _MEDIA}
    return [MediaTags(medium, column) for medium, column in columns.items() if column]


def _files_in(array: Any) -> NDArray[np.int64]:
    """A list of them, or one by itself."""
    if hasattr(array.type, "value_field"):
        counts = pc.list_value_length(array)
    elif pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        counts = pc.not_equal(array, "")
    else:
        counts = array.is_valid()
    files: NDArray[np.int64] = counts.cast(pa.int64()).fill_null(0).to_numpy()
    return files
