"""How the Recorder reports trouble: once per subject, and never by raising."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

# Not the warnings module: under `-W error` that would raise inside the training loop.
_logger = logging.getLogger("trainwatch")


class Complaints:
    def __init__(self) -> None:
        self._subjects: set[str] = set()

    def once(self, subject: str, message: str) -> None:
        if subject not in self._subjects:
            self._subjects.add(subject)
            _logger.warning("trainwatch: %s", message)

    def failed(self, task: str, error: Exception) -> None:
        self.once(task, f"could not {task} ({type(error).__name__}: {error}). Training goes on.")

    @contextmanager
    def instead_of_raising(self, task: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed(task, error)
