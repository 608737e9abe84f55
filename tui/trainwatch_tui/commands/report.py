"""`trainwatch-tui report`."""

import argparse
from pathlib import Path

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import plural, printable
from trainwatch_core.postmortem.html import write_report
from trainwatch_tui.commands.compare import add_ranking_options, choices_from
from trainwatch_tui.commands.options import (
    SOURCE_HELP,
    add_baseline_options,
    add_reading_options,
    add_rule_options,
    config_from,
    read_once,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.html", help="the file to write")
    parser.add_argument("--samples", action="store_true", help="include completions and images, which are private")
    add_ranking_options(parser)
    add_rule_options(parser)
    add_baseline_options(parser)
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    if output.suffix.lower() not in (".html", ".htm"):
        raise TrainwatchError(f"{output}: a report is a web page, so its name must end in .html")
    snapshot = read_once(arguments)
    if snapshot.was_read_from(output):
        raise TrainwatchError(f"{output}: is one of the logs being reported on, so it is left as it is")
    choices = choices_from(arguments, snapshot.runs)
    write_report(snapshot, output, config_from(arguments).charts, choices, with_samples=arguments.samples)
    print(f"Wrote a report on {plural(len(snapshot.runs), 'run')} to {printable(str(output))}")
    return 0
