"""What two data sets share."""

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import plural
from trainwatch_core.inspection.training_text.overlap import Match, Overlap, Shared
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.table import Filler, Table, TableColumn
from trainwatch_tui.drawing.text import literal, shortened, stacked, wrap
from trainwatch_tui.files.figures import percent
from trainwatch_tui.files.opening import headline

_WIDEST_NAME = 24


def overlap_page(overlap: Overlap, layout: PageLayout) -> Page:
    sizes = [f"{report.path.name} has {plural(report.rows, 'row')}" for report in (overlap.a, overlap.b)]
    blocks = [headline("Shared", sizes, layout), _section(overlap, overlap.rows, "row", layout)]
    if overlap.prompts:
        blocks.append(_section(overlap, overlap.prompts, "prompt", layout))
    unread = [problem for report in (overlap.a, overlap.b) for problem in report.problems if problem.lines]
    blocks += [wrap(literal(f"▲ {each.subject} {each.message}", "warning"), layout.width, hang=2) for each in unread]
    return Page(stacked(*blocks))


def _section(overlap: Overlap, shared: Shared, noun: str, layout: PageLayout) -> list[Cells]:
    a, b = overlap.a.path.name, overlap.b.path.name
    if not shared.count:
        return wrap(literal(f"✔ No {noun} of {b} is in {a}", "ok"), layout.width, hang=2)
    share, verb = percent(shared.count / overlap.b.rows), "is" if shared.count == 1 else "are"
    finding = f"▲ {plural(shared.count, noun)} of {b} ({share}) {verb} also in {a}"
    titles = [shortened(name, _WIDEST_NAME, keep_end=True) for name in (a, b)]
    in_b = TableColumn[Match](titles[1], len(f"row {overlap.b.rows:,}"), lambda match: f"row {match.row_b:,}")
    width = max(len(titles[0]), len(f"row {overlap.a.rows:,}"))
    in_a = TableColumn[Match](titles[0], width, lambda match: f"row {match.row_a:,}", right=False)
    quote = Filler[Match]("", lambda _, match: " ".join(match.text.split()), most=layout.width)
    lines = [
        *wrap(literal(finding, "warning"), layout.width, hang=2),
        *Table(shared.first, in_b, [in_a], layout, quote).lines(),
    ]
    if left_out := shared.count - len(shared.first):
        lines.append(literal(f"… and {left_out:,} more", "quiet"))
    return lines
