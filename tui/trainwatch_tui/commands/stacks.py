"""`trainwatch-tui stacks`."""

import argparse

from trainwatch_core.common import strict_json
from trainwatch_core.processes.profile import take_profile
from trainwatch_tui.commands.numbers import number_that, process_id
from trainwatch_tui.drawing.printer import LinePrinter
from trainwatch_tui.drawing.stacks import profile_lines

_LONGEST_SECONDS = 3600
_seconds = number_that(lambda seconds: 0 < seconds <= _LONGEST_SECONDS, f"seconds, up to {_LONGEST_SECONDS:,}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", type=process_id, metavar="PID", help="a trainer, or the launcher of several")
    parser.add_argument("--seconds", type=_seconds, metavar="N", help="sample for this long, and say where time goes")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    profile = take_profile(arguments.pid, arguments.seconds)
    if arguments.json:
        print(strict_json.dumps(profile.to_json(), indent=2))
    else:
        printer = LinePrinter()
        printer.print(profile_lines(profile, printer.layout))
    return 0
