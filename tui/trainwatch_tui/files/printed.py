"""Reports on standard output."""

import itertools

from trainwatch_core.charts.raster import Cells
from trainwatch_core.inspection.diff import Diff
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import FIRST_FEW
from trainwatch_core.inspection.tables.rows import rows_from
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_tui.drawing.page import Page
from trainwatch_tui.drawing.printer import LinePrinter
from trainwatch_tui.drawing.text import fit, literal, stacked
from trainwatch_tui.files import table_pages
from trainwatch_tui.files.diff_pages import diff_overview, diff_page
from trainwatch_tui.files.distribution_page import distribution_page
from trainwatch_tui.files.model_overview import model_overview
from trainwatch_tui.files.model_pages import CHAT_TEMPLATE, metadata_page, module_page, template_page
from trainwatch_tui.files.row_pages import RowsPage
from trainwatch_tui.files.tensor_pages import tensor_list


class Printer(LinePrinter):
    def model(self, report: ModelReport, verbosity: int) -> None:
        layout, most = self.layout, FIRST_FEW if verbosity < 2 else None
        blocks = [model_overview(report, layout, every_problem=verbosity > 1)]
        if report.metadata and (verbosity or report.kind != "adapter"):  # an adapter's settings are already above
            metadata = metadata_page(report, layout, whole_values=verbosity > 0)
            blocks.append([literal("Metadata", "strong"), *self._first(metadata, most and 100, "line", "-vv")])
        if verbosity and CHAT_TEMPLATE in report.metadata:
            blocks.append([literal("Chat template", "strong"), *template_page(report, layout).lines()])
        if verbosity or report.scanned:
            if report.modules:
                blocks.append(self._first(module_page(report, layout), most, "module", "-vv"))
            if report.tensors and (verbosity or not report.modules):
                blocks.append(self._first(tensor_list(report, report.tensors, layout), most, "tensor", "-vv"))
        self.print(stacked(*blocks))

    def table(self, report: TableReport, mode: str, verbosity: int) -> None:
        layout = self.layout
        pages = {
            "summary": lambda: table_pages.summary_page(report, report.columns, layout),
            "schema": lambda: table_pages.schema_page(report, layout),
            "distribution": lambda: distribution_page(report, layout),
            "outliers": lambda: table_pages.outlier_page(report, layout),
        }
        opening = table_pages.table_opening(report, layout, every_problem=verbosity > 1)
        self.print(stacked(opening, list(pages[mode]().lines())))

    def first_rows(self, report: TableReport) -> None:
        rows = list(itertools.islice(rows_from(report, 0, Progress()), FIRST_FEW))
        lines = RowsPage(report, rows, self.layout).lines()
        self.print(fit(line, self.layout.width) if self.layout.clips else line for line in lines)

    def diff(self, diff: Diff, verbosity: int) -> None:
        entries = self._first(diff_page(diff, self.layout), None if verbosity else FIRST_FEW, "tensor", "-v")
        overview = diff_overview(diff, self.layout, every_setting=verbosity > 0)
        self.print(stacked(overview, entries if diff.tensors_differ or diff.not_compared else []))

    def _first(self, page: Page, most: int | None, noun: str, flag: str) -> list[Cells]:
        lines = list(itertools.islice(page.lines(), most and most + bool(page.header)))
        if most and (left := len(page) - most) > 0:
            more = f"… and {left:,} more {noun}{'s' * (left > 1)} ({flag} lists all)"
            lines.append(literal(more, "quiet"))
        return lines
