"""`trainwatch-tui run`."""

import argparse
import io
import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.processes.record import SIGNALLED
from trainwatch_core.watch.session import Session
from trainwatch_core.watch.views import RunView, Snapshot
from trainwatch_core.wrapper.job import run_job
from trainwatch_core.wrapper.messages import say
from trainwatch_core.wrapper.watcher import WatchPlan
from trainwatch_tui.commands.options import (
    add_alert_options,
    add_baseline_options,
    add_reading_options,
    session_from,
)
from trainwatch_tui.report import AlertPrinter

_LAST_STREAM = 2
_SHELLS = frozenset({"sh", "bash", "dash", "ksh", "zsh", "fish"})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [SOURCE...] [options] -- COMMAND..."
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="more of this run, such as its output folder")
    parser.add_argument(
        "--log",
        type=Path,
        metavar="FILE",
        help="append the output here (default: a new run-TIME.log in the first SOURCE that is a folder, or else here)",
    )
    parser.add_argument("--cancel", action="store_true", help="end the job at a critical alert")
    add_alert_options(parser)
    add_baseline_options(parser)
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.job:
        raise TrainwatchError("put -- before the command, as in: trainwatch-tui run -- python train.py")
    if "-" in arguments.sources:
        raise TrainwatchError("standard input is the job's, so it cannot be a source")

    _fill_closed_streams()

    def new_session(pid: int) -> Session:
        return session_from(argparse.Namespace(**vars(arguments), pid=pid), following=True)

    plan = WatchPlan(
        arguments.sources,
        new_session,
        _NewsPrinter().print,
        arguments.fail_on,
        arguments.on_alert,
        arguments.webhook,
        arguments.cancel,
    )
    status = run_job(arguments.job, arguments.log, plan)
    if status == SIGNALLED + signal.SIGINT:
        _interrupt_a_shells_loop()
    return status


def _fill_closed_streams() -> None:
    """Or the log would be given the descriptor of one."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _LAST_STREAM:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or io.StringIO()


class _NewsPrinter:
    """Alerts as `check --follow` prints them, each marked as ours among the job's own lines."""

    def __init__(self) -> None:
        self._text = io.StringIO()
        self._printer = AlertPrinter(self._text)

    def print(self, snapshot: Snapshot) -> None:
        self._printer.print_news(Snapshot(tuple(map(_with_only_news, snapshot.runs))))
        for line in self._text.getvalue().splitlines():
            say(line)
        self._text.seek(0)
        self._text.truncate()


def _with_only_news(run: RunView) -> RunView:
    """The job has printed its own error, and its status is ours. Of a death by a signal, nobody else would tell."""
    was_killed = (run.exit_status or 0) > SIGNALLED
    news = [alert for alert in run.alerts if not alert.is_old and (alert.kind != "crash" or alert.causes or was_killed)]
    return replace(run, alerts=tuple(news))


def _interrupt_a_shells_loop() -> None:
    """A shell goes on to the next job of a sweep unless this one dies of the signal. Its $? is 130 either way."""
    with suppress(psutil.Error):
        if psutil.Process(os.getppid()).name() in _SHELLS:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGINT)
