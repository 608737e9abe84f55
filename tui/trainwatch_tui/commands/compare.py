"""`trainwatch-tui compare`."""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common import strict_json
from trainwatch_core.compare.families import Choices, families_of, for_every_kind
from trainwatch_core.compare.scores import objective_named
from trainwatch_core.compare.sweep import Standings, Sweep
from trainwatch_core.compare.triage import triage
from trainwatch_core.watch.views import RunView
from trainwatch_tui.commands.options import SOURCE_HELP, add_reading_options, read_once
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.printer import LinePrinter
from trainwatch_tui.drawing.text import literal, stacked, wrap
from trainwatch_tui.leaderboard import effect_lines, family_heading, leaderboard_table
from trainwatch_tui.triage import TriagePage

_PIPE_WIDTH = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    add_ranking_options(parser)
    parser.add_argument("--filter", default="", metavar="TERMS", help="keep the runs that meet these, as in 'lr>1e-3'")
    parser.add_argument("--group-by", metavar="KEY,...", help="one row for each value of these settings")
    parser.add_argument("--json", action="store_true", help="print the leaderboard as JSON")
    add_reading_options(parser)


def add_ranking_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", metavar="METRIC", help="rank by this (default: the validation loss, or the reward)")
    parser.add_argument("--direction", choices=("min", "max"), help="which wins (default: told from the name)")


def choices_from(arguments: argparse.Namespace, runs: Sequence[RunView]) -> Choices:
    """Without --by, a direction is that of the leading family."""
    leading = families_of(runs, {})[0]
    objective = objective_named(arguments.by, runs) if arguments.by else leading.objective
    if objective is None or not (arguments.by or arguments.direction):
        return {}
    if arguments.direction:
        objective = replace(objective, highest_wins=arguments.direction == "max")
    return for_every_kind(objective) if arguments.by else {leading.kind: objective}


def standings_from(arguments: argparse.Namespace) -> Standings:
    sweep = Sweep(read_once(arguments).runs)
    keys = [sweep.setting_named(key.strip()) for key in (arguments.group_by or "").split(",") if key.strip()]
    standings = sweep.standings(choices_from(arguments, sweep.runs), arguments.filter)
    return standings.grouped(keys) if keys else standings


def run(arguments: argparse.Namespace) -> int:
    standings = standings_from(arguments)
    if arguments.json:
        print(strict_json.dumps(standings.to_json(), indent=2))
    else:
        printer = LinePrinter(_PIPE_WIDTH)
        printer.print(standings_lines(standings, printer.layout))
    return 0


def standings_lines(standings: Standings, layout: PageLayout) -> list[Cells]:
    now, width = time.time(), layout.width
    runs = [entry.run for board in standings.boards for entry in board.entries]
    blocks = []
    if in_need := triage(runs, now).in_need:
        blocks.append([literal("Needs attention", "strong"), *TriagePage(in_need, now, layout).lines()])
    for board in standings.boards:
        table = leaderboard_table(board, board.rows, layout, now, in_line_with=standings.rows)
        blocks.append([*family_heading(board, width), *table.lines()])
        blocks.append(effect_lines(board, width))
    notes = [line for run in runs for note in run.settings_notes for line in wrap(literal(note, "warning"), width)]
    return stacked(*blocks, notes)
