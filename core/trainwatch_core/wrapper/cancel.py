"""Ends every process of the job, and no other."""

import ctypes
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from trainwatch_core.processes.tree import descendants

_GRACE_SECONDS = 10
_KILLING_SECONDS = 30  # a process that is stuck in a driver outlives even SIGKILL
_PAUSE_SECONDS = 0.1
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Whatever our descendants start stays below us, even if it leaves its session and its parent exits."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), *[ctypes.c_ulong(0)] * 3)


def end_descendants(without: Collection[psutil.Process]) -> None:
    """SIGTERM first. psutil never signals a later process that has been given the same id."""
    us, began = psutil.Process(), time.monotonic()
    asked: set[psutil.Process] = set()
    while (left := descendants(us, without)) and time.monotonic() - began < _GRACE_SECONDS + _KILLING_SECONDS:
        for process in left:
            with suppress(psutil.Error):
                if time.monotonic() - began > _GRACE_SECONDS:
                    process.kill()
                elif process not in asked:
                    process.terminate()
                    process.send_signal(signal.SIGCONT)  # a stopped process handles nothing
        asked.update(left)
        time.sleep(_PAUSE_SECONDS)
