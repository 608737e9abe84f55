"""Samples one process with py-spy. It only reads memory: the process is never paused, and no variable is asked for."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter, defaultdict
from pathlib import Path

from trainwatch_core.processes.frames import Frame, Stack

Samples = Counter[Stack]

_SAMPLES_A_SECOND = 50
_SPARE_SECONDS = 30
_LINE = re.compile(r"^thread \((\w+)\)(?:: ([^;\n]*))?;(.+) (\d+)$", re.MULTILINE)  # outermost frame first
_FRAME = re.compile(r"([^;]*?) \((.*?)(?::(\d+))?\)(?:;|$)")
_PROCESS_ENTRY = re.compile(r"multiprocessing/process\.py:(?:\w+\.)?run")
_YAMA_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")


class UnreadableProcess(Exception):
    """The message says why, and what would allow it."""


def sample(pid: int, seconds: int) -> tuple[Samples, list[Samples]]:
    """How often each stack was seen: in the main thread, and in each of the others."""
    options = [f"--duration={seconds}", f"--rate={_SAMPLES_A_SECOND}", "--idle", "--threads", "--full-filenames"]
    options += ["--format=raw", "--output=/dev/stdout"]
    threads: dict[tuple[str, str | None], Samples] = defaultdict(Counter)
    for thread, name, frames, count in _LINE.findall(_run("record", pid, options, seconds)):
        stack = [Frame.at(function, path, int(line or 0)) for function, path, line in _FRAME.findall(frames)]
        threads[thread, name][_of_this_process(stack[::-1])] += int(count)
    if not threads:
        raise UnreadableProcess("it runs no Python code")
    main = max(threads, key=lambda thread: (thread[0] == str(pid), thread[1] == "MainThread"))
    return threads.pop(main), list(threads.values())


def _of_this_process(frames: list[Frame]) -> Stack:
    """A forked worker's stack goes on with the frames that its parent had at the fork."""
    entry = next((place for place, frame in enumerate(frames) if _PROCESS_ENTRY.fullmatch(frame.label)), len(frames))
    return tuple(frames[: entry or 1])


def holds_the_gil(pid: int) -> bool:
    """Whether it is running Python just now, as opposed to native code."""
    return any(thread["owns_gil"] for thread in json.loads(_run("dump", pid, ["--json"])))


def _run(action: str, pid: int, options: list[str], seconds: int = 0) -> str:
    # Ours may have been installed with pipx, or be called by its path, so its folder need not be on PATH.
    folders = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).resolve().parent), *os.get_exec_path()]
    program = shutil.which("py-spy", path=os.pathsep.join(folders))
    if program is None:
        raise UnreadableProcess("py-spy is not installed; run `pip install py-spy`")
    try:
        result = subprocess.run(
            [program, action, f"--pid={pid}", "--nonblocking", *options],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=2 * seconds + _SPARE_SECONDS,
            start_new_session=True,  # signals for the job's group are not for it
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnreadableProcess(f"py-spy failed: {error}") from error
    if result.returncode == 0:
        return result.stdout
    if re.search("permission denied|not permitted|requires root", result.stderr, re.IGNORECASE):
        raise UnreadableProcess(f"attaching is forbidden. {_how_to_allow()}")
    raise UnreadableProcess("py-spy says: " + result.stderr.strip().partition("\n")[0].removeprefix("Error: "))


def yama_scope() -> int:
    """1 lets a process attach only to its descendants and to those that admit it. 2 needs root, and 3 forbids all."""
    try:
        return int(_YAMA_SCOPE.read_text())
    except (OSError, ValueError):
        return 0


def _how_to_allow() -> str:
    scope = yama_scope()
    if scope == 1:
        return (
            "Start the job with `trainwatch-tui run`, which reads its stacks when it stalls; or use sudo; "
            "or have kernel.yama.ptrace_scope set to 0"
        )
    if scope > 1:
        return f"kernel.yama.ptrace_scope is {scope}: have it set to 0 or 1" + (", or use sudo" if scope == 2 else "")
    return "Run this as the job's user or with sudo; a container needs --cap-add SYS_PTRACE"
