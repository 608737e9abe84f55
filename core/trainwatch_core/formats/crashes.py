"""Recognises the end of a job in its console output."""

import re

from trainwatch_core.formats.batch import Event

_STOP = re.compile(r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+ ?(?:DUE TO ([A-Z ]+?))? ?\*\*\*")
_FATAL = re.compile(
    r"(?:CUDA|HIP) out of memory|CUDA error: |NCCL error|nccl[A-Z]\w+Error|Watchdog caught collective operation timeout"
    r"|Segmentation fault|Bus error|Detected \d+ oom[-_]kill|srun: error: .*(?:Out Of Memory|Killed)"
    r"|^Killed$|line \d+: +\d+ Killed |traceback : Signal \d+|^Loss is (?:nan|inf), stopping"
)
_EXCEPTION = re.compile(r"(?:[A-Z]+[a-z]\w*|[A-Za-z_]\w*(?:\.\w+)+)(?::|$)")
_HANDLED = re.compile(r"Exception ignored|--- Logging error ---")
_INTERRUPTS = ("KeyboardInterrupt", "SignalException")
_CAUSE_CHARACTERS = 300
_PATIENCE_LINES = 2000


class CrashWatcher:
    """Reads lines, without their launcher prefix, and names the event that a line completes."""

    def __init__(self) -> None:
        self._traceback_lines: int | None = None
        self._handled = False

    def read(self, line: str) -> Event | None:
        if "Traceback (most recent call last)" in line:
            self._traceback_lines = 0
            return None
        if "CANCELLED" in line and (stop := _STOP.search(line)):
            return Event("stop", f"Slurm: {(stop[1] or 'cancelled').lower()}")
        if self._traceback_lines is not None:
            return self._read_traceback(line, self._traceback_lines)
        if line.startswith(("Exception ignored", "---")):
            self._handled = bool(_HANDLED.match(line))
        if line.startswith(("KeyboardInterrupt", "^C")):
            return Event("stop", "interrupted")
        return _crash(line) if _FATAL.search(line) else None

    def _read_traceback(self, line: str, seen: int) -> Event | None:
        if not _EXCEPTION.match(line):
            self._traceback_lines = seen + 1 if seen < _PATIENCE_LINES else None
            return None
        handled, self._handled, self._traceback_lines = self._handled, False, None
        if line.partition(":")[0].endswith(_INTERRUPTS):
            return Event("stop", "interrupted")
        return None if handled else _crash(line)


def _crash(line: str) -> Event:
    return Event("crash", line.strip().removeprefix("traceback : ").rstrip(":")[:_CAUSE_CHARACTERS], certain=False)
