"""`trainwatch-tui check`."""

import argparse
import math
import signal
import sys
import time
from typing import TextIO

from trainwatch_core.common import strict_json
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import printable
from trainwatch_core.stability.alerts import RANK_OF
from trainwatch_core.watch.hooks import Hooks
from trainwatch_core.watch.session import Session
from trainwatch_core.watch.unattended import Ending, UnattendedWatch
from trainwatch_core.watch.views import Snapshot
from trainwatch_tui import terminal
from trainwatch_tui.commands.numbers import number_that, process_id
from trainwatch_tui.commands.options import (
    SOURCE_HELP,
    add_alert_options,
    add_baseline_options,
    add_reading_options,
    read_once,
    session_from,
)

_seconds = number_that(lambda seconds: 0 <= seconds < math.inf, "a number of seconds")
_ENDINGS = {
    "incident": "Returned at an incident.",
    "end": "Returned at the end of the job.",
    "limit": "Returned at the time limit.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the report as JSON")
    form.add_argument("--brief", action="store_true", help="print at most 2,000 characters, as for a coding agent")
    parser.add_argument("--follow", action="store_true", help="keep watching, until an alert reaches --fail-on")
    parser.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="with --follow: return after this long")
    lifetime = parser.add_mutually_exclusive_group()
    lifetime.add_argument("--pid", type=process_id, help="with --follow: watch for as long as this process lives")
    lifetime.add_argument("--keep-going", action="store_true", help="with --follow: never exit")
    add_alert_options(parser)
    add_baseline_options(parser)
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.follow:
        return _follow(arguments)
    if arguments.on_alert or arguments.webhook:
        raise TrainwatchError("--on-alert and --webhook need --follow; without it, use the exit status")
    if arguments.pid or arguments.keep_going or arguments.timeout is not None:
        raise TrainwatchError("--pid, --keep-going and --timeout need --follow")
    snapshot = read_once(arguments)
    _report(snapshot, arguments)
    return int(RANK_OF[snapshot.verdict] >= RANK_OF[arguments.fail_on])


def _report(snapshot: Snapshot, arguments: argparse.Namespace, ending: Ending | None = None) -> None:
    remark = _ENDINGS[ending] if ending and arguments.timeout is not None else ""
    if arguments.json:
        print(strict_json.dumps(snapshot.to_json() | ({"returned_at": ending} if ending else {}), indent=2))
    elif arguments.brief:
        from trainwatch_tui.brief import brief

        print(brief(snapshot, time.time(), remark))
    else:
        from trainwatch_tui.report import print_report

        print_report(snapshot)
        if remark:
            print(remark)


def _follow(arguments: argparse.Namespace) -> int:
    hooks = Hooks(arguments.on_alert, arguments.webhook)
    session = session_from(arguments, following=True)
    output = sys.stderr if arguments.json or arguments.brief else sys.stdout
    terminal.exit_on_signals(signal.SIGTERM)
    session.open(arguments.sources)
    try:
        with terminal.sparing_piped_jobs(session.sources.pipes, output):
            failed = _watch(session, hooks, arguments, output)
            terminal.pass_pipes_through(session.sources.pipes, output)
    except Exception:  # whatever has gone wrong here, the job must go on
        terminal.pass_pipes_through(session.sources.pipes, sys.stderr)
        raise
    finally:
        session.close()
        hooks.wait()  # even after SIGTERM, which a hook that cancels the job brings upon us
    return int(failed)


def _watch(session: Session, hooks: Hooks, arguments: argparse.Namespace, output: TextIO) -> bool:
    """Whether a run has failed."""
    watch = UnattendedWatch(session, hooks, arguments.fail_on, arguments.keep_going, arguments.timeout)
    _print_updates(watch, session, output)
    failed = watch.has_failed or bool(watch.failed_before)
    if not failed and session.view().problems:
        raise TrainwatchError(session.view().problems[0])
    _report(session.view(), arguments, watch.ending)
    if not failed and RANK_OF[session.view().verdict] >= RANK_OF[arguments.fail_on]:
        print("That trouble is from before the watching began, so the exit status is 0.", file=output)
    sys.stdout.flush()
    session.close()
    hooks.wait()
    for name in watch.failed_before if hooks.are_set else ():
        _complain([f"no hook was fired for {name}, whose trouble is from before this began"])
    _complain(hooks.failures())
    return failed


def _print_updates(watch: UnattendedWatch, session: Session, output: TextIO) -> None:
    from trainwatch_tui.report import AlertPrinter

    printer = AlertPrinter(output)
    notices: tuple[str, ...] = ()
    for update in watch.updates():
        if not session.has_ended:
            _complain([notice for notice in update.snapshot.notices if notice not in notices])
        notices = update.snapshot.notices
        printer.print_news(update.snapshot)
        _complain(update.hook_failures)
        if update.alarms and sys.stderr.isatty():
            print("\a", end="", file=sys.stderr)


def _complain(messages: list[str]) -> None:
    for message in messages:
        print(f"trainwatch-tui: {printable(message)}", file=sys.stderr, flush=True)
