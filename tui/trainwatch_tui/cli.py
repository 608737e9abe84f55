"""The command line: picks a command and turns its errors into one line and an exit status."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from trainwatch_core.common import interpreter
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import printable

PROGRAM = "trainwatch-tui"
COMMANDS = {
    "run": "start a training command, and watch over it",
    "check": "judge a log without a dashboard",
    "stacks": "say where a running job is stuck, or what slows it",
    "samples": "print what the model wrote at a step, with its rewards",
    "compare": "rank runs, and say which setting mattered",
    "report": "write one HTML file to hand over",
    "inspect": "report on a model, adapter or data file",
    "diff": "compare two models, or two data sets",
    "export": "write logs as one tidy Parquet or CSV table",
    "mcp": "serve the commands that only read to a coding agent",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TrainwatchError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        status = _run(words)
        sys.stdout.flush()
    except TrainwatchError as error:
        print(f"{PROGRAM}: {printable(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # Python flushes stdout once more at exit, which would print the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _run(words: list[str]) -> int:
    if words and words[0] in COMMANDS:
        name = words.pop(0)
        parser = _Parser(prog=f"{PROGRAM} {name}", description=COMMANDS[name].capitalize() + ".", allow_abbrev=False)
    else:
        name = "dashboard"
        parser = _Parser(
            prog=PROGRAM,
            description="Follow a training run, hear when it goes wrong, and inspect its files.",
            epilog="commands:\n" + "\n".join(f"  {command:9}{summary}" for command, summary in COMMANDS.items()),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
    interpreter.tune()  # before the command imports NumPy
    command = importlib.import_module(f"trainwatch_tui.commands.{name}")
    command.add_arguments(parser)
    if name == "run":  # argparse would take the job's words for more sources
        ours = words.index("--") if "--" in words else len(words)
        words, job = words[:ours], words[ours + 1 :]
        parser.set_defaults(job=job)
    arguments = parser.parse_args(words)
    status: int = command.run(arguments)
    return status
