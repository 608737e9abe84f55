"""The pages that the report panel offers for each kind of content. The first is its overview."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import size
from trainwatch_core.inspection.diff import Diff
from trainwatch_core.inspection.listing import PREVIEW_BYTES, TextPreview
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.report import Problem, Report
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_tui.drawing.page import LazyPage, Page, PageLayout
from trainwatch_tui.drawing.text import literal, matches_inked, stacked, widest, width_of, wrap
from trainwatch_tui.files import table_pages
from trainwatch_tui.files.diff_pages import diff_overview, diff_page
from trainwatch_tui.files.distribution_page import distribution_page
from trainwatch_tui.files.loading import Notice, Shown
from trainwatch_tui.files.model_overview import model_overview
from trainwatch_tui.files.model_pages import CHAT_TEMPLATE, metadata_page, module_page, template_page
from trainwatch_tui.files.opening import has_unlisted_problems, problem_line
from trainwatch_tui.files.row_pages import RowsPage
from trainwatch_tui.files.tensor_pages import TensorTree, tensor_list

PageBuilder = Callable[[PageLayout], Page]
_STRUCTURED = (".json", ".yaml", ".yml", ".toml")
_SYNTAX = {
    r"(?<=[\s:\[,])(-?\d[\d.e+-]*|true|false|null)(?=\s*[,\]}]|\s*$)": "secondary",  # values
    r'"[^"]*"(?=\s*:)|^\s*[\w.-]+(?=\s*[:=])': "accent",  # keys
}
_GUIDE = {
    "↑ ↓": "preview a model, adapter, data file or log",
    "enter": "open a folder, follow a log",
    "v": "next page of a report",
    "s": "scan every value: NaN, Inf, faulty rows",
    "m": "mark two models, or two data sets, to compare them",
    "t": "take this model's tokenizer, to see data as the trainer will",
    "⌫": "go up a folder",
}


def pages_of(shown: Shown, unfolded: set[str], is_tall: bool) -> dict[str, PageBuilder]:
    content = shown.content
    pages: dict[str, PageBuilder]
    if isinstance(content, ModelReport):
        pages = _model_pages(content, unfolded)
    elif isinstance(content, TableReport):
        pages = _table_pages(content, shown)
    elif isinstance(content, Diff):
        pages = {
            "Overview": partial(_diff_summary, content, 0 if is_tall else 9),
            "Tensors": partial(diff_page, content),
        }
    elif isinstance(content, TextPreview):
        pages = {"Text": partial(_text_page, content)}
    elif isinstance(content, Notice):
        pages = {"": partial(_notice_page, content)}
    elif isinstance(content, Report):
        raise TypeError(f"no pages for a {type(content).__name__}")
    else:
        from trainwatch_tui.files.overlap_page import overlap_page  # it needs pyarrow, which is slow to load

        pages = {"Shared": partial(overlap_page, content)}
    if isinstance(content, Report) and has_unlisted_problems(content):
        pages["Problems"] = partial(_problem_page, content)
    return pages


def _model_pages(report: ModelReport, unfolded: set[str]) -> dict[str, PageBuilder]:
    def tensors(layout: PageLayout) -> Page:
        if layout.query.strip():
            return tensor_list(report, [tensor for tensor in report.tensors if layout.matches(tensor.name)], layout)
        return TensorTree(report, layout, unfolded)

    offered: list[tuple[str, object, PageBuilder]] = [
        ("Overview", True, lambda layout: Page(model_overview(report, layout))),
        ("Modules", report.modules, partial(module_page, report)),
        ("Tensors", report.tensors, tensors),
        ("Config" if report.kind == "adapter" else "Metadata", report.metadata, partial(metadata_page, report)),
        ("Template", CHAT_TEMPLATE in report.metadata, partial(template_page, report)),
    ]
    return {title: page for title, has_content, page in offered if has_content}


def _table_pages(report: TableReport, shown: Shown) -> dict[str, PageBuilder]:
    def unscanned(layout: PageLayout) -> Page:
        return Page(wrap(literal("This page needs a scan of every value: press s.", "quiet"), layout.width, hang=2))

    return {
        "Summary": lambda layout: Page(table_pages.table_overview(report, layout)),
        "Rows": partial(_rows_page, report, shown),
        **({"Problems": partial(_problem_page, report)} if any(each.rows for each in report.problems) else {}),
        "Schema": partial(table_pages.schema_page, report),
        "Distribution": unscanned if shown.can_scan else partial(distribution_page, report),
        "Outliers": unscanned if shown.can_scan else partial(table_pages.outlier_page, report),
    }


def _rows_page(report: TableReport, shown: Shown, layout: PageLayout) -> Page:
    return RowsPage(report, shown.rows, layout) if shown.rows else Page([literal("No such rows.", "quiet")])


def _diff_summary(diff: Diff, listed: int, layout: PageLayout) -> Page:
    """Where the list of tensors is on another page, its first lines are repeated here."""
    return Page(stacked(diff_overview(diff, layout), list(itertools.islice(diff_page(diff, layout).lines(), listed))))


class ProblemPage(LazyPage[Problem]):
    """Enter on a problem lists its rows."""


def _problem_page(report: Report, layout: PageLayout) -> Page:
    problems = [problem for problem in report.worst_first if layout.matches(problem.subject)]
    width = 3 + widest(problem.subject + problem.message for problem in problems)

    def line(problem: Problem) -> Cells:
        """Half of a row's number would pass for another row, so they show only where they fit."""
        whole = problem_line(problem)
        return whole if width_of(whole) < layout.width else problem_line(replace(problem, rows=(), lines=()))

    page = ProblemPage(problems, line, width)
    page.selectable = any(problem.rows for problem in problems)
    return page


def _text_page(preview: TextPreview, layout: PageLayout) -> Page:
    margin = len(str(len(preview.lines)))
    rows = [(str(number), line[:2000]) for number, line in enumerate(preview.lines, 1) if layout.matches(line)]
    if not preview.is_whole:
        rows.append(("…", f"only the first {size(PREVIEW_BYTES)} of {size(preview.size_bytes)} are shown"))

    def draw(row: tuple[str, str]) -> Cells:
        text = matches_inked(row[1], _SYNTAX if preview.path.suffix.lower() in _STRUCTURED else {})
        return literal(f"{row[0]:>{margin}}  ", "quiet") + text

    return LazyPage(rows, draw, margin + 2 + max((len(line) for _, line in rows), default=0))


def _notice_page(notice: Notice, layout: PageLayout) -> Page:
    if notice.severity == "error":
        return Page(wrap(literal(f"✖ {notice.message}", "critical"), layout.width, hang=2))
    guide = [[(f"{key:>5}  ", "strong primary"), (use, "")] for key, use in _GUIDE.items()]
    message = wrap(literal(notice.message, "" if notice.waits_for_enter else "quiet"), layout.width, hang=2)
    return Page(stacked(message, [literal("Press Enter to open it.", "strong")] if notice.waits_for_enter else guide))
