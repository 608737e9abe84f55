"""What two data sets share."""

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import plural
from trainwatch_core.inspection.training_text.overlap import Leak, Overlap
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.table import Filler, Table, TableColumn
from trainwatch_tui.drawing.text import kept_distinct, literal, stacked, wrap
from trainwatch_tui.files.figures import percent
from trainwatch_tui.files.opening import coverage, headline

_WIDEST_NAME = 24


def overlap_page(overlap: Overlap, layout: PageLayout) -> Page:
    sizes = [f"{report.path.name} has {plural(report.rows, 'row')}" for report in (overlap.a, overlap.b)]
    lines = headline("Shared", sizes, layout) + wrap(_finding(overlap), layout.width, hang=2)
    unread = [problem for report in (overlap.a, overlap.b) for problem in report.problems if problem.lines]
    for problem in unread:
        lines += wrap(literal(f"▲ {problem.subject} {problem.message}", "warning"), layout.width, hang=2)
    lines += coverage(overlap.checked, overlap.not_checked, layout)
    return Page(stacked(lines, _pairs(overlap, layout) if overlap.is_found else []))


def _finding(overlap: Overlap) -> Cells:
    a, b, count = overlap.a.path.name, overlap.b.path.name, overlap.leaks.count
    if not count:
        return literal(f"✔ No row of {b} is in {a}", "ok")
    near = overlap.near.count if overlap.near else 0
    kinds = {"whole": overlap.rows.count, "by the prompt": count - overlap.rows.count - near, "nearly": near}
    each = ", ".join(f"{amount:,} {how}" for how, amount in kinds.items() if amount)
    share, verb = percent(count / overlap.b.rows), "is" if count == 1 else "are"
    return literal(f"▲ {plural(count, 'row')} of {b} ({share}) {verb} also in {a}: {each}", "warning")


def _pairs(overlap: Overlap, layout: PageLayout) -> list[Cells]:
    a, b = kept_distinct([overlap.a.path.name, overlap.b.path.name], _WIDEST_NAME)
    in_b = TableColumn[Leak](b, len(f"row {overlap.b.rows:,}"), lambda leak: f"row {leak.row_b:,}")
    width = max(len(a), len(f"row {overlap.a.rows:,}"))
    in_a = TableColumn[Leak](a, width, lambda leak: f"row {leak.row_a:,}", right=False, need=3)
    likeness = TableColumn[Leak]("", len("same prompt"), _likeness, right=False)
    quote = Filler[Leak]("", lambda _, leak: " ".join(leak.text.split()), most=layout.width)
    lines = list(Table(overlap.leaks.first, in_b, [in_a, likeness], layout, quote).lines())
    if left_out := overlap.leaks.count - len(overlap.leaks.first):
        lines.append(literal(f"… and {left_out:,} more", "quiet"))
    return lines


def _likeness(leak: Leak) -> Cells:
    return literal(f"≈{leak.similarity:.0%} alike" if leak.similarity else f"same {leak.likeness}", "secondary")
