"""The faults and the lengths of rows of text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trainwatch_core.inspection.report import FIRST_FEW, Problem
from trainwatch_core.inspection.tables.profile import NumberSummary
from trainwatch_core.inspection.tables.row_tally import RowTally
from trainwatch_core.inspection.tables.table import DataColumn, TableReport
from trainwatch_core.inspection.training_text.faults import FAULTS, faulty_rows, has_unknown_role
from trainwatch_core.inspection.training_text.long_rows import LongRows, bound_of
from trainwatch_core.inspection.training_text.markup import StrayTokens, media_tags_of
from trainwatch_core.inspection.training_text.shapes import Shape

_ROLES_NAMED = 3
_CHECKS = {
    "empty_text": "empty rows",
    "empty_prompt": "prompts",
    "empty_reply": "replies",
    "unknown_role": "roles",
    "turn_order": "the order of turns",
    "same_pair": "identical pairs",
}


class TextAudit:
    def __init__(self, shape: Shape, keys: Sequence[str], special_tokens: Sequence[str]) -> None:
        self._shape = shape
        self._faulty: defaultdict[str, RowTally] = defaultdict(RowTally)
        self._strange_roles: Counter[str] = Counter()
        # In running text, special tokens part one document from the next.
        self._stray_tokens = None if shape.kind == "text" else StrayTokens(shape, special_tokens)
        self._media_tags = media_tags_of(keys)
        self._lengths, self._long_rows = NumberSummary(), LongRows()
        self._by_column = [NumberSummary() for _ in shape.columns]

    def add(self, turns: pl.DataFrame, arrays: Mapping[str, Any], first_row: int, rows: int) -> NDArray[np.int64]:
        """Returns which of these rows have no text."""
        found = faulty_rows(turns, rows, self._shape)
        for fault, its_rows in found.items():
            self._faulty[fault].add(first_row + its_rows)
        if len(found.get("unknown_role", ())) and len(self._strange_roles) < FIRST_FEW:
            self._strange_roles.update(turns.filter(has_unknown_role(self._shape))["role"].str.head(40))
        if self._stray_tokens:
            self._stray_tokens.add(turns, first_row)
        for tags in self._media_tags:
            tags.add(turns, arrays, first_row)
        self._measure(turns, first_row, rows)
        return found.get("empty_text", np.empty(0, np.int64))

    def _measure(self, turns: pl.DataFrame, first_row: int, rows: int) -> None:
        row, part, column, length = (turns[name].to_numpy() for name in ("row", "part", "column", "length"))
        shared, chosen, rejected = np.bincount(3 * row + part, length, 3 * rows).reshape(rows, 3).T
        lengths = (shared + np.maximum(chosen, rejected)).astype(np.int64)  # a pair is as long as its longer side
        self._lengths.add(lengths)
        self._long_rows.add(first_row, lengths)
        for place, measure in enumerate(self._by_column):
            its_rows = row[column == place]
            measure.add(np.bincount(its_rows, length[column == place])[np.bincount(its_rows) > 0])

    def applied_to(self, report: TableReport) -> TableReport:
        by_column = dict(zip(self._shape.columns, self._by_column, strict=True))

        def with_text_lengths(column: DataColumn) -> DataColumn:
            measure = by_column.get(column.key)
            if measure is None or not measure.count or column.dtype == "String":
                return column
            return replace(column, distribution=measure.distribution("lengths", "characters"))

        return replace(
            report,
            problems=(*report.problems, *self._problems(report.path.name, report.rows)),
            checked=(*report.checked, *self._checked()),
            columns=tuple(map(with_text_lengths, report.columns)),
            lengths=self._lengths.distribution("lengths", "characters"),
        )

    def _checked(self) -> Iterator[str]:
        for fault, check in _CHECKS.items():
            if fault in self._faulty and (fault != "unknown_role" or self._shape.has_messages):
                yield check
        if self._stray_tokens:
            yield "special tokens"
        yield from (tags.in_words for tags in self._media_tags if tags.uses_tags)
        yield "very long rows"

    def _problems(self, subject: str, rows: int) -> Iterator[Problem]:
        roles = (repr(role) if role else "none at all" for role, _ in self._strange_roles.most_common(_ROLES_NAMED))
        for fault, what in (FAULTS | {"unknown_role": f"{FAULTS['unknown_role']} ({', '.join(roles)})"}).items():
            if (faulty := self._faulty.get(fault)) and faulty.count:
                yield faulty.problem(fault, subject, f"has {faulty.in_words} with {what}")
        if self._stray_tokens:
            yield from self._stray_tokens.problems(subject, rows)
        for tags in self._media_tags:
            yield from tags.problems(subject)
        if quantiles := self._lengths.quantiles("lower"):
            long = RowTally()
            long.add(self._long_rows.beyond(bound := bound_of(quantiles)))
            if long.count:
                length = f"of over {bound:,.0f} characters, where half have at most {quantiles['p50']:,.0f}"
                yield long.problem("very_long", subject, f"has {long.in_words} {length}")
