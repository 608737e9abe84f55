"""`trainwatch-tui compare`."""

import argparse
from dataclasses import replace

from trainwatch_core.common import strict_json
from trainwatch_core.compare.leaderboard import Leaderboard, Sweep
from trainwatch_core.compare.scores import default_objective, objective_named
from trainwatch_tui.commands.options import SOURCE_HELP, add_reading_options, read_once
from trainwatch_tui.drawing.printer import LinePrinter
from trainwatch_tui.drawing.text import literal, stacked, wrap
from trainwatch_tui.leaderboard import effect_lines, leaderboard_table

_PIPE_WIDTH = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--by", metavar="METRIC", help="rank by this (default: the validation loss)")
    parser.add_argument("--direction", choices=("min", "max"), help="which wins (default: told from the name)")
    parser.add_argument("--filter", default="", metavar="TERMS", help="keep the runs that meet these, as in 'lr>1e-3'")
    parser.add_argument("--group-by", metavar="KEY,...", help="one row for each value of these settings")
    parser.add_argument("--json", action="store_true", help="print the leaderboard as JSON")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    runs = read_once(arguments).runs
    sweep = Sweep(runs)
    objective = objective_named(arguments.by, runs) if arguments.by else default_objective(runs)
    if objective and arguments.direction:
        objective = replace(objective, highest_wins=arguments.direction == "max")
    keys = [sweep.setting_named(key.strip()) for key in (arguments.group_by or "").split(",") if key.strip()]
    board = sweep.leaderboard(objective, arguments.filter, keys or None)
    if arguments.json:
        print(strict_json.dumps(board.to_json(), indent=2))
    else:
        _print(board, [note for run in runs for note in run.settings_notes])
    return 0


def _print(board: Leaderboard, notes: list[str]) -> None:
    printer = LinePrinter(_PIPE_WIDTH)
    width = printer.layout.width
    title = literal(board.count_words, "strong") + literal(f" by {board.ranking_words}", "quiet")
    table = list(leaderboard_table(board, board.rows, printer.layout).lines())
    remarks = [line for note in notes for line in wrap(literal(note, "warning"), width)]
    printer.print(stacked([title], table, effect_lines(board, width), remarks))
