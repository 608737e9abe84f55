"""Lets the watcher read the job's stacks where the kernel allows that only by the job's own leave."""

import os
from pathlib import Path

from trainwatch_core.processes.py_spy import yama_scope

WATCHER_VARIABLE = "TRAINWATCH_WATCHER_PID"


def admitting(watcher: int) -> dict[str, str]:
    """What to add to the job's environment. The leave is not inherited, so each Python gives it as it starts."""
    if yama_scope() != 1:
        return {}
    paths = filter(None, (str(Path(__file__).parent), os.environ.get("PYTHONPATH")))
    return {WATCHER_VARIABLE: str(watcher), "PYTHONPATH": os.pathsep.join(paths)}
