"""How every report opens: what the thing is, and what is wrong with it."""

from collections import Counter
from collections.abc import Sequence

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import printable, size
from trainwatch_core.inspection.report import Problem, Report
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.text import flow, literal, wrap

_SHOWN_OF_A_KIND = 3
_PLACES_SHOWN = 5


def headline(what: str, figures: Sequence[str], layout: PageLayout) -> list[Cells]:
    items = [literal(what, "strong primary"), *(literal(text, "strong") for text in figures)]
    return flow(items, layout.width, literal(" · ", "quiet"))


def opening(
    report: Report, figures: Sequence[str], all_clear: str | None, layout: PageLayout, every: bool = False
) -> list[Cells]:
    """Only the first few problems of each kind are listed, unless `every`."""
    lines = headline(report.format, [*figures, size(report.size_bytes)], layout)
    if all_clear and not report.fails("warning"):
        lines += wrap(literal(f"✔ {all_clear}", "ok"), layout.width, hang=2)
    totals = Counter((problem.severity, problem.code) for problem in report.problems)
    seen: Counter[tuple[str, str]] = Counter()
    for problem in report.worst_first:
        kind = problem.severity, problem.code
        seen[kind] += 1
        if every or seen[kind] <= _SHOWN_OF_A_KIND:
            lines += wrap(problem_line(problem), layout.width, hang=2)
        elif seen[kind] == _SHOWN_OF_A_KIND + 1:
            lines.append(literal(f"  … and {totals[kind] - _SHOWN_OF_A_KIND:,} more like these", "quiet"))
    return lines + coverage(report.checked, report.not_checked, layout)


def coverage(checked: Sequence[str], not_checked: Sequence[str], layout: PageLayout) -> list[Cells]:
    """What a tick rests on, and what it does not."""
    lines = []
    for label, items in (("Checked", checked), ("Not checked", not_checked)):
        if items:
            listed = literal(printable(", ".join(items)), "quiet")
            lines += wrap([(f"  {label}: ", ""), *listed], layout.width, hang=4)
    return lines


def has_unlisted_problems(report: Report) -> bool:
    return max(Counter(problem.code for problem in report.problems).values(), default=0) > _SHOWN_OF_A_KIND


def problem_line(problem: Problem) -> Cells:
    marks = {"error": ("✖", "critical"), "warning": ("▲", "warning"), "info": ("·", "quiet")}
    mark, style = marks[problem.severity]
    subject = printable(problem.subject[:300])
    line = [(f"{mark} {subject}", f"strong {style}"), (f" {printable(problem.message[:600])}", style)]
    return line + literal(_places(problem), "quiet")


def _places(problem: Problem) -> str:
    places, noun = (problem.rows, "row") if problem.rows else (problem.lines, "line")
    if not places or (problem.count == 1 and problem.lines):  # the message has named its line
        return ""
    more = " …" if (problem.count or 0) > _PLACES_SHOWN else ""
    return f"  {noun}{'s' * (len(places) > 1)} {', '.join(map(str, places[:_PLACES_SHOWN]))}{more}"
