"""`trainwatch-tui diff`: what changed between two models, or which rows two data sets share."""

import argparse
from pathlib import Path

from trainwatch_core.common import strict_json
from trainwatch_core.inspection.diff import Diff, compare_files
from trainwatch_tui.files.meter import meter
from trainwatch_tui.files.printed import Printer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="A", help="a model, adapter or data set: a file or a folder")
    parser.add_argument("after", type=Path, metavar="B", help="the one to compare it with")
    parser.add_argument(
        "--base",
        type=Path,
        metavar="PATH_OR_NAME",
        help="for an adapter and a merged model: the base (default: the one named)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("-v", "--verbose", action="count", default=0, help="list every tensor and setting")


def run(arguments: argparse.Namespace) -> int:
    with meter("Comparing") as progress:
        result = compare_files(arguments.before, arguments.after, progress, arguments.base)
    if arguments.json:
        print(strict_json.dumps(result.to_json()))
    elif isinstance(result, Diff):
        Printer().diff(result, arguments.verbose)
    else:
        from trainwatch_tui.files.overlap_page import overlap_page

        printer = Printer()
        printer.print(overlap_page(result, printer.layout).lines())
    return int(result.differs if isinstance(result, Diff) else result.is_found)
