"""Counts the tokens of each row of text, as the trainer will see it."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from trainwatch_core.inspection.chat_template import TemplateError
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tables.chunks import Chunk, Record
from trainwatch_core.inspection.tables.profile import NumberSummary
from trainwatch_core.inspection.tables.row_tally import RowTally
from trainwatch_core.inspection.tables.table import DataColumn, TableReport
from trainwatch_core.inspection.training_text.sequences import SequenceMaker
from trainwatch_core.inspection.training_text.shapes import Shape
from trainwatch_core.inspection.training_text.token_counts import TokenCounts, TokenSpans
from trainwatch_core.inspection.training_text.tokens import TextTokenizer

_ROWS_AT_ONCE = 256
_LONGEST_CAUSE = 200


class TokenAudit:
    def __init__(
        self, report: TableReport, shape: Shape, tokenizer: TextTokenizer, max_tokens: int | None, processes: ExitStack
    ) -> None:
        self._shape, self._tokenizer = shape, tokenizer
        self._maker = SequenceMaker(shape, report.format, tokenizer, processes)
        self._counts = TokenCounts(max_tokens)
        self._refused, self._first_refusal = RowTally(), ""
        # A single column is as long as its rows.
        self._by_column = {column: NumberSummary() for column in shape.columns if len(shape.columns) > 1}

    def add(self, chunk: Chunk, first_row: int, progress: Progress) -> None:
        records = chunk.records()
        while some := list(itertools.islice(records, _ROWS_AT_ONCE)):
            self._count(some, first_row)
            self._measure_columns(some)
            first_row += len(some)
            progress.advance(len(some))  # a whole chunk takes seconds

    def _count(self, records: list[Record], first_row: int) -> None:
        rows, sequences = [], []
        for row, sides in enumerate(self._maker.sequences(records), first_row):
            if isinstance(sides, TemplateError):
                self._refused.add([row])
                self._first_refusal = self._first_refusal or sides.cause[:_LONGEST_CAUSE]
            else:
                rows.append(row)
                sequences += sides
        lengths = np.array([each.length for each in sequences], np.int64).reshape(-1, self._maker.sides)
        stretches = [(owner, *span) for owner, each in enumerate(sequences) for span in each.trained]
        owners, starts, ends = np.array(stretches, np.int64).reshape(-1, 3).T
        self._counts.add(TokenSpans(np.array(rows, np.int64), lengths, owners, starts, ends))

    def _measure_columns(self, records: list[Record]) -> None:
        examples = [self._shape.example(record).every_turn for record in records] if self._by_column else []
        for column, measure in self._by_column.items():
            texts = ([turn.whole_text for turn in turns if turn.column == column] for turns in examples)
            measure.add(np.array(self._tokenizer.counts(["\n".join(parts) for parts in texts if parts])))

    def applied_to(self, report: TableReport) -> TableReport:
        def in_tokens(column: DataColumn) -> DataColumn:
            measure = self._by_column.get(column.key, self._counts.lengths)
            if column.key not in self._shape.columns or not measure.count:
                return column
            return replace(column, distribution=measure.distribution("lengths", "tokens"))

        template = self._tokenizer.settings.template_file if self._maker.uses_template else None
        report = self._counts.applied_to(report, template)
        if template:
            report = replace(report, checked=(*report.checked, "the chat template"))
        elif self._shape.needs_template:
            report = replace(report, not_checked=(*report.not_checked, "what a chat template adds (there is none)"))
        problems = (*report.problems, *self._problems(report.path.name))
        return replace(report, columns=tuple(map(in_tokens, report.columns)), problems=problems)

    def _problems(self, subject: str) -> Iterator[Problem]:
        if self._refused.count:
            message = (
                f"has {self._refused.in_words} that the chat template fails on, not counted: {self._first_refusal}"
            )
            yield self._refused.problem("template_error", subject, message)
        if self._shape.needs_template and not self._maker.uses_template:
            message = "has no chat template, so only the bare text was counted: rows will be longer in training"
            yield Problem("info", "no_template", "the tokenizer", message)
