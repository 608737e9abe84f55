"""`trainwatch-tui mcp`."""

import argparse
from importlib.util import find_spec

from trainwatch_core.common.errors import TrainwatchError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It speaks over standard input and output, so it is the agent that starts it."


def run(arguments: argparse.Namespace) -> int:
    if find_spec("mcp") is None:
        raise TrainwatchError("this needs the mcp extra: install trainwatch-tui[mcp]")
    from trainwatch_tui.mcp_server import build_server

    build_server().run("stdio")
    return 0
