"""A scan of training text, which runs the checks that suit its shape and looks for duplicates."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.tables.chunks import Chunk
from trainwatch_core.inspection.tables.row_tally import RowTally
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_core.inspection.training_text.duplicates import Duplicates, is_identifier
from trainwatch_core.inspection.training_text.labels import LabelAudit
from trainwatch_core.inspection.training_text.row_hashes import row_hashes
from trainwatch_core.inspection.training_text.shapes import Shape
from trainwatch_core.inspection.training_text.text_audit import TextAudit
from trainwatch_core.inspection.training_text.token_audit import TokenAudit
from trainwatch_core.inspection.training_text.token_options import TokenOptions
from trainwatch_core.inspection.training_text.tokens import tokenizer_named
from trainwatch_core.inspection.training_text.turn_table import turns_of_chunk


class Audit:
    """`processes` ends those that render a chat template."""

    def __init__(self, report: TableReport, shape: Shape, options: TokenOptions, processes: ExitStack) -> None:
        self._shape = shape
        self._keys = [column.key for column in report.columns]
        self._compared = [column.key for column in report.columns if not is_identifier(column.name)]
        self._rows = 0
        self._duplicates = Duplicates()
        self._labels = self._text = self._tokens = None
        tokenizer = tokenizer_named(options.tokenizer) if options.tokenizer else None
        if shape.token_columns:
            self._labels = LabelAudit(shape.token_columns, options.max_tokens)
        else:
            self._text = TextAudit(shape, self._keys, tokenizer.special_tokens if tokenizer else ())
            self._tokens = tokenizer and TokenAudit(report, shape, tokenizer, options.max_tokens, processes)

    def add(self, chunk: Chunk, progress: Progress) -> None:
        arrays = dict(zip(self._keys, chunk.exact_arrays or chunk.arrays, strict=True))
        hashes = row_hashes({key: arrays[key] for key in self._compared}, len(chunk))
        if self._labels:
            self._labels.add(arrays, self._rows)
        if self._text:
            empty = self._text.add(turns_of_chunk(self._shape, self._keys, chunk), arrays, self._rows, len(chunk))
            hashes[empty] = (self._rows + empty).astype(np.uint64)  # they are not reported once more as copies
        if self._tokens:
            self._tokens.add(chunk, self._rows, progress)
        else:
            progress.advance(len(chunk))
        self._duplicates.add(hashes)
        self._rows += len(chunk)

    def applied_to(self, report: TableReport) -> TableReport:
        if self._text:
            report = self._text.applied_to(report)
        report = replace(report, checked=(*report.checked, "duplicates"))
        if (copies := RowTally(*self._duplicates.found())).count:
            message = f"has {copies.in_words} repeating an earlier one"
            problem = copies.problem("duplicate_rows", report.path.name, message)
            report = replace(report, problems=(*report.problems, problem))
        if in_tokens := self._labels or self._tokens:
            return in_tokens.applied_to(report)
        return replace(report, not_checked=(*report.not_checked, "lengths in tokens (no --tokenizer)"))
