"""`trainwatch-tui export`."""

import argparse
from pathlib import Path

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import plural, printable
from trainwatch_core.watch.export import export
from trainwatch_tui.commands.options import SOURCE_HELP, add_reading_options, read_once


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="ends in .parquet or .csv")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    if output.suffix.lower() not in (".parquet", ".csv"):
        raise TrainwatchError(f"{output}: the output must end in .parquet or .csv")
    snapshot = read_once(arguments)
    if snapshot.was_read_from(output):
        raise TrainwatchError(f"{output}: is one of the logs being exported, so it is left as it is")

    rows = export(snapshot, output)
    skipped = sum(run.skipped_lines for run in snapshot.runs)
    lost = f" ({plural(skipped, 'line')} skipped)" if skipped else ""
    print(f"Wrote {plural(rows, 'row')} of {plural(len(snapshot.runs), 'run')} to {printable(str(output))}{lost}")
    return 0
