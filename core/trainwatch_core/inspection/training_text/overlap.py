"""What two data sets share. An evaluation set that was trained on flatters the model."""

import itertools
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import FIRST_FEW
from trainwatch_core.inspection.tables.analysis import with_shape
from trainwatch_core.inspection.tables.rows import rows_at, rows_from
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_core.inspection.training_text.duplicates import is_identifier
from trainwatch_core.inspection.training_text.fingerprints import NOTHING, Fingerprints, fingerprints, quote_of
from trainwatch_core.inspection.training_text.near_duplicates import MOST_INDEXED, SimilarTexts, boilerplate_in
from trainwatch_core.inspection.training_text.shapes import SAMPLE_ROWS, prompts_only

Likeness = Literal["row", "prompt", "near"]
Partners = NDArray[np.int64]  # for each row of B, its row of A
_NO_PARTNER = -1
_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class Leak:
    row_a: int
    row_b: int
    text: str
    likeness: Likeness  # the closest that holds
    similarity: float | None  # of near-duplicates


@dataclass(frozen=True)
class Leaks:
    count: int  # rows of B
    first: list[Leak]

    def to_json(self) -> dict[str, Any]:
        return {"count": self.count, "first": [vars(leak) for leak in self.first]}


@dataclass(frozen=True)
class Overlap:
    a: TableReport
    b: TableReport
    leaks: Leaks  # of any likeness
    rows: Leaks
    prompts: Leaks | None  # with those of the shared rows; None unless both have prompts
    near: Leaks | None  # None if they were not looked for
    not_checked: tuple[str, ...]

    @property
    def is_found(self) -> bool:
        return bool(self.leaks.count)

    @property
    def checked(self) -> list[str]:
        exact = "rows and prompts" if self.prompts else "rows"
        return [f"{exact} in any letter case, spacing or punctuation", *(["near-duplicates"] if self.near else [])]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "kind": "table",
            "rows_a": self.a.rows,
            "rows_b": self.b.rows,
            "leaks": self.leaks.to_json(),
            "shared_rows": self.rows.to_json(),
            "shared_prompts": self.prompts and self.prompts.to_json(),
            "near_duplicates": self.near and self.near.to_json(),
            "checked": self.checked,
            "not_checked": self.not_checked,
        }


class _LeakSearch:
    """Reads both sets once. The smaller comes first, because its texts are kept for the search of similar ones."""

    def __init__(self, a: TableReport, b: TableReport, keys: list[str] | None, seeks_near: bool) -> None:
        self._a, self._b, self._keys = a, b, keys
        self._similar = SimilarTexts(self._boilerplate(a) | self._boilerplate(b)) if seeks_near else None
        self.near = np.full(b.rows, _NO_PARTNER)
        self.similarity = np.zeros(b.rows, np.float32)

    def _boilerplate(self, report: TableReport) -> set[str]:
        first = next(fingerprints(report, self._keys, Progress()), None)
        return boilerplate_in(first.prompt_words.to_list()) if first else set()

    def partners(self, progress: Progress) -> tuple[Partners, Partners]:
        """Those with the same row, and those with the same prompt."""
        progress.begin(self._a.rows + self._b.rows)
        sets = {"a": self._a, "b": self._b}
        of_rows, of_prompts = ({name: array("q") for name in sets} for _ in range(2))
        smaller, larger = sorted(sets, key=lambda name: sets[name].rows)
        for name in (smaller, larger):
            for some in fingerprints(sets[name], self._keys, progress.part(sets[name].rows)):
                of_rows[name].extend(some.of_rows)
                of_prompts[name].extend(some.of_prompts)
                if self._similar and name == smaller:
                    self._similar.add(some.texts)
                elif self._similar:
                    self._note_near(self._similar, some, is_of_a=name == "a")
        return _partners(of_rows["a"], of_rows["b"]), _partners(of_prompts["a"], of_prompts["b"])

    def _note_near(self, similar: SimilarTexts, some: Fingerprints, is_of_a: bool) -> None:
        for row, other, similarity in similar.matches(some.texts):
            row_a, row_b = (row, other) if is_of_a else (other, row)
            if similarity > self.similarity[row_b]:
                self.near[row_b], self.similarity[row_b] = row_a, similarity


def _partners(of_a: "array[int]", of_b: "array[int]") -> Partners:
    hashes, first_rows = np.unique(np.append(np.frombuffer(of_a, np.int64), NOTHING), return_index=True)
    wanted = np.frombuffer(of_b, np.int64)
    places = np.minimum(np.searchsorted(hashes, wanted), len(hashes) - 1)
    return np.where((hashes[places] == wanted) & (wanted != NOTHING), first_rows[places], _NO_PARTNER)


def overlap(a: TableReport, b: TableReport, progress: Progress) -> Overlap:
    a, b = with_shape(a), with_shape(b)
    if a.shape or b.shape:
        a, b = _with_prompts(a), _with_prompts(b)
    kinds = {report.shape.kind if report.shape else None for report in (a, b)}
    has_prompts = not kinds & {None, "text", "tokenized"}
    keys = None if has_prompts or kinds == {"text"} else _common_keys(a, b)
    not_checked = tuple(_not_checked(a, b, keys))
    search = _LeakSearch(a, b, keys, seeks_near=not not_checked)
    same_row, same_prompt = search.partners(progress)
    closest = np.where(same_row >= 0, same_row, np.where(same_prompt >= 0, same_prompt, search.near))
    only_near = np.where((same_row < 0) & (same_prompt < 0), search.near, _NO_PARTNER)

    listed = {int(row) for each in (closest, same_row, same_prompt, only_near) for row in _first_rows(each)}
    quoted = rows_at(b, sorted(listed), progress) if listed else []
    quotes = {row.number: quote_of(b, keys, row.record)[:_LONGEST_QUOTE] for row in quoted}

    def leak(row_a: int, row_b: int) -> Leak:
        if same_row[row_b] == row_a or same_prompt[row_b] == row_a:
            return Leak(row_a, row_b, quotes[row_b], "row" if same_row[row_b] == row_a else "prompt", None)
        return Leak(row_a, row_b, quotes[row_b], "near", round(float(search.similarity[row_b]), 2))

    def leaks(partners: Partners) -> Leaks:
        first = [leak(int(partners[row]), int(row)) for row in _first_rows(partners)]
        return Leaks(int(np.count_nonzero(partners >= 0)), first)

    prompts, near = leaks(same_prompt) if has_prompts else None, None if not_checked else leaks(only_near)
    return Overlap(a, b, leaks(closest), leaks(same_row), prompts, near, not_checked)


def _first_rows(partners: Partners) -> NDArray[np.intp]:
    return np.flatnonzero(partners >= 0)[:FIRST_FEW]


def _not_checked(a: TableReport, b: TableReport, keys: list[str] | None) -> Iterator[str]:
    if keys is not None:
        yield "near-duplicates (the sets are not both prompts, or both text)"
    elif min(a.rows, b.rows) > MOST_INDEXED:
        yield f"near-duplicates (both sets have over {MOST_INDEXED:,} rows)"


def _common_keys(a: TableReport, b: TableReport) -> list[str]:
    others = {column.key for column in b.columns}
    common = [column.key for column in a.columns if column.key in others]
    if not common:
        raise FileError(b.path, f"has no column in common with {a.path.name}")
    return [key for key in common if not is_identifier(key)] or common


def _with_prompts(report: TableReport) -> TableReport:
    if report.shape is not None:
        return report
    first = itertools.islice(rows_from(report, 0, Progress()), SAMPLE_ROWS)
    return replace(report, shape=prompts_only([row.record for row in first]))
