"""Whether a save ran to its end: each file may be whole while others were never written."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainwatch_core.common.paths import entries_of, is_folder
from trainwatch_core.inspection.checkpoints.listing import files_of
from trainwatch_core.inspection.checkpoints.naming import TORCH_SUFFIXES, is_training_state, read_name, without_numbers
from trainwatch_core.inspection.files import FileError, Stamp, natural_key, read_json_object, reading
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.shards import numbered_shards

_NEIGHBOURS = 2  # on each side
_SAME_SAVE_SECONDS = 1800  # what comes later than this was added by somebody, as a converted model is
_NEEDED_JSON = re.compile(r".*(state|config|index|meta|metadata)\.json")
_MARKER = re.compile(r"latest|[._]?(metadata|done|complete|completed|success)", re.IGNORECASE)
_RESUME_STATE = re.compile(r".*(optim|trainer_state).*")
_MEGATRON_TRACKER = "latest_checkpointed_iteration.txt"


def missing_parts(checkpoint: Path, files: Sequence[Stamp]) -> Iterator[Problem]:
    """What the checkpoint's own files call for, and then what the checkpoints around it have."""
    for file in files:
        try:
            yield from (_missing(checkpoint, path) for path in _called_for(file.path) if not path.exists())
        except FileError as error:
            yield Problem.of(error)
    neighbours = _neighbours(checkpoint)
    yield from _against_neighbours(checkpoint, files, neighbours)
    if _lacks_trainer_state(checkpoint, neighbours):
        yield _missing(checkpoint, checkpoint / "trainer_state.json")
    if _is_beyond_megatron_tracker(checkpoint, files):
        yield Problem("error", "missing_file", _MEGATRON_TRACKER, "was never moved on to it")


def _missing(checkpoint: Path, path: Path) -> Problem:
    name = path.relative_to(checkpoint) if path.is_relative_to(checkpoint) else path.name
    return Problem("error", "missing_file", str(name), "is missing")


def _called_for(file: Path) -> list[Path]:
    """The files and folders that this one refers to."""
    folder = file.parent
    if file.suffix == ".distcp":
        has_own_metadata = (folder / f"{file.stem.rpartition('_')[0]}.metadata").exists()  # saved without collectives
        return [] if has_own_metadata else [folder / ".metadata"]
    if file.name == "latest":  # DeepSpeed's
        with reading(file):
            return [folder / file.read_text(errors="replace").strip()]
    if not _NEEDED_JSON.fullmatch(file.name):
        return numbered_shards(file)
    content = read_json_object(file)
    if isinstance(weight_map := content.get("weight_map"), dict):
        return [folder / name for name in sorted(set(map(str, weight_map.values())))]
    if file.name == "model_index.json":  # a diffusers pipeline: each part is [library, class], or [null, null]
        return [folder / part for part, kind in content.items() if isinstance(kind, list) and kind and all(kind)]
    is_diffusers_model = file.name == "config.json" and "_diffusers_version" in content
    if is_diffusers_model and not any(folder.glob("diffusion_pytorch_model*")):
        return [folder / "diffusion_pytorch_model.safetensors"]
    return []


def _neighbours(checkpoint: Path) -> list[Path]:
    """The nearest checkpoints of the same series."""
    series, name = without_numbers(checkpoint.name), checkpoint.name
    if read_name(name, among_checkpoints=True) is None:
        return []
    names = [entry.name for entry in entries_of(checkpoint.parent) if without_numbers(entry.name) == series]
    names = sorted({*names, name}, key=natural_key)
    place = names.index(name)
    nearest = names[max(0, place - _NEIGHBOURS) : place] + names[place + 1 : place + 1 + _NEIGHBOURS]
    return [checkpoint.with_name(other) for other in nearest]


def _against_neighbours(checkpoint: Path, files: Sequence[Stamp], neighbours: Sequence[Path]) -> Iterator[Problem]:
    own = Counter(_kind_of(checkpoint, file) for file in files)
    examples: dict[str, tuple[Path, Stamp]] = {}
    counts: list[Counter[str]] = []
    for neighbour in neighbours:
        saved = _saved_together(files_of(neighbour))
        if natural_key(neighbour.name) > natural_key(checkpoint.name):
            # Training went on, so this save was not interrupted. Large files may have been deleted since.
            saved = [file for file in saved if file.path.suffix != ".json"]
        counts += [Counter(_kind_of(neighbour, file) for file in saved)] if saved else []
        examples = {_kind_of(neighbour, file): (neighbour, file) for file in reversed(saved)} | examples
    for kind, (neighbour, example) in examples.items():
        name, having = _name_in(neighbour, example), [count[kind] for count in counts if count[kind]]
        # People delete the optimizer of older checkpoints, so one neighbour is enough to show that there was one.
        is_needed = is_training_state(example.path.name) or _RESUME_STATE.fullmatch(example.path.name)
        if not own[kind] and (is_needed or 2 * len(having) >= len(counts)):
            yield Problem("error", "missing_file", "it", f"has no file like {name} of {neighbour.name}")
        elif 0 < own[kind] < min(having) and example.path.name.endswith((*TORCH_SUFFIXES, ".pkl")):
            # The job may also have been resumed on fewer devices.
            message = f"has {own[kind]} of the {min(having)} files like {name} that {neighbour.name} has"
            yield Problem("warning", "not_scanned", "it", message)


def _name_in(checkpoint: Path, file: Stamp) -> str:
    return str(file.path.relative_to(checkpoint if is_folder(checkpoint) else checkpoint.parent))


def _kind_of(checkpoint: Path, file: Stamp) -> str:
    return without_numbers(_name_in(checkpoint, file))


def _saved_together(files: Sequence[Stamp]) -> list[Stamp]:
    """Those that a trainer would load, and wrote in one save."""
    began = min((file.modified_ns for file in files), default=0)
    return [
        file
        for file in files
        if file.modified_ns - began < _SAME_SAVE_SECONDS * 1e9
        and (
            file.path.name.lower().endswith((".safetensors", ".pkl", *TORCH_SUFFIXES))
            or _NEEDED_JSON.fullmatch(file.path.name)
            or _MARKER.fullmatch(file.path.name)
        )
    ]


def _lacks_trainer_state(checkpoint: Path, neighbours: Sequence[Path]) -> bool:
    """The Hugging Face Trainer writes its arguments with the weights, and its state last of all."""
    is_by_trainer = re.fullmatch(r"checkpoint-\d+", checkpoint.name) and (checkpoint / "training_args.bin").exists()
    is_usual = not neighbours or any((neighbour / "trainer_state.json").exists() for neighbour in neighbours)
    return bool(is_by_trainer) and is_usual and not (checkpoint / "trainer_state.json").exists()


def _is_beyond_megatron_tracker(checkpoint: Path, files: Sequence[Stamp]) -> bool:
    """Megatron rewrites the tracker once all ranks have saved. One that was set back by hand is newer than the save."""
    iteration = re.fullmatch(r"iter_(\d+)", checkpoint.name)
    if not iteration or not files:
        return False
    try:
        tracker = Stamp.of(checkpoint.with_name(_MEGATRON_TRACKER))
        tracked = int(tracker.path.read_text())
    except (FileError, OSError, ValueError):
        return False
    return tracked < int(iteration[1]) and tracker.modified_ns <= max(file.modified_ns for file in files)
