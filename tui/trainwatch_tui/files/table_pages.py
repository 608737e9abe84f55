"""A data file's summary, schema and outliers."""

from collections.abc import Callable, Sequence

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import count, plural, printable, size
from trainwatch_core.inspection.tables.table import DataColumn, Distribution, Outliers, TableReport
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.table import Table, TableColumn
from trainwatch_tui.drawing.text import labelled, literal, plain, stacked, widest, wrap
from trainwatch_tui.files.figures import bars, figure, percent
from trainwatch_tui.files.opening import opening
from trainwatch_tui.files.token_pages import limits_table

_KINDS = {
    "chat": "conversations",
    "instruction": "instructions",
    "preference": "preference pairs",
    "text": "text",
    "tokenized": "token ids",
}
_LENGTHS = {"p50": "median", "p95": "p95", "p99": "p99"}
_MOST_SUMMARISED = 300  # on screen, where the schema page has them all


def shown_columns(report: TableReport, layout: PageLayout) -> list[DataColumn]:
    return [column for column in report.columns if layout.matches(column.name)]


def table_opening(report: TableReport, layout: PageLayout, every_problem: bool = False) -> list[Cells]:
    rows = f"about {count(report.rows)} rows" if report.is_partial else plural(report.rows, "row")
    figures = [*([_KINDS[report.shape.kind]] if report.shape else []), rows, plural(len(report.columns), "column")]
    lines = opening(report, figures, _all_clear(report) if report.profiled else None, layout, every_problem)
    facts = labelled([*_row_lengths(report), *_token_totals(report), *report.facts], layout.width)
    return stacked(lines + facts, limits_table(report, layout))


def _all_clear(report: TableReport) -> str:
    if not report.shape:
        return "No NaN or Inf in any column"
    words = "No faulty, repeated or overlong rows"
    is_as_in_training = not report.shape.needs_template or (report.tokens and report.tokens.template)
    if report.truncation and is_as_in_training:
        words += f", and every row fits in {report.truncation.max_tokens:,} tokens"
    return words


def _token_totals(report: TableReport) -> list[tuple[str, str]]:
    totals = report.tokens
    if not totals or not totals.total:
        return []
    supervised = f"{totals.supervised:,} supervised ({percent(totals.supervised / totals.total)})"
    facts = [("Tokens", f"{totals.total:,} in all, {supervised}")]
    if report.shape and not report.shape.token_columns:
        facts.append(("Template", totals.template or "none"))
    return facts


def _row_lengths(report: TableReport) -> list[tuple[str, str]]:
    lengths = report.lengths
    if not lengths or not lengths.quantiles:
        return []
    spread = [f"{label} {lengths.quantiles[name]:,.0f}" for name, label in _LENGTHS.items()]
    return [(f"{lengths.unit} a row".capitalize(), ", ".join([*spread, f"most {lengths.stats.max:,.0f}"]))]


def table_overview(report: TableReport, layout: PageLayout) -> list[Cells]:
    columns = shown_columns(report, layout)
    lines = list(summary_page(report, columns[:_MOST_SUMMARISED], layout).lines())
    if len(columns) > _MOST_SUMMARISED:
        lines.append(literal(f"… and {len(columns) - _MOST_SUMMARISED:,} more", "quiet"))
    return stacked(table_opening(report, layout), lines)


def _name_field(columns: Sequence[DataColumn]) -> TableColumn[DataColumn]:
    return TableColumn("Column", widest(column.name for column in columns), lambda column: literal(column.name))


def _type_field(columns: Sequence[DataColumn], layout: PageLayout, most: int) -> TableColumn[DataColumn]:
    width = widest((column.dtype for column in columns), 4)
    width = min(width, most) if layout.clips else width
    return TableColumn("Type", width, lambda column: literal(column.dtype, "secondary"), right=False, need=9)


def summary_page(report: TableReport, columns: Sequence[DataColumn], layout: PageLayout) -> Page:
    width = 24 if layout.width >= 70 else 16

    def nulls(column: DataColumn) -> Cells:
        if not column.nulls:
            return literal("?" if column.nulls is None else "0", "quiet")
        return literal(f"{column.nulls:,} ({percent(column.nulls / max(1, report.rows))})")

    def shape_of(column: DataColumn) -> Distribution | None:
        shape = column.distribution
        return shape if shape and shape.stats.finite and not is_categorical(column, report) else None

    def measured(name: str) -> Callable[[DataColumn], str]:
        return lambda column: figure(getattr(shape.stats, name)) if (shape := shape_of(column)) else ""

    def spread(column: DataColumn) -> Cells:
        if shape := shape_of(column):
            if shape.of == "values":
                return bars(shape.stats, width, 1, "primary", root=False)[0]
            return bars(shape.stats, width - 8, 1, "accent", root=False)[0] + literal(" lengths", "quiet")
        if column.span:
            return literal(" to ".join(moment[:10] for moment in column.span))
        shares = (f"{value[:24]} {amount / report.rows:.0%}" for value, amount in column.top_values[:3])
        return literal(", ".join(shares))

    fields = [_type_field(columns, layout, max(7, min(20, layout.width - 44)) if report.profiled else 20)]
    fields.append(TableColumn("Nulls", widest((plain(nulls(column)) for column in columns), 5), nulls, need=8))
    if report.profiled:
        fields.append(TableColumn("Values", width, spread, right=False, need=7))
        fields += [TableColumn(name.title(), 9, measured(name), need=3) for name in ("mean", "std", "min", "max")]
    return Table(columns, _name_field(columns), fields, layout)


def is_categorical(column: DataColumn, report: TableReport) -> bool:
    """Text in which hardly any value repeats is better described by its lengths."""
    distinct = column.distinct or 0
    return 0 < distinct <= max(10, (report.rows - (column.nulls or 0)) // 2)


def schema_page(report: TableReport, layout: PageLayout) -> Page:
    columns = shown_columns(report, layout)
    fields = [_type_field(columns, layout, max(12, layout.width - 50))]
    if report.row_groups is not None:
        fields += [
            TableColumn("Compression", 12, lambda column: column.storage["compression"], right=False),
            TableColumn("Size", 8, lambda column: size(column.storage["size_bytes"]), need=1),
        ]
    return Table(columns, _name_field(columns), fields, layout)


def outlier_page(report: TableReport, layout: PageLayout) -> Page:
    columns = [column for column in shown_columns(report, layout) if column.outliers]
    title = f"Rows with |z| > {report.z_threshold:g}" + ("" if columns else ": no numeric columns")
    found = [(column, column.outliers) for column in columns if column.outliers]
    lines = [literal(title, "strong")]
    for column, outliers in sorted(found, key=lambda pair: not pair[1].count)[:500]:
        lines += _outlier_lines(column, outliers, layout, most=max(5, 40 // len(found)))
    if len(found) > 500:
        lines.append(literal(f"… and {len(found) - 500:,} more columns", "quiet"))
    return Page(lines)


def _outlier_lines(column: DataColumn, outliers: Outliers, layout: PageLayout, most: int) -> list[Cells]:
    stats = column.distribution.stats if column.distribution else None
    notes = [f"mean {figure(stats.mean)}, std {figure(stats.std)}"] if stats and stats.finite else []
    notes += [f"{stats.nan + stats.inf:,} NaN/Inf left out"] if stats and stats.finite < stats.count else []
    verdict = (plural(outliers.count, "outlier"), "warning") if outliers.count else ("none", "ok")
    head = [(f"{printable(column.name)}  ", "strong"), verdict, (f"  {', '.join(notes)}", "quiet")]
    lines = wrap(head, layout.width, hang=2)
    for outlier in outliers.furthest[:most]:
        row, value = f"{outlier.row:<11,}", f"{figure(outlier.value, 5):>12}"
        lines.append([("  row ", "quiet"), (row + value, ""), ("   z ", "quiet"), (f"{outlier.z:+.1f}", "")])
    if outliers.count > len(outliers.furthest[:most]):
        lines.append(literal(f"  … and {outliers.count - len(outliers.furthest[:most]):,} more", "quiet"))
    return lines
