"""`trainwatch-tui samples`."""

import argparse

from trainwatch_core.common import strict_json
from trainwatch_core.watch.run_samples import StepTexts, read_samples
from trainwatch_tui.commands.options import add_reading_options, config_from
from trainwatch_tui.drawing.completions import GroupDrawer, summary_of
from trainwatch_tui.drawing.printer import LinePrinter
from trainwatch_tui.drawing.text import literal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a run's log or folder")
    parser.add_argument("--step", type=int, metavar="N", help="the nearest to this step (default: the latest)")
    parser.add_argument("--set", metavar="NAME", help="which, if the run logs several, such as those of validation")
    parser.add_argument("--run", metavar="NAME", help="whose, if the source holds several runs")
    parser.add_argument("--json", action="store_true", help="print them as JSON")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    texts = read_samples(arguments.source, arguments.step, arguments.set, arguments.run, config_from(arguments))
    if arguments.json:
        print(strict_json.dumps(texts.to_json(), indent=2))
    else:
        _print(texts)
    return 0


def _print(texts: StepTexts) -> None:
    printer, steps = LinePrinter(), texts.of.steps
    width = printer.layout.width
    others = [name for name in texts.set_names if name != texts.of.name]
    also = f"; --set also takes {', '.join(others)}" if others else ""
    printer.print(
        [
            literal(f"{texts.of.name} at step {texts.step:,}", "strong") + literal(f"  {summary_of(texts)}"),
            literal(f"Logged from step {steps[0]:,} to {steps[-1]:,}{also}", "quiet"),
        ]
    )
    drawer = GroupDrawer(texts.step, width)
    for group in texts.groups:
        printer.print([literal("─" * width, "frame"), *drawer.lines(group)])
