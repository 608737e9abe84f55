"""The files that make up a checkpoint."""

import re
from contextlib import suppress
from pathlib import Path

from trainwatch_core.common.paths import entries_of, is_folder, status_of
from trainwatch_core.inspection.checkpoints.naming import TENSOR_SUFFIXES, is_training_state, stem_of
from trainwatch_core.inspection.files import FileError, Stamp

_DEEPEST = 3  # as in checkpoint-500/global_step500/…, or iter_0000500/mp_rank_00/…
_UNUSED_FOLDERS = ("__pycache__", ".git", ".cache", "wandb")


def files_of(checkpoint: Path) -> list[Stamp]:
    """All that is below a folder; or a file, with the training state that was saved beside it."""
    paths = _below(checkpoint, _DEEPEST) if is_folder(checkpoint) else [checkpoint, *_companions(checkpoint)]
    stamps = []
    for path in paths:
        with suppress(FileError):
            stamps.append(Stamp.of(path))
    return stamps


def saved_at(checkpoint: Path) -> float | None:
    """When most of it was written: a file that was added later, such as an evaluation's result, does not move this."""
    statuses = [status_of(entry) for entry in entries_of(checkpoint)] or [status_of(checkpoint)]
    times = [status.st_mtime for status in statuses if status]
    return sorted(times)[(len(times) - 1) // 2] if times else None


def _below(folder: Path, depth: int) -> list[Path]:
    paths = []
    for entry in entries_of(folder):
        if not is_folder(entry):
            paths.append(Path(entry.path))
        elif depth and entry.name not in _UNUSED_FOLDERS:
            paths += _below(Path(entry.path), depth - 1)
    return paths


def _companions(file: Path) -> list[Path]:
    """optimizer_500.pt belongs to model_500.pt, and optimizer.pt to model.pt."""
    mark = _mark_of(file.name)
    return [
        Path(entry.path)
        for entry in entries_of(file.parent)
        if is_training_state(entry.name)
        and entry.name.lower().endswith(TENSOR_SUFFIXES)
        and entry.name != file.name
        and _mark_of(entry.name) == mark
    ]


def _mark_of(name: str) -> str:
    """What tells one save from the next."""
    found = re.search(r"\d+|best|last|latest", re.sub(r"rank_?\d+", "", stem_of(name)))
    return found[0] if found else ""
