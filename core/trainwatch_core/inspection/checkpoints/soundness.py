"""Whether a checkpoint is safe to resume from."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from trainwatch_core.inspection.checkpoints.finding import Checkpoint
from trainwatch_core.inspection.checkpoints.listing import files_of, saved_at
from trainwatch_core.inspection.checkpoints.naming import is_training_state, stem_of
from trainwatch_core.inspection.files import FileError, Stamp, read_json_object
from trainwatch_core.inspection.progress import Cancelled, Progress
from trainwatch_core.inspection.report import Problem

SETTLE_SECONDS = 30  # an incomplete checkpoint that was written to this recently is still being written

# Problems that say only that we could not tell. An empty tensor may stand for weights that are sharded elsewhere.
_UNCHECKED = ("not_opened", "not_scanned", "unreadable", "foreign", "empty_tensor", "not_a_model")
_MAIN_WEIGHTS = ("model", "pytorch_model", "adapter_model")
_ALWAYS_BY_TORCH = re.compile(r"(pytorch_model|adapter_model|diffusion_pytorch_model|optimizer|scheduler)[-_.].*")
_MAY_BE_WEIGHTS = re.compile(r"model|weight|state|checkpoint|ckpt")


@dataclass(frozen=True)
class Soundness:
    state: Literal["clean", "bad", "writing", "unknown"]
    reason: str


def examine(checkpoint: Checkpoint, cancel: threading.Event | None = None) -> Soundness:
    """Reads every file whole, so call it off the UI thread. It raises nothing: a cancelled scan is "unknown"."""
    before = files_of(checkpoint.path)
    unchecked = damage = None
    try:
        for problem in _problems(checkpoint.path, before, Progress(cancel)):
            if problem.code not in _UNCHECKED:
                damage = problem
                break
            unchecked = unchecked or problem
    except Cancelled:
        return Soundness("unknown", "the scan was cancelled")
    except OSError as error:
        unchecked = Problem("warning", "unreadable", "it", f"cannot be read: {error.strerror}")
    if files_of(checkpoint.path) != before:
        return Soundness("writing", "it changed while it was being read")
    found = damage or unchecked
    if found is None:
        return Soundness("clean", "it is complete, and has no NaN or Inf")
    may_be_unfinished = found.code == "not_a_model" or (damage is not None and damage.code != "nonfinite")
    if may_be_unfinished and _is_fresh(checkpoint.path, before):
        return Soundness("writing", "it is still being written")
    return Soundness("bad" if damage else "unknown", f"{found.subject} {found.message}")


def _problems(path: Path, files: Sequence[Stamp], progress: Progress) -> Iterator[Problem]:
    """Those that stand between this checkpoint and "clean", the cheapest to find first."""
    from trainwatch_core.inspection.checkpoints.completeness import missing_parts
    from trainwatch_core.inspection.checkpoints.values import check_values, holds_tensors

    yield from missing_parts(path, files)
    names_in: dict[Path, list[str]] = {}
    for file in sorted((file.path for file in files if holds_tensors(file.path)), key=_is_state):
        try:
            names_in[file], problems = check_values(file, progress)
        except FileError as error:
            problems = _problems_of_error(error, file, path)
        is_main = file == path or (stem_of(file.name) in _MAIN_WEIGHTS and file.parent == path)
        for problem in problems:
            is_about_a_tensor = file in names_in and not is_main and file.name != ".metadata"
            yield replace(problem, subject=f"{problem.subject} in {file.name}") if is_about_a_tensor else problem
    for index in (file.path for file in files if file.path.name.endswith(".index.json")):
        yield from _lost_tensors(index, names_in)
    if not any(names for file, names in names_in.items() if not _is_state(file)):
        yield Problem("warning", "not_a_model", "it", "holds no weights that can be read")


def _is_state(file: Path) -> bool:
    """Training state, by its own name or, as FSDP's optimizer_0/.metadata, by its folder's."""
    return is_training_state(file.parent.name if file.name == ".metadata" else file.name)


def _problems_of_error(error: FileError, file: Path, checkpoint: Path) -> list[Problem]:
    """Other programs write `.bin` and `.ckpt` files too, so one that torch did not write need not be damaged."""
    problem = Problem.of(error)
    if error.code != "foreign":
        return [problem]
    if _ALWAYS_BY_TORCH.fullmatch(file.name):
        return [replace(problem, code="corrupt")]
    is_an_extra = file != checkpoint and file.suffix == ".bin" and not _MAY_BE_WEIGHTS.search(file.name.lower())
    return [] if is_an_extra else [problem]


def _lost_tensors(index: Path, names_in: dict[Path, list[str]]) -> Iterator[Problem]:
    try:
        weight_map = read_json_object(index).get("weight_map")
    except FileError:
        return  # already reported, with the missing parts
    stored = {file: set(names) for file, names in names_in.items() if file.suffix == ".safetensors"}
    for name, shard in weight_map.items() if isinstance(weight_map, dict) else ():
        if name not in stored.get(index.parent / str(shard), {name}):
            yield Problem("error", "missing_tensor", name, "is not in the shard that the index names")


def _is_fresh(path: Path, files: Sequence[Stamp]) -> bool:
    newest = max(file.modified_ns for file in files) / 1e9 if files else saved_at(path)
    return newest is not None and abs(time.time() - newest) < SETTLE_SECONDS  # a file server's clock may be ahead
