"""Reads the dumps of PyTorch's flight recorder: one pickle a rank, with its latest collectives."""

import os
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from trainwatch_core.common.paths import entries_of
from trainwatch_core.processes.collectives import Collective
from trainwatch_core.processes.frames import Frame, own_frame

_NAME = re.compile(r"(?<!\d)(\d{1,9})(?:\.(?:pkl|pickle))?$")  # torch appends the rank to a prefix of the user's
_FOLDER = re.compile("trace|flight|dump|^fr(?![a-z])", re.IGNORECASE)
_HEAD_BYTES = 4096
_TELLING_KEYS = (b"collective_seq_id", b"pg_config", b"pg_status", b"profiling_name")
_MOST_FILES = 1024
_MOST_BYTES = 1 << 30  # in all
_OF_EQUAL_SIZES = ("all_reduce", "broadcast")  # others may rightly take another size on each rank


class _PlainData(pickle.Unpickler):
    """Nothing can be called, as nothing can be named."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} has no place in a dump")


def dumps_in(folders: Iterable[Path], written_since: float) -> dict[Path, float]:
    """The files there, or in a folder such as comm_traces, that may be dumps. Each with the time of its writing."""
    found, size = {}, 0
    for folder in folders:
        inner = [Path(entry.path) for entry in entries_of(folder) if _FOLDER.search(entry.name)]
        for entry in (entry for each in (folder, *inner) for entry in entries_of(each) if _NAME.search(entry.name)):
            with suppress(OSError):
                if entry.is_file() and (status := entry.stat()).st_mtime >= written_since and _opens_like_a_dump(entry):
                    found[Path(entry.path)], size = status.st_mtime, size + status.st_size
            if len(found) > _MOST_FILES or size > _MOST_BYTES:
                return {}  # a part of the ranks could mislead
    return found


def _opens_like_a_dump(entry: os.DirEntry[str]) -> bool:
    with Path(entry.path).open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return head.startswith(pickle.PROTO) and any(key in head for key in _TELLING_KEYS)


def read_dump(path: Path) -> list[Collective]:
    """Where its rank stood in each process group. Nothing, if the file is no dump."""
    named = _NAME.search(path.name)
    with suppress(Exception), path.open("rb") as file:  # a damaged pickle raises any exception at all
        return list(_positions(_PlainData(file).load()["entries"], int(named[1]))) if named else []
    return []


def _positions(entries: list[dict[str, Any]], rank: int) -> Iterator[Collective]:
    """The host runs ahead of the GPU, so a rank stands at its oldest collective that has not completed."""
    standing: dict[str, dict[str, Any]] = {}
    for entry in (entry for entry in entries if not entry.get("is_p2p")):
        group = str(entry["process_group"][0])
        if group not in standing or _is_done(standing[group]):
            standing[group] = entry
    for group, entry in standing.items():
        operation = str(entry["profiling_name"]).rpartition(":")[2]
        if operation in _OF_EQUAL_SIZES and entry.get("input_sizes"):
            operation += f" of {list(entry['input_sizes'][0])}"
        frames = [Frame.at(frame["name"], frame["filename"], int(frame["line"])) for frame in entry.get("frames", ())]
        caller = own_frame(tuple(frames))
        yield Collective(rank, int(entry["collective_seq_id"]), operation, not _is_done(entry), group, caller)


def _is_done(entry: dict[str, Any]) -> bool:
    """Under gloo the state stays "scheduled"."""
    return bool(entry.get("retired")) or entry.get("state") == "completed"
