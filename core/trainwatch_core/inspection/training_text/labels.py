"""Rows that are tokens already: `input_ids`, with `labels` or a mask."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tables.chunks import plain
from trainwatch_core.inspection.tables.row_tally import RowTally
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_core.inspection.training_text.shapes import TokenColumns
from trainwatch_core.inspection.training_text.token_counts import Integers, TokenCounts, TokenSpans

IGNORED_LABEL = -100


@dataclass(frozen=True)
class _Stretches:
    rows: Integers
    starts: Integers
    ends: Integers


def is_trained(column: str, values: Any) -> Any:
    """For a value of the mask's column, or an array of them."""
    return values != (IGNORED_LABEL if column == "labels" else 0)


class LabelAudit:
    def __init__(self, columns: TokenColumns, max_tokens: int | None) -> None:
        self._columns = columns
        self._counts = TokenCounts(max_tokens)
        self._inputs_alone = TokenCounts(max_tokens)  # in case the labels turn out to be targets
        self._masked, self._uneven, self._empty = RowTally(), RowTally(), RowTally()

    def add(self, arrays: Mapping[str, Any], first_row: int) -> None:
        ids, mask, attention = self._columns
        stored = lengths = _lengths(arrays[ids])
        rows = np.arange(stored.size)
        self._empty.add(first_row + rows[stored == 0])
        if attention:  # to cut padding off the end loses nothing
            attended = _stretches(arrays[attention], attention)
            lengths = np.zeros_like(stored)
            np.maximum.at(lengths, attended.rows, attended.ends)
            lengths = np.where(lengths > 0, lengths, stored)
        trained = _Stretches(rows, np.zeros_like(lengths), lengths)
        self._inputs_alone.add(TokenSpans(first_row + rows, lengths[:, None], *np.empty((3, 0), np.int64)))
        if mask:
            trained = _stretches(arrays[mask], mask)
            self._uneven.add(first_row + rows[_lengths(arrays[mask]) != stored])
            self._masked.add(first_row + rows[(np.bincount(trained.rows, minlength=rows.size) == 0) & (stored > 0)])
        self._counts.add(TokenSpans(first_row + rows, lengths[:, None], trained.rows, trained.starts, trained.ends))

    def applied_to(self, report: TableReport) -> TableReport:
        problems = (*report.problems, *self._problems(report.path.name, report.rows))
        checked = (*report.checked, "empty rows", *filter(None, [self._columns.mask]))
        report = replace(report, problems=problems, checked=checked)
        if not self._are_targets(report.rows):
            return self._counts.applied_to(report, template=None)
        report = replace(report, not_checked=("supervised tokens (the labels are a text of their own)",))
        return replace(self._inputs_alone.applied_to(report, template=None), tokens=None)

    def _are_targets(self, rows: int) -> bool:
        """Those of an encoder-decoder are a text of their own, and as long as the input only by chance."""
        return self._columns.mask == "labels" and 2 * self._uneven.count > rows

    def _problems(self, subject: str, rows: int) -> Iterator[Problem]:
        ids, mask, _ = self._columns
        if self._empty.count:
            yield self._empty.problem("empty_text", subject, f"has {self._empty.in_words} with no tokens")
        if self._masked.count:
            how = f"labels are all {IGNORED_LABEL}" if mask == "labels" else f"{mask} is all 0"
            message = f"has {self._masked.in_words} whose {how}: they teach nothing, and can make the loss NaN"
            yield self._masked.problem("all_masked", subject, message)
        if self._uneven.count and not self._are_targets(rows):
            message = f"has {self._uneven.in_words} whose {ids} and {mask} differ in length"
            yield self._uneven.problem("uneven_labels", subject, message)


def _lists(array: Any) -> Any:
    """A shard may lack the column, or hold something else in it."""
    array = plain(array)
    is_usable = hasattr(array.type, "value_field") and pa.types.is_primitive(array.type.value_type)
    return array if is_usable else pa.nulls(len(array), pa.list_(pa.int64()))


def _lengths(array: Any) -> Integers:
    lengths: Integers = pc.list_value_length(_lists(array)).fill_null(0).to_numpy().astype(np.int64)
    return lengths


def _stretches(array: Any, column: str) -> _Stretches:
    """Each run of tokens that the column lets count."""
    counts = is_trained(column, _lists(array).flatten().to_numpy(zero_copy_only=False))
    lengths = _lengths(array)
    row_ends = np.cumsum(lengths)
    is_edge = np.zeros(counts.size + 1, bool)  # between two tokens
    is_edge[1:-1] = counts[1:] != counts[:-1]
    is_edge[0] = is_edge[row_ends] = True
    edges = np.flatnonzero(is_edge)
    starts, ends = edges[:-1][counts[edges[:-1]]], edges[1:][counts[edges[:-1]]]
    rows = np.searchsorted(row_ends, starts, side="right")
    row_starts = (row_ends - lengths)[rows]
    return _Stretches(rows, starts - row_starts, ends - row_starts)
