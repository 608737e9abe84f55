"""What the wrapper and the watcher tell each other and the user. The wrapper also sends the job's `JobExit`."""

import os
from contextlib import suppress
from dataclasses import dataclass

from trainwatch_core.common.text import printable


@dataclass(frozen=True)
class Ready:
    """From the watcher, before the job starts."""

    refusal: str | None = None  # what is wrong with the command line or the settings


@dataclass(frozen=True)
class Cancel:
    """From the watcher."""

    kind: str  # of the alert


@dataclass(frozen=True)
class OutputLost:
    """From the wrapper: the log's silence no longer says anything of the job."""


def say(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"trainwatch-tui: {printable(message)}\n".encode())
