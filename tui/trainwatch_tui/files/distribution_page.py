"""A card for each column, as many across as fit."""

import functools
import math
from dataclasses import replace

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import count
from trainwatch_core.inspection.tables.table import DataColumn, Distribution, TableReport
from trainwatch_tui.drawing.page import LazyPage, Page, PageLayout
from trainwatch_tui.drawing.text import bar, block_width, fit, labelled, literal, side_by_side, widest
from trainwatch_tui.files.figures import figure, histogram, percent
from trainwatch_tui.files.table_pages import is_categorical, shown_columns

_CARD_WIDTH, _CARD_HEIGHT = 48, 10


def distribution_page(report: TableReport, layout: PageLayout) -> Page:
    columns = shown_columns(report, layout)
    across = max(1, (layout.width + 4) // (_CARD_WIDTH + 4))
    card_layout = replace(layout, width=min(_CARD_WIDTH + 8, block_width(layout.width, across)))

    @functools.lru_cache(maxsize=16)
    def band(number: int) -> list[Cells]:
        cards = [_card(column, report, card_layout) for column in columns[number * across : (number + 1) * across]]
        return [*side_by_side(cards, card_layout.width), *[[]] * _CARD_HEIGHT]

    lines = range(max(0, math.ceil(len(columns) / across) * _CARD_HEIGHT - 1))
    return LazyPage(lines, lambda line: band(line // _CARD_HEIGHT)[line % _CARD_HEIGHT])


def _card(column: DataColumn, report: TableReport, layout: PageLayout) -> list[Cells]:
    shape = column.distribution
    as_categories = is_categorical(column, report)
    notes = [f"{count(column.nulls)} null"] if column.nulls else []
    notes += [f"{count(column.distinct)} distinct"] if column.distinct else []
    notes += [shape.unit or "lengths"] if shape and shape.of == "lengths" and not as_categories else []
    title = literal(f"{column.name}  ", "strong") + literal(column.dtype[:24], "secondary")
    title += literal("  " + " · ".join(notes), "quiet")
    if as_categories:
        return [title, *_top_values(column, report, layout)]
    if shape:
        return [title, *_spread(shape, layout)][: _CARD_HEIGHT - 1]
    if column.span:
        return [title, *labelled(zip(("from", "to"), column.span, strict=True), layout.width)]
    return [title, literal("no values to measure", "quiet")]


def _spread(shape: Distribution, layout: PageLayout) -> list[Cells]:
    stats = shape.stats
    moments = [("mean", figure(stats.mean)), ("std", figure(stats.std))] if stats.finite else []
    moments += [(kind, f"{amount:,}") for kind, amount in (("NaN", stats.nan), ("Inf", stats.inf)) if amount]
    about = "" if shape.exact else "≈"
    quantiles = [(name, about + figure(value)) for name, value in shape.quantiles.items() if name not in ("p1", "p99")]
    figures = labelled(moments, layout.width) + labelled(quantiles, layout.width)
    height = max(1, _CARD_HEIGHT - 3 - max(3, len(figures)))
    style = "primary" if shape.of == "values" else "accent"
    return histogram(stats, layout.width, height, style, root=False) + figures


def _top_values(column: DataColumn, report: TableReport, layout: PageLayout) -> list[Cells]:
    values = column.top_values[: _CARD_HEIGHT - 2]
    label_width = min(widest(value[:80] for value, _ in values), layout.width // 2)
    room = max(1, layout.width - label_width - 16)
    return [
        fit(literal(value[:80]), label_width)
        + literal(f" {count(amount):>6} ")
        + literal(f"{percent(amount / report.rows):>6} ", "quiet")
        + bar(amount / values[0][1], room, "accent")
        for value, amount in values
    ]
