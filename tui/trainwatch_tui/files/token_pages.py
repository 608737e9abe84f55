"""Tokens as the trainer sees them: those of one row, and what each limit would cut from a data set."""

import itertools
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from rich.cells import cell_len

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import plural, printable
from trainwatch_core.inspection.tables.table import TableReport, Truncation
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.table import Table, TableColumn
from trainwatch_tui.drawing.text import literal, stacked, wrap
from trainwatch_tui.files.figures import percent

if TYPE_CHECKING:
    from trainwatch_core.inspection.training_text.row_detail import RowTokens

_Limit = tuple[Truncation, int]
_LABEL_WIDTH = len("trained ")
_END_TOKENS = {
    "kept": ("✔ The end token {} is trained on", "ok"),
    "cut": ("▲ The end token {} is cut off, so the reply never ends", "warning"),
    "masked": ("▲ The end token {} is masked, so the reply does not teach the model to stop", "warning"),
    "absent": ("▲ No end token follows the reply", "warning"),
}


def limits_table(report: TableReport, layout: PageLayout) -> list[Cells]:
    totals = report.tokens
    if not totals or not totals.total:
        return []
    chosen = report.truncation and report.truncation.max_tokens

    def share(amount: int, whole: int) -> Cells:
        return literal(f"{amount:,} ({percent(amount / whole)})") if amount else literal("0", "quiet")

    def limit(row: _Limit) -> Cells:
        most = row[0].max_tokens
        return literal(f"{most:>10,} ◂", "strong primary") if most == chosen else literal(f"{most:>10,}")

    rows_width, tokens_width = (len(f"{whole:,} (99.9%)") for whole in (report.rows, totals.supervised))
    columns = [
        TableColumn[_Limit]("Rows cut", rows_width, lambda row: share(row[0].cut, report.rows), need=3),
        TableColumn("Replies lost", max(12, rows_width), lambda row: share(row[0].lost_reply, report.rows), need=3),
        TableColumn("Supervised lost", max(15, tokens_width), lambda row: share(row[1], totals.supervised)),
    ]
    return list(Table(totals.limits, TableColumn("Max tokens", 12, limit), columns, layout).lines())


def row_tokens(tokens: "RowTokens", added_tokens: Collection[str], width: int, most: int | None) -> list[Cells]:
    """No more than `most` tokens are drawn."""
    title = literal(f"{tokens.side} · ", "strong") if tokens.side else []
    title += literal(f"{plural(len(tokens.ids), 'token')}, {sum(tokens.trained):,} trained on", "strong")
    head = [line for finding in (title, *_findings(tokens)) for line in wrap(finding, width, hang=2)]
    shown = range(len(tokens.ids))[:most]
    cut_at = tokens.cut_at or len(tokens.ids)
    lines = []
    for (is_trained, is_cut), run in itertools.groupby(shown, lambda place: (tokens.trained[place], place >= cut_at)):
        places = list(run)
        if places[0] == cut_at:
            lines.append(literal(f"✂ cut at {cut_at:,} ".ljust(width, "╌"), "warning"))
        lines += _run(tokens, places, is_trained, is_cut, added_tokens, width)
    if left_out := len(tokens.ids) - len(shown):
        lines.append(literal(f"… and {plural(left_out, 'token')}; inspect --row prints all", "quiet"))
    return stacked(head, lines)


def _findings(tokens: "RowTokens") -> Iterator[Cells]:
    trained = sum(tokens.trained)
    if not trained:
        yield literal("▲ No token is trained on", "warning")
    if tokens.cut_at:
        lost = sum(tokens.trained[tokens.cut_at :])
        loss = "the whole reply" if lost == trained > 0 else f"{lost:,} of those trained on"
        yield literal(f"▲ The cut at {tokens.cut_at:,} takes {loss}", "warning" if lost else "quiet")
    if tokens.end_token:
        words, ink = _END_TOKENS[tokens.end_token]
        token = tokens.pieces[tokens.end_token_at].strip() if tokens.pieces and tokens.end_token_at is not None else ""
        yield literal(words.format(token), ink)


def _run(
    tokens: "RowTokens", places: list[int], is_trained: bool, is_cut: bool, added_tokens: Collection[str], width: int
) -> list[Cells]:
    """Tokens that fare alike, beside a word for how."""
    label, ink = ("trained", "ok") if is_trained else ("masked", "quiet")
    if is_cut and is_trained:
        label, ink = "lost", "warning"
    cells = []
    for place in places:
        piece = tokens.pieces[place] if tokens.pieces else f"{tokens.ids[place]} "
        its_ink = "accent" if piece.strip() in added_tokens else "" if is_trained else "quiet"
        cells.append((piece, f"{its_ink} noted" if place % 2 and tokens.pieces else its_ink))
    lines = _flowed(cells, max(2, width - _LABEL_WIDTH - 2))
    labels = itertools.chain([label], itertools.repeat(""))
    return [[(f"{word:<{_LABEL_WIDTH}}▎ ", ink), *line] for word, line in zip(labels, lines, strict=False)]


def _flowed(cells: Cells, width: int) -> list[Cells]:
    """Lines break between tokens, and no space is dropped: each is part of a token."""
    lines: list[Cells] = [[]]
    used = 0
    for piece, ink in cells:
        text = printable(piece.replace("\n", "↵").replace("\t", "⇥"))
        for part in (text[start : start + width // 2] for start in range(0, len(text), width // 2)):
            if used + cell_len(part) > width:
                lines.append([])
                used = 0
            lines[-1].append((part, ink))
            used += cell_len(part)
        if piece.endswith("\n"):
            used = width
    return lines
