"""Finds the checkpoints in a run's folders."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from trainwatch_core.common.paths import entries_of, is_folder
from trainwatch_core.inspection.checkpoints.listing import saved_at
from trainwatch_core.inspection.checkpoints.naming import CONTAINERS, TENSOR_SUFFIXES, Name, read_name, without_numbers
from trainwatch_core.inspection.checkpoints.steps import RunTimeline, counts_saves, step_of_checkpoint

_LIGHTNING_VERSION = re.compile(r"version_(\d+)")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: Path
    is_estimated: bool = field(default=False, compare=False)  # its step comes from its time or its epoch


def find_checkpoints(*run_folders: Path, timeline: RunTimeline | None = None) -> list[Checkpoint]:
    """In step order, without those that cannot be placed. It can be polled: what it reads of a file is cached."""
    folders = dict.fromkeys(folder for run_folder in run_folders for folder in _folders_to_search(run_folder, timeline))
    found = [checkpoint for folder in folders for checkpoint in _checkpoints_in(folder, timeline)]
    return sorted(found, key=lambda checkpoint: (checkpoint.step, checkpoint.path))


def _folders_to_search(run_folder: Path, timeline: RunTimeline | None) -> list[Path]:
    folders = [run_folder]
    for entry in entries_of(run_folder):
        if entry.name.lower() in CONTAINERS:
            folders.append(Path(entry.path))
        elif entry.name == "lightning_logs":
            folders += _lightning_folders(Path(entry.path), timeline)
    return folders


def _lightning_folders(logs: Path, timeline: RunTimeline | None) -> list[Path]:
    """Lightning gives each start a version of its own. Those of this run were saved to while it ran."""
    versions = [(int(found[1]), found[0]) for e in entries_of(logs) if (found := _LIGHTNING_VERSION.fullmatch(e.name))]
    folders = [logs / name / "checkpoints" for _, name in sorted(versions)]
    during_the_run = [folder for folder in folders if timeline and timeline.includes(saved_at(folder))]
    return during_the_run or (folders if len(folders) == 1 else [])


def _checkpoints_in(folder: Path, timeline: RunTimeline | None) -> list[Checkpoint]:
    entries = entries_of(folder)
    # The Hugging Face Trainer leaves the final model beside its checkpoints, without the state to resume from.
    holds_final_model = any(entry.name == "training_args.bin" for entry in entries)
    series: dict[str, dict[Path, Name]] = defaultdict(dict)
    for entry in entries:
        name = read_name(entry.name, among_checkpoints=folder.name.lower() in CONTAINERS)
        if name is None or (name.unit == "none" and holds_final_model and not is_folder(entry)):
            continue
        if entry.name.lower().endswith(TENSOR_SUFFIXES) or is_folder(entry):
            series[without_numbers(entry.name)][Path(entry.path)] = name
    found = []
    for names in series.values():
        is_counted = counts_saves(names, timeline)
        for path, name in names.items():
            if placed := step_of_checkpoint(path, Name("none") if is_counted else name, timeline):
                found.append(Checkpoint(placed.step, path, placed.is_estimated))
    return found
