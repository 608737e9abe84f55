"""Writes a file that appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from trainwatch_core.common.errors import TrainwatchError, reason_of


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise TrainwatchError(f"{path}: cannot write: {reason_of(error)}") from error
    finally:
        partial.unlink(missing_ok=True)
