"""Tells people, and their scripts, about an incident, without holding anything up."""

import errno
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from trainwatch_core.common import strict_json
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.secrets import masked_text
from trainwatch_core.watch.alarms import Alarm

HOOK_SECONDS = 30.0
_VARIABLE_CHARACTERS = 8192
_ERROR_CHARACTERS = 200
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_SPARE_DESCRIPTORS = 12  # starting a command takes eight for a moment
_RETRY_SECONDS = 0.2


class Hooks:
    def __init__(self, command: str | None, webhook: str | None) -> None:
        if webhook and not webhook.startswith(("http://", "https://")):
            raise TrainwatchError("--webhook needs an http:// or https:// URL")
        self._deliveries: list[Callable[[Alarm], str | None]] = []
        if command:
            self._deliveries.append(lambda alarm: _run_command(command, alarm))
        if webhook:
            from trainwatch_core.watch.webhook import post  # now, as an import needs a descriptor too

            self._deliveries.append(lambda alarm: post(webhook, alarm, HOOK_SECONDS))
        self._threads: list[threading.Thread] = []
        self._failures: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._spares: list[int] = []
        self._keep_spares()

    @property
    def are_set(self) -> bool:
        return bool(self._deliveries)

    def _keep_spares(self) -> None:
        """Sockets and logs may take every other descriptor."""
        with suppress(OSError):
            while len(self._spares) < _SPARE_DESCRIPTORS * len(self._deliveries):
                self._spares.append(os.open(os.devnull, os.O_RDONLY))

    def fire(self, alarm: Alarm) -> None:
        while self._spares:
            os.close(self._spares.pop())
        for delivery in self._deliveries:
            self._threads.append(threading.Thread(target=self._deliver, args=(delivery, alarm), daemon=True))
            self._threads[-1].start()

    def _deliver(self, delivery: Callable[[Alarm], str | None], alarm: Alarm) -> None:
        if failure := delivery(alarm):
            self._failures.put(failure)

    def failures(self) -> list[str]:
        """Those since the last call."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if not self._threads:
            self._keep_spares()
        return [self._failures.get() for _ in range(self._failures.qsize())]

    def wait(self) -> None:
        for thread in self._threads:
            thread.join(4 * HOOK_SECONDS)


def _start(command: str, variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    deadline = time.monotonic() + HOOK_SECONDS
    while True:
        try:
            return subprocess.Popen(
                command,
                shell=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=os.environ | variables,
                start_new_session=True,
            )
        except OSError as error:
            if error.errno not in _SHORTAGES or time.monotonic() > deadline:
                raise
            time.sleep(_RETRY_SECONDS)


def _as_variable(value: object) -> str:
    text = masked_text(str(value)).replace("\0", "")
    return text.encode(errors="replace").decode()[:_VARIABLE_CHARACTERS]


def _run_command(command: str, alarm: Alarm) -> str | None:
    """The command line is the user's own. Nothing from the log is ever put into it."""
    fields = alarm.to_json()
    variables = {f"TRAINWATCH_{key.upper()}": _as_variable(value) for key, value in fields.items() if value is not None}
    try:
        process = _start(command, variables)
    except OSError as error:
        return f"--on-alert could not start: {error}"
    with process:
        try:
            _, errors = process.communicate(strict_json.dumps(fields).encode() + b"\n", HOOK_SECONDS)
        except subprocess.TimeoutExpired:
            if process.poll() == 0:
                return None  # it left something running in the background, on purpose
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return f"--on-alert was stopped after {HOOK_SECONDS:g} s"
    if not process.returncode:
        return None
    last_words = masked_text(errors.decode(errors="replace").strip().rpartition("\n")[2])[:_ERROR_CHARACTERS]
    return f"--on-alert ended with status {process.returncode}: {last_words}".rstrip(": ")
