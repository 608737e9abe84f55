"""What every reader needs to know about a file before it parses it."""

import functools
import json
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainwatch_core.common.errors import TrainwatchError, reason_of
from trainwatch_core.common.text import size

MOST_JSON_BYTES = 100_000_000


class FileError(TrainwatchError):
    """A file that cannot be read. `code` is its problem code where it is only one part of a model."""

    def __init__(self, path: Path, cause: str, code: str = "corrupt") -> None:
        super().__init__(f"{path}: {cause}")
        self.path, self.cause, self.code = path, cause, code


@dataclass(frozen=True)
class Stamp:
    """Enough to tell that a file was written to or replaced."""

    path: Path
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        with reading(path):
            status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for a writer
            raise FileError(path, "is not a regular file", "unreadable")
        return cls(path, status.st_size, status.st_mtime_ns)

    def is_current(self) -> bool:
        try:
            return Stamp.of(self.path) == self
        except FileError:
            return False


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(path, first_line(reason_of(error)), "unreadable") from error


def first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0][:300]


def stamp_of_content(path: Path) -> Stamp:
    """The stamp of a file that has content: not an empty one, nor a Git LFS pointer."""
    stamp = Stamp.of(path)
    if stamp.size == 0:
        raise FileError(path, "is empty", "empty_file")
    if stamp.size < 1024:
        with reading(path):
            pointer = re.match(rb"version https://git-lfs\S+\s.*?\bsize (\d+)", path.read_bytes(), re.DOTALL)
        if pointer:
            cause = f"is a Git LFS pointer, not the {size(int(pointer[1][:18]))} file; run `git lfs pull`"
            raise FileError(path, cause, "lfs_pointer")
    return stamp


def read_small_file(path: Path) -> bytes:
    """A config, an index or a vocabulary."""
    if stamp_of_content(path).size > MOST_JSON_BYTES:
        raise FileError(path, f"is over the limit of {size(MOST_JSON_BYTES)} for such a file")
    with reading(path):
        return path.read_bytes()


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_small_file(path))
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"is not valid JSON: {first_line(error)}") from error
    if not isinstance(value, dict):
        raise FileError(path, "is not a JSON object")
    return value


def read_json_if_there(path: Path) -> dict[str, Any]:
    return read_json_object(path) if path.exists() else {}


def as_mapping(value: object) -> dict[str, Any]:
    """A part of a JSON file that should be an object."""
    return value if isinstance(value, dict) else {}


def natural_key(name: str) -> str:
    """Sorts layers.2 before layers.10."""
    return ".".join(map(_with_sortable_numbers, name.split(".")))


@functools.lru_cache(maxsize=4096)  # the hundred thousand names of a large model are made of a few hundred parts
def _with_sortable_numbers(part: str) -> str:
    """A number sorts before any letter, and by its length first."""
    return re.sub(r"0*([0-9]+)", lambda found: f"\0{len(found[1]):06d}{found[1]}", part.casefold())
