"""Runs as each Python of a wrapped job starts, whatever its version. It admits the watcher, and no one else."""

import contextlib
import os
import sys

_PR_SET_PTRACER = 0x59616D61


def _admit_the_watcher() -> None:
    with contextlib.suppress(Exception):
        import ctypes

        watcher = int(os.environ["TRAINWATCH_WATCHER_PID"])
        if watcher > 0:  # -1 would admit everyone
            ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(watcher), *[ctypes.c_ulong(0)] * 3)


def _make_way() -> None:
    """For the sitecustomize that would have run without this one."""
    here = os.path.dirname(__file__)  # noqa: PTH120 - importing pathlib would slow each start
    sys.path[:] = [path for path in sys.path if path != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = ours
        if error.name != __name__:
            raise


if __name__ == "sitecustomize":
    _admit_the_watcher()
    os.register_at_fork(after_in_child=_admit_the_watcher)
    _make_way()
