"""A second process that parses a large log while this one is still importing its libraries.

Both read the file in the same pieces. The helper sends what each costly call of the parser returned, with a checksum of
what it was given. An answer is used only for the very same call, so a helper that fails, or sees other bytes, costs
nothing but time. This module is imported before NumPy, as the helper cannot start too soon.
"""

import os
import pickle
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import google_crc32c

WORTHWHILE_BYTES = 16 << 20
_HELPER = "trainwatch_core.inputs.head_start_helper"
_LIKELY_LOG = re.compile(r"\.(?:jsonl|wandb)$|tfevents")  # only a guess at what will be read
_MOST_ENTRIES = 200  # the first frame waits for this search


def call_of(function: Callable[..., object], data: bytes, arguments: tuple[object, ...]) -> object:
    """Equal in both processes for the same call."""
    return function.__module__, function.__name__, len(data), google_crc32c.value(data), arguments


class HeadStart:
    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)
        self.answers_used = 0
        command = [sys.executable, "-P", "-m", _HELPER, self.path]  # -P: the user's folder must not shadow a module
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        threading.Thread(target=self._process.wait, name="reaper", daemon=True).start()  # or it stays a zombie

    def work(self, function: Callable[..., Any], data: bytes, *arguments: object) -> Any:
        """What `function(data, *arguments)` returns."""
        answers = self._process.stdout
        if answers and not answers.closed:
            with suppress(Exception):  # whatever went wrong, the work can be done here
                call, result = pickle.load(answers)
                if call == call_of(function, data, arguments):
                    self.answers_used += 1
                    return result
            self.close()
        return function(data, *arguments)

    def close(self) -> None:
        with self._process:
            self._process.kill()


def head_start_on(sources: Sequence[str]) -> HeadStart | None:
    """For the newest large log that a quick search finds, if there is a core to spare."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    large: dict[str, float] = {}
    for path in islice(_paths_below(sources), _MOST_ENTRIES) if cores > 1 else ():
        with suppress(OSError, ValueError):
            if _LIKELY_LOG.search(Path(path).name) and (status := Path(path).stat()).st_size >= WORTHWHILE_BYTES:
                large[path] = status.st_mtime
    with suppress(OSError):
        return HeadStart(max(large, key=large.__getitem__)) if large else None
    return None


def _paths_below(sources: Sequence[str]) -> Iterator[str]:
    """The nearest first."""
    yield from sources
    folders = list(sources)
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                yield entry.path
                if entry.is_dir() and not entry.name.startswith("."):
                    folders.append(entry.path)
