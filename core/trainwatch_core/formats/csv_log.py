"""CSV and TSV logs, as loggers write them and as spreadsheets save them."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

import numpy as np

from trainwatch_core import names
from trainwatch_core.common import delimited
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.formats.base import LineFormat, ReadOptions
from trainwatch_core.formats.batch import Batch, Column, rows_with
from trainwatch_core.formats.rows import Rows

_LINE_END = re.compile(r"\r\n|\r|\n")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_NUMBER = re.compile(r"[-+]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_UNREAD_THOUSANDS_MARK = re.compile(r"(?<=\d)\ufffd(?=\d{3}(?!\d))")  # a space or apostrophe saved as Windows-1252
_STARTS_AS_NUMBER = re.compile(r"[-+(]?[.,]?\d")
_FULL_WIDTH = "０１２３４５６７８９．＋－"  # as an East Asian keyboard types them
_PLAIN_SPELLING = str.maketrans(_FULL_WIDTH + "−", "0123456789.+--", " \xa0\u202f'’%")  # the last are dropped
_SUMMARY_ROW = re.compile(r"(?i)\s*(?:grand )?(?:total|sum|average|avg|mean|median|min|max|best):?\s*")
_SNIFFED_BYTES = 1 << 17
_WANDB_COPY = re.compile(r"__(?:MIN|MAX)$| - _step$")


def _is_header(cells: Sequence[str], options: ReadOptions) -> bool:
    counters = (*names.STEP_KEYS, *names.EPOCH_KEYS)
    telling = any(names.is_loss(cell) or names.plain(cell) in counters or cell == options.step_key for cell in cells)
    return telling and not any(_STARTS_AS_NUMBER.match(cell) and len(names.words(cell)) < 3 for cell in cells)


def _is_units_row(cells: Sequence[str]) -> bool:
    """Of the row below a header: `s`, `1/s` and `[-]` are no measurements, and `step` there is no new header."""
    return not any(_NUMBER.fullmatch(cell.translate(_PLAIN_SPELLING)) or names.is_loss(cell) for cell in cells)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


class CsvLog(LineFormat):
    name = "csv"
    preference = 40

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._dialect: delimited.Dialect | None = None
        self._header: list[str] = []
        self._is_below_header = False
        self._has_decimals = False

    @classmethod
    def evidence_at(cls, head: bytes, options: ReadOptions) -> int | None:
        whole_lines = max(head.rfind(mark, 0, _SNIFFED_BYTES) for mark in b"\r\n") + 1
        text = head[:whole_lines].decode("utf-8-sig", "replace")
        try:
            dialect = delimited.sniff(text.replace("\0", ""), "")
        except TrainwatchError:  # ambiguous numbers: parsing says so
            dialect = delimited.Dialect("\t", 0, decimal_comma=False)
        lines = [line for line in _LINE_END.split(text)[dialect.header_line :][:50] if line.strip()]
        header, *body = [_cells(line, dialect.delimiter) for line in lines] or [[]]
        rows = [cells for cells in dropwhile(_is_units_row, body) if any(cells)]
        numeric = sum(any(map(_NUMBER.fullmatch, cells)) for cells in rows)
        is_table = _is_header(header, options) and rows and numeric >= 0.7 * len(rows)
        return -1 if is_table and (len(header) > 1 or len(names.words(header[0])) < 3) else None

    def _parse_lines(self, lines: bytes, unfinished: bytes) -> list[Batch]:
        text = lines.decode(errors="replace")
        pieces = _LINE_END.split(text)
        if self._dialect is None:
            self._dialect = delimited.sniff(text, "CSV")
            titles = [_cells(piece, self._dialect.delimiter) for piece in pieces[: self._dialect.header_line]]
            headers = (
                line
                for line, cells in enumerate(titles)
                if all(cells[:2]) and len(cells) > 1 and _is_header(cells, self.options)
            )
            pieces = pieces[next(headers, self._dialect.header_line) :]
        elif not self._has_decimals:  # rows of whole numbers told nothing about the decimal mark
            again = delimited.sniff(f"sep={self._dialect.delimiter}\n{text}", "CSV")
            self._dialect = replace(self._dialect, decimal_comma=again.decimal_comma)
        self._has_decimals |= bool(re.search(rf"\d[{'.,'.replace(self._dialect.delimiter, '')}]\d", text))
        delimiter, batches = self._dialect.delimiter, []
        table: list[list[str]] = []
        torn = pieces[-1] if pieces else None  # empty, unless the last line has no ending
        for piece in pieces:
            cells = _cells(piece, delimiter) if '"' in piece else piece.split(delimiter)
            if not piece.strip(delimiter + ' "') or (self._header and piece.startswith("#")):
                continue
            self._is_below_header = self._is_below_header and bool(cells) and _is_units_row(cells)
            if self._is_below_header:
                continue
            if not self._header or (not piece[0].isdigit() and self._is_new_header(cells)):
                batches += self._batches(table)
                self._header, table = [cell.strip() for cell in cells], []
                self._is_below_header = True
            elif not cells or piece.count('"') % 2 or any(cells[len(self._header) :]):
                self.skipped += 1
                self.complaint = self.complaint or f"a row does not fit the header's {len(self._header)} columns"
            elif _SUMMARY_ROW.fullmatch(cells[0]) or (piece is torn and len(cells) < len(self._header)):
                self.skipped += 1
            else:
                table.append((cells + [""] * len(self._header))[: len(self._header)])
        return batches + self._batches(table)

    def _is_new_header(self, cells: list[str]) -> bool:
        stripped = [cell.strip() for cell in cells]
        return any(cell and cell in self._header for cell in stripped) and _is_header(stripped, self.options)

    def _batches(self, table: list[list[str]]) -> list[Batch]:
        """One batch, or in a W&B export, whose columns are `RUN - METRIC`, one for each run."""
        if not table:
            return []
        columns = [(name, cells) for name, cells in zip(self._header, zip(*table, strict=True), strict=True) if name]
        if not any(name.endswith("__MIN") and " - " in name for name in self._header):
            return [self._batch(columns, len(table))]
        shared = [column for column in columns if " - " not in column[0]]
        by_run: dict[str, list[tuple[str, tuple[str, ...]]]] = {}
        for name, cells in columns:
            if " - " in name and not _WANDB_COPY.search(name):
                run, _, metric = name.rpartition(" - ")
                by_run.setdefault(run, []).append((metric, cells))
        batches = [self._batch(shared + own, len(table)) for own in by_run.values()]
        for place, (run, batch) in enumerate(zip(by_run, batches, strict=True)):
            batch.runs = {run: np.arange(batch.size)}  # its empty rows belong to the longer runs
            batches[place] = batch.take(rows_with(batch, [name for name, _ in by_run[run] if name in batch.columns]))
        return batches

    def _batch(self, columns: list[tuple[str, tuple[str, ...]]], size: int) -> Batch:
        rows = Rows()
        bulk: dict[str, Column] = {}
        unread: set[int] = set()
        for name, cells in columns:
            while name in bulk:
                name += "'"
            if numbers := self._plain_numbers(name, cells):
                bulk[name] = numbers
                continue
            for row, cell in enumerate(cells):
                if cell := cell.strip():
                    rows.add_text(row, name, self._respelled(name, cell))
                    if names.is_loss(name) and re.search(r"\d", cell) and not rows.has(row, name):
                        unread.add(row)
                        self.complaint = self.complaint or f"{cell} in column {name} is not a number"
        self.skipped += len(unread)
        return rows.batch(size, bulk)

    def _plain_numbers(self, name: str, cells: tuple[str, ...]) -> Column | None:
        assert self._dialect
        if self._dialect.decimal_comma or names.plain(name) == "run" or "_" in "".join(cells):
            return None
        try:
            values = np.array([*map(float, filter(None, cells))])
        except ValueError:
            return None
        filled = np.arange(len(cells)) if len(values) == len(cells) else np.flatnonzero([*map(bool, cells)])
        return Column(filled, values)

    def _respelled(self, name: str, cell: str) -> str:
        """A number as Python spells it, whatever the spreadsheet's locale."""
        assert self._dialect
        if names.plain(name) in ("run", *names.METRIC_NAME_KEYS) or ":" in cell:
            return cell
        if cell in ("#NUM!", "#DIV/0!"):
            return "nan"
        number = _UNREAD_THOUSANDS_MARK.sub("", cell).translate(_PLAIN_SPELLING)
        if number.startswith("(") and number.endswith(")"):
            number = "-" + number[1:-1]
        if self._dialect.decimal_comma:
            grouped = "," in number or re.fullmatch(r"[1-9]\d{0,2}(?:\.\d{3})+", number)
            return number.replace(".", "").replace(",", ".") if grouped else number
        if _GROUPED.fullmatch(number):
            return number.replace(",", "")
        return number.replace(",", ".") if self._dialect.delimiter == ";" else number
