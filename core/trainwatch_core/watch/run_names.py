"""Gives each run of a session a name that no other has."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path


class RunNames:
    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, wanted: str, folders: tuple[Path, ...]) -> str:
        """The first run to ask for a name gets it. A later one is told apart by its folder, or else by a number."""
        name = next(name for name in _choices(wanted, folders) if name not in self._taken)
        self._taken.add(name)
        return name


def _choices(wanted: str, folders: tuple[Path, ...]) -> Iterator[str]:
    yield wanted
    if folders and folders[0].name not in ("", wanted):
        yield f"{folders[0].name}/{wanted}"
    for number in count(2):
        yield f"{wanted} ({number})"
