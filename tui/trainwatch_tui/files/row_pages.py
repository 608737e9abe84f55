"""A data file's rows: many in a table, or one whole, with a conversation drawn as its turns."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from trainwatch_core.charts.raster import Cells
from trainwatch_core.inspection.tables.rows import Row, as_text
from trainwatch_core.inspection.tables.table import DataColumn, TableReport, is_numeric
from trainwatch_core.inspection.training_text.shapes import Example, Shape
from trainwatch_core.inspection.training_text.turns import Turn
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.table import GAP, Table, TableColumn
from trainwatch_tui.drawing.text import block_width, labelled, literal, side_by_side, stacked, widest, wrap
from trainwatch_tui.drawing.turns import MOST_ON_SCREEN, TurnDrawer, ink_of
from trainwatch_tui.files.token_pages import row_tokens

if TYPE_CHECKING:
    from trainwatch_core.inspection.training_text.row_detail import RowDetail

_MOST_COLUMNS = 500
_ROWS_MEASURED = 50
_LEAST_COLUMN = 24
_WIDEST_TEXT = 110  # longer lines are hard to read
_SIDE_BY_SIDE_FROM = 70
_SHORT_VALUE = 60
_MOST_TOKENS_ON_SCREEN = 20_000


class RowsPage(Table[Row]):
    selectable = True

    def __init__(self, report: TableReport, rows: Sequence[Row], layout: PageLayout) -> None:
        shown = report.columns[:_MOST_COLUMNS]
        margin = len(f"{max(report.rows, rows[-1].number if rows else 0):,}")
        needs = [_width_needed(column, rows) for column in shown]
        narrow = sum(need + GAP for need in needs if need <= _LEAST_COLUMN)
        wide = max(1, sum(need > _LEAST_COLUMN for need in needs))
        most = max(_LEAST_COLUMN, (layout.width - margin - narrow) // wide - GAP)
        numbers = TableColumn[Row]("", margin, lambda row: literal(f"{row.number:>{margin},}", "quiet"))
        columns = [_table_column(column, need, most) for column, need in zip(shown, needs, strict=True)]
        super().__init__(rows, numbers, columns, replace(layout, clips=False), heading_ink="strong accent")


def _width_needed(column: DataColumn, rows: Sequence[Row]) -> int:
    # Numbers are never cut short, and later rows may hold longer ones than the first.
    measured = [*rows[:_ROWS_MEASURED], *(rows[-500:] if is_numeric(column.dtype) else ())]
    return widest([column.name, *(row.cell(column.key) or "null" for row in measured)])


def _table_column(column: DataColumn, need: int, most: int) -> TableColumn[Row]:
    def cell(row: Row) -> Cells:
        value = row.cell(column.key)
        return literal("null", "quiet") if value is None else literal(value)

    numeric = is_numeric(column.dtype)
    return TableColumn(column.name, need if numeric else min(need, most), cell, right=numeric)


def row_page(report: TableReport, detail: "RowDetail", layout: PageLayout, is_whole: bool = False) -> Page:
    """Unless `is_whole`, a value that would take long to wrap is cut, and says so."""
    row, shape = detail.row, report.shape
    width = min(layout.width, _WIDEST_TEXT)
    drawer = _ExampleDrawer(None if is_whole else MOST_ON_SCREEN, f"inspect --row {row.number}")
    head = [literal(f"Row {row.number:,}", "strong")]
    head += [line for words in detail.warnings for line in wrap(literal(f"▲ {words}", "warning"), width, hang=2)]
    most_tokens = None if is_whole else _MOST_TOKENS_ON_SCREEN
    blocks = [row_tokens(tokens, detail.added_tokens, width, most_tokens) for tokens in detail.tokens]
    if shape and not blocks and (example := shape.example(row.record)).every_turn:
        blocks = drawer.example(example, shape, layout.width)
    drawn = (*shape.columns, *(shape.token_columns or ())) if shape and blocks else ()
    others = {key: value for key, value in row.record.items() if key not in drawn}
    texts = {key: _spelled(value) for key, value in others.items()}
    short = {key: text for key, text in texts.items() if len(text) <= _SHORT_VALUE and "\n" not in text}
    blocks += [drawer.block(key, text, "accent", width) for key, text in texts.items() if key not in short]
    return Page(stacked(head + labelled(short.items(), layout.width), *blocks))


def _spelled(value: object) -> str:
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
        flat = as_text(value)
        return flat if len(flat) <= _SHORT_VALUE else json.dumps(value, indent=2, ensure_ascii=False, default=as_text)
    return "null" if value is None else as_text(value)


class _ExampleDrawer(TurnDrawer):
    def example(self, example: Example, shape: Shape, width: int) -> list[list[Cells]]:
        blocks = [self._turn(turn, shape, min(width, _WIDEST_TEXT)) for turn in example.turns]
        if shape.pair:
            is_wide = width >= _SIDE_BY_SIDE_FROM
            each = block_width(min(width, 2 * _WIDEST_TEXT), 2) if is_wide else width
            chosen = self._side("✔ chosen", "ok", example.chosen, shape, each)
            rejected = self._side("✖ rejected", "critical", example.rejected, shape, each)
            blocks += [side_by_side([chosen, rejected], each)] if is_wide else [chosen, rejected]
        return blocks

    def _side(self, title: str, ink: str, turns: list[Turn], shape: Shape, width: int) -> list[Cells]:
        if len(turns) == 1 and turns[0].is_reply:
            return [literal(title, f"strong {ink}"), *self.body(turns[0], ink, width)]
        return [literal(title, f"strong {ink}"), *stacked(*(self._turn(turn, shape, width) for turn in turns))]

    def _turn(self, turn: Turn, shape: Shape, width: int) -> list[Cells]:
        is_known = turn.role in shape.roles or shape.kind == "text"
        ink = ink_of(turn) if is_known else "warning"
        title = turn.column if shape.kind in ("instruction", "text") else turn.role or "no role"
        return [literal(title[:width], f"strong {ink}"), *self.body(turn, ink, width)]
