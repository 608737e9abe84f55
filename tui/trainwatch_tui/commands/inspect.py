"""`trainwatch-tui inspect`: what a model, adapter or data file is, and what is wrong with it."""

import argparse
import json
import math
import os
from dataclasses import replace
from pathlib import Path

from trainwatch_core.common import strict_json
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.readers import holds_a_table, inspect, read_whole
from trainwatch_core.inspection.report import Report
from trainwatch_core.inspection.tables.table import Z_THRESHOLD, TableReport
from trainwatch_tui.commands.numbers import number_that, whole_from
from trainwatch_tui.commands.token_flags import add_token_options, token_options
from trainwatch_tui.files.meter import meter

_QUICKLY_READ_BYTES = 4_000_000
_MODES = ("summary", "schema", "distribution", "outliers")
_positive = number_that(lambda value: 0 < value < math.inf, "a positive number")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a model, adapter or data set: a file or a folder")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "-v", "--verbose", action="count", default=0, help="list the first 20 tensors or rows; -vv lists all tensors"
    )
    parser.add_argument("--stats", action="store_true", help="read every value: statistics, NaN, Inf and faulty rows")
    parser.add_argument(
        "--fail-on",
        choices=("warning", "error"),
        default="error",
        help="exit with 1 for a problem that is this severe, or worse (default: error)",
    )
    parser.add_argument(
        "--base",
        type=Path,
        metavar="PATH_OR_NAME",
        help="an adapter's base model (default: the one it names, if that is here)",
    )
    tables = parser.add_argument_group("data files")
    tables.add_argument("--mode", choices=_MODES, help="what to report (default: summary)")
    tables.add_argument("--columns", metavar="A,B", help="only these columns")
    tables.add_argument(
        "--z-threshold", type=_positive, metavar="Z", help="the |z| beyond which a row is an outlier (default: 3.0)"
    )
    tables.add_argument("--row", type=whole_from(0), metavar="N", help="print this row whole, counted from 0")
    add_token_options(tables)


def run(arguments: argparse.Namespace) -> int:
    report = _opened(arguments)
    if isinstance(report, TableReport) and arguments.row is not None:
        _print_row(report, arguments)
        return 0
    if isinstance(report, TableReport):
        report = _table(report, arguments)
    elif isinstance(report, ModelReport):
        report = _model(report, arguments)
    if arguments.json:
        print(strict_json.dumps_verbatim(report.to_json()))
    return int(report.fails(arguments.fail_on))


def _opened(arguments: argparse.Namespace) -> Report:
    """Of a large data file only the start, where that has something to show before the rest is read."""
    glance = holds_a_table(arguments.path) and (arguments.row is not None or not arguments.json)
    with meter("Reading") as progress:
        return inspect(arguments.path, glance, progress, arguments.base)


def _print_row(report: TableReport, arguments: argparse.Namespace) -> None:
    from trainwatch_core.inspection.tables.analysis import narrowed, with_shape
    from trainwatch_core.inspection.tables.rows import as_text, row_at
    from trainwatch_core.inspection.training_text.row_detail import row_detail
    from trainwatch_tui.drawing.printer import LinePrinter
    from trainwatch_tui.files.row_pages import row_page

    report = with_shape(narrowed(report, arguments.columns) if arguments.columns else report)
    with meter("Reading") as progress:
        row = row_at(report, arguments.row, progress)
    if arguments.columns:
        row = replace(row, record={column.key: row.record.get(column.key) for column in report.columns})
    detail = row_detail(report, row, token_options(arguments))
    if arguments.json:
        described = {"schema": 1, "row": row.number, "values": json.loads(as_text(row.record))}
        print(strict_json.dumps_verbatim(described | detail.to_json()))
    else:
        printer = LinePrinter()
        printer.print(row_page(report, detail, printer.layout, is_whole=True).lines())


def _model(report: ModelReport, arguments: argparse.Namespace) -> ModelReport:
    from trainwatch_core.inspection.scan import scan

    if arguments.columns or arguments.mode not in (None, "summary"):
        raise TrainwatchError(f"{report.path}: --mode and --columns are for data files; for weights, use --stats")
    if arguments.row is not None or arguments.tokenizer or arguments.max_tokens:
        raise TrainwatchError(f"{report.path}: --row, --tokenizer and --max-tokens are for data files")
    if arguments.stats:
        with meter("Scanning") as progress:
            report = scan(report, progress, threads=min(4, os.cpu_count() or 1))
    if not arguments.json:
        from trainwatch_tui.files.printed import Printer

        Printer().model(report, arguments.verbose)
    return report


def _table(report: TableReport, arguments: argparse.Namespace) -> TableReport:
    from trainwatch_core.inspection.tables import analysis
    from trainwatch_tui.files.printed import Printer

    scans = arguments.stats or arguments.tokenizer or arguments.max_tokens
    mode = arguments.mode or ("outliers" if arguments.z_threshold else "distribution" if scans else "summary")
    is_large = report.is_partial and report.size_bytes > _QUICKLY_READ_BYTES
    if report.is_partial:
        if is_large and (mode == "summary" or arguments.verbose):  # something to read while the rest is counted
            Printer().first_rows(report)
            print(flush=True)
        with meter("Reading") as progress:
            report = read_whole(report, progress)
    report = analysis.with_shape(analysis.narrowed(report, arguments.columns) if arguments.columns else report)
    with meter("Scanning") as progress:
        if scans or mode == "distribution":
            report = analysis.with_distributions(report, progress, token_options(arguments))
        if mode == "outliers":
            report = analysis.with_outliers(report, arguments.z_threshold or Z_THRESHOLD, progress)
        elif mode == "summary" or arguments.json:
            report = analysis.with_nulls(report, progress)
    if not arguments.json:
        Printer().table(report, mode, arguments.verbose)
        if arguments.verbose and not is_large:
            print()
            Printer().first_rows(report)
    return report
