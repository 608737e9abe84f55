"""`trainwatch-tui` without a command: the dashboard and the file browser."""

import argparse
import os
import re
import signal
import sys
import threading
from contextlib import nullcontext
from functools import partial
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from trainwatch_core.charts.viewport import BY_STEP, Viewport
from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.common.text import printable
from trainwatch_core.sources.replay import Replay
from trainwatch_core.watch.gpus import GpuReader
from trainwatch_core.watch.hooks import Hooks
from trainwatch_core.watch.session import Session
from trainwatch_tui import terminal
from trainwatch_tui.commands.options import (
    SOURCE_HELP,
    add_alert_options,
    add_baseline_options,
    add_reading_options,
    session_from,
)
from trainwatch_tui.commands.token_flags import add_token_options, token_options

if TYPE_CHECKING:
    from trainwatch_tui.app import TrainwatchApp

_DEMO_LINES_AT_ONCE = 280
_DEMO_LINES_A_SECOND = 12
_SHUTDOWN_SECONDS = 3
_TAB_FOR = {"several runs": "runs", "one run": "dashboard", "a model and its run": "files"}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("trainwatch-tui"))
        parser.exit()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        type=Path,
        metavar="PATH",
        help="a file or folder to browse; logs and runs are followed",
    )
    parser.add_argument("--follow", nargs="+", action="extend", default=[], metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--listen", action="append", default=[], metavar="ADDRESS", help="tcp://HOST:PORT or unix:PATH")
    parser.add_argument("--record", type=Path, metavar="FILE", help="append the lines that a socket or pipe brings")
    parser.add_argument("--demo", action="store_true", help="replay a recorded run that goes wrong")
    parser.add_argument("--snapshot", type=Path, metavar="FILE.svg", help="load, draw once into this file, and exit")
    parser.add_argument("--size", type=_size, default=(120, 40), metavar="120x40", help="of the snapshot")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    add_alert_options(parser)
    add_baseline_options(parser)
    add_reading_options(parser)
    add_token_options(parser.add_argument_group("training data, in the Files tab"))


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,2})[xX×]([1-9]\d{0,2})", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected columns x rows, such as 120x40, not {text}")
    return int(match[1]), int(match[2])


def run(arguments: argparse.Namespace) -> int:
    path: Path | None = arguments.path
    sources: list[str] = arguments.follow
    if path and not os.path.exists(path):  # noqa: PTH110 - this one never raises
        raise TrainwatchError(f"{path}: no such file or folder (--follow waits for a log to appear)")
    if path and not arguments.tokenizer and _is_log(path):
        sources, path = [str(path), *sources], None
    if arguments.snapshot and arguments.snapshot.suffix.lower() != ".svg":
        raise TrainwatchError(f"{arguments.snapshot}: a snapshot is an SVG picture, so its name must end in .svg")
    if arguments.demo and (arguments.on_alert or arguments.webhook):
        raise TrainwatchError("the demo is a replay, and fires no hooks")
    hooks = Hooks(arguments.on_alert, arguments.webhook)
    session = session_from(arguments, following=not arguments.snapshot)
    is_browsing = not (sources or arguments.listen or arguments.demo or arguments.tokenizer)
    tab = "dashboard" if sources or arguments.listen or arguments.demo else "files"
    if is_browsing and (folder_tab := _tab_for_runs_in(path or Path(), session)):
        sources, tab = [str(path or Path())], folder_tab
    stdin = 0 if arguments.snapshot else terminal.claim_keyboard("-" in sources)
    terminal.exit_on_signals(signal.SIGTERM, signal.SIGHUP)
    session.open(sources, arguments.listen, arguments.record, stdin)
    try:
        with terminal.sparing_piped_jobs(session.sources.pipes, sys.stdout):
            if arguments.demo:
                _add_demo(session, whole=bool(arguments.snapshot))
            with nullcontext() if arguments.snapshot else terminal.first_frame(_label(sources, arguments)):
                app = _build_app(session, hooks, arguments, sources, path, tab)
            status = _save_snapshot(app, arguments) if arguments.snapshot else _show(app, session)
            session.close()
            if status >= 128:  # ended by a signal
                raise SystemExit(status)
            terminal.pass_pipes_through(session.sources.pipes, sys.stdout)
            hooks.wait()
    finally:
        session.close()
        if failure := session.sources.close_record():
            print(f"trainwatch-tui: {printable(failure)}", file=sys.stderr)
    return status


def _is_log(path: Path) -> bool:
    from trainwatch_core.inputs.recognition import is_metrics_log

    return is_metrics_log(path)


def _tab_for_runs_in(folder: Path, session: Session) -> str | None:
    """None if there is no run to follow."""
    from trainwatch_core.discovery.glance import contents_of

    if not folder.is_dir():
        return None
    return _TAB_FOR.get(contents_of(folder, session.config.reading, session.config.roles))


def _add_demo(session: Session, whole: bool) -> None:
    recording = (resources.files("trainwatch_tui") / "demo.jsonl").read_bytes()
    at_once = len(recording) if whole else _DEMO_LINES_AT_ONCE
    session.sources.add_stream(Replay("the demo", recording, at_once, _DEMO_LINES_A_SECOND), "demo (replay)")


def _label(sources: list[str], arguments: argparse.Namespace) -> str:
    named = [Path.cwd().name if source == "." else source for source in sources]
    return " ".join([*named, *arguments.listen]) or "trainwatch-tui"


def _build_app(
    session: Session,
    hooks: Hooks,
    arguments: argparse.Namespace,
    sources: list[str],
    path: Path | None,
    tab: str,
) -> "TrainwatchApp":
    from rich.console import Console

    from trainwatch_tui.app import TrainwatchApp
    from trainwatch_tui.follower import Follower
    from trainwatch_tui.graphics_support import has_graphics
    from trainwatch_tui.state import ViewState

    local = next((Path(source) for source in sources if source != "-" and Path(source).parent.is_dir()), Path())
    root = path or (local if local.is_dir() else local.parent)
    # Runs that were named one by one are there to be overlaid.
    home_from = len(sources) + 1 if any(map(os.path.isdir, sources)) else None
    gpus = None if arguments.demo else GpuReader()  # this machine's GPUs have nothing to do with a replay
    label = _label(sources, arguments)
    state = ViewState(view=Viewport(x=session.config.x_key or BY_STEP), own_charts=session.config.charts)
    state.tokens = token_options(arguments)
    app = partial(TrainwatchApp, label=label, root=root, tab=tab, home_from=home_from, state=state)
    if not arguments.snapshot:
        follower, colours = Follower(session, hooks, arguments.fail_on, gpus), Console(force_terminal=True).color_system
        state.has_graphics = has_graphics(colours)
        return app(follower, colour_system=colours)
    readings = gpus.read() if gpus else ()
    return app(session.read_to_end(), gpus=readings)


def _save_snapshot(app: "TrainwatchApp", arguments: argparse.Namespace) -> int:
    from trainwatch_tui.picture import take_picture

    picture = take_picture(app, arguments.size)
    try:
        arguments.snapshot.write_text(picture, "utf-8")
    except OSError as error:
        raise TrainwatchError(f"{arguments.snapshot}: cannot write: {reason_of(error)}") from error
    return 0


def _show(app: "TrainwatchApp", session: Session) -> int:
    def give_up(status: int) -> None:
        session.close()
        terminal.hand_pipes_over(session.sources.pipes, sys.stdout)
        os._exit(status)

    def leave(number: int, _frame: object) -> None:
        # Restoring a terminal that has gone away can wait for ever.
        watchdog = threading.Timer(_SHUTDOWN_SECONDS, give_up, [128 + number])
        watchdog.daemon = True
        watchdog.start()
        app.leave(128 + number)

    before = {number: signal.signal(number, leave) for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)}
    app.run()
    for number, handler in before.items():
        signal.signal(number, handler)
    return app.return_code or 0
