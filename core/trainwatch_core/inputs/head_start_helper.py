"""The other end of `head_start`: reads one log as the dashboard will, and writes the parser's answers to stdout."""

import fcntl
import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainwatch_core.common import interpreter
from trainwatch_core.inputs.head_start import call_of

_ANSWERS_AHEAD = 12
_PIPE_BYTES = 1 << 20


def _send(answers: queue.Queue[bytes]) -> None:
    try:
        while answer := answers.get():
            sys.stdout.buffer.write(answer)
            sys.stdout.buffer.flush()
    finally:  # all is sent, or the dashboard has gone
        os._exit(0)


def _read(path: Path, answers: queue.Queue[bytes]) -> None:
    with interpreter.lasting_objects():
        from trainwatch_core.formats.base import ReadOptions
        from trainwatch_core.inputs.log import LogInput
        from trainwatch_core.sources.file import FileTail

    def work(function: Callable[..., Any], data: bytes, *arguments: object) -> Any:
        result = function(data, *arguments)
        answers.put(pickle.dumps((call_of(function, data, arguments), result), pickle.HIGHEST_PROTOCOL))
        return result

    log = LogInput(FileTail(lambda: path), ReadOptions(work=work), following=True)
    while log.read().has_more:
        pass


def main() -> None:
    interpreter.tune()
    with suppress(AttributeError, OSError):  # only Linux has it
        fcntl.fcntl(sys.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    answers: queue.Queue[bytes] = queue.Queue(_ANSWERS_AHEAD)
    threading.Thread(target=_send, args=(answers,)).start()
    try:
        _read(Path(sys.argv[1]), answers)
    finally:
        answers.put(b"")


if __name__ == "__main__":
    main()
