"""The checkpoints in a run's folder, and whether one is safe to resume from."""

import os
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from trainwatch_core.inspection.files import Deferred, FileError, Stamp
from trainwatch_core.inspection.progress import Cancelled, Progress
from trainwatch_core.inspection.report import Problem

SETTLE_SECONDS = 30  # an incomplete checkpoint that was written to this recently is still being written
MOST_PICKLE_BYTES = 4_000_000_000  # a pickle is loaded whole, and the trainer needs that memory

_PICKLES = (".pt", ".pth", ".ckpt", ".bin")
_SUFFIXES = (".safetensors", ".gguf", *_PICKLES)
_SUBFOLDERS = ("checkpoints", "checkpoint", "ckpt", "ckpts")
_NOT_WEIGHTS = re.compile(r"(tmp|temp)[-_.]|\.|optim|sched|rng|scaler|events\.")
_NAMED_STEP = re.compile(r"(?<![a-z])(?:global_?)?(?:steps?|iter(?:ation|s)?|updates?)[-_=]?(\d{1,12})(k?)(?![a-z\d])")
_NUMBERED = re.compile(
    r"(?:.*[-_])?(?:checkpoint|ckpt|chkpt|model|state|snapshot|weights)[-_]?(\d{1,12})(k?)|(\d{1,12})()(?:_adapters)?"
)


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: Path


@dataclass(frozen=True)
class Soundness:
    state: Literal["clean", "bad", "writing", "unknown"]
    reason: str


def find_checkpoints(folder: Path) -> list[Checkpoint]:
    """In step order. This lists at most a few folders and opens no file, so it can be polled."""
    entries = [(entry, False) for entry in _entries(folder)]
    for entry, _ in list(entries):
        if entry.name.lower() in _SUBFOLDERS:
            entries += [(inner, True) for inner in _entries(Path(entry.path))]
    found = []
    for entry, among_checkpoints in entries:
        step = _step_of(entry, among_checkpoints or folder.name.lower() in _SUBFOLDERS)
        if step is not None:
            found.append(Checkpoint(step, Path(entry.path)))
    return sorted(found, key=lambda checkpoint: (checkpoint.step, checkpoint.path))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _step_of(entry: os.DirEntry[str], among_checkpoints: bool) -> int | None:
    name = entry.name.lower()
    is_file = name.endswith(_SUFFIXES)
    stem = name.rpartition(".")[0] if is_file else name
    if _NOT_WEIGHTS.match(stem):
        return None
    found = _NAMED_STEP.search(stem)
    if not found and "epoch" not in stem and (is_file or among_checkpoints or not stem.isdigit()):
        found = _NUMBERED.fullmatch(stem)
    if not found or not (is_file or os.path.isdir(entry)):  # noqa: PTH112 - this one never raises
        return None
    digits, thousands = (group for group in found.groups() if group is not None)
    return int(digits) * (1000 if thousands else 1)


def examine(checkpoint: Checkpoint, cancel: threading.Event | None = None) -> Soundness:
    """Reads all the weights, so call it off the UI thread. It raises nothing: a cancelled scan is "unknown"."""
    before = _stamps(checkpoint.path)
    try:
        problems = _problems(checkpoint.path, before, Progress(cancel))
    except Cancelled:
        return Soundness("unknown", "the scan was cancelled")
    except FileError as error:
        problems = [Problem.of(error)]
    after = _stamps(checkpoint.path)
    if after != before:
        return Soundness("writing", "it changed while it was being read")
    by_code = {problem.code: problem for problem in reversed(problems)}
    if "nonfinite" in by_code:
        return _because("bad", by_code["nonfinite"])
    if not problems:
        return Soundness("clean", "no NaN, Inf or truncation in its weights")
    unread = [problem for problem in problems if problem.code in ("not_opened", "not_scanned", "unreadable")]
    if len(unread) == len(problems):
        return _because("unknown", unread[0])
    if _is_fresh(checkpoint.path, after):
        return Soundness("writing", "it is still being written")
    worst = next(problem for problem in problems if problem not in unread)
    return _because("unknown" if worst.code in ("not_a_model", "unsupported") else "bad", worst)


def _because(state: Literal["bad", "unknown"], problem: Problem) -> Soundness:
    return Soundness(state, f"{problem.subject} {problem.message}")


def _problems(path: Path, stamps: list[Stamp], progress: Progress) -> list[Problem]:
    """Those that stand between this checkpoint and "clean"."""
    from trainwatch_core.inspection.model import ModelReport
    from trainwatch_core.inspection.readers import inspect
    from trainwatch_core.inspection.scan import scan
    from trainwatch_core.inspection.torch_file import check_archive

    pickles = [stamp for stamp in stamps if stamp.path.name.lower().endswith(_PICKLES)]
    for stamp in pickles:  # the optimiser's state too: a run cannot resume without it
        if stamp.size == 0:
            raise FileError(stamp.path, "is empty", "empty_file")
        check_archive(stamp.path)
    try:
        report = inspect(path, glance=sum(stamp.size for stamp in pickles) > MOST_PICKLE_BYTES)
    except Deferred:
        raise FileError(path, "is a pickle too large to load unasked; open it in Files", "not_opened") from None
    if not isinstance(report, ModelReport):
        raise FileError(path, "holds no weights", "not_a_model")
    blocking = ("not_opened", "not_scanned", "missing_weights", "empty_tensor")
    problems = [p for p in scan(report, progress).problems if p.severity == "error" or p.code in blocking]
    if not problems and not report.tensors:
        raise FileError(path, "holds no weights", "not_a_model")
    # An empty tensor may be a placeholder for weights that are sharded elsewhere: unchecked, but not damaged.
    return [replace(p, code="not_scanned") if p.code == "empty_tensor" else p for p in problems]


def _stamps(path: Path) -> list[Stamp]:
    stamps = []
    for file in sorted(Path(entry.path) for entry in _entries(path)) or [path]:
        with suppress(FileError):
            stamps.append(Stamp.of(file))
    return stamps


def _is_fresh(path: Path, stamps: list[Stamp]) -> bool:
    try:
        newest = max(stamp.modified_ns for stamp in stamps) / 1e9 if stamps else path.stat().st_mtime
    except OSError:
        return False
    return abs(time.time() - newest) < SETTLE_SECONDS  # a file server's clock may be ahead
