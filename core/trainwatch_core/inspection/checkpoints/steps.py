"""The step at which a checkpoint was saved: from its name, from what it holds, or from when it was written."""

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from trainwatch_core.common.paths import entries_of, is_folder
from trainwatch_core.inspection.checkpoints.listing import saved_at
from trainwatch_core.inspection.checkpoints.naming import TORCH_SUFFIXES, Name
from trainwatch_core.inspection.files import FileError, Stamp, read_json_object

_STEP_KEYS = ("global_step", "global_steps", "step", "steps", "iter_num", "iteration", "iter", "num_updates")
_STATE_FILE = re.compile(
    r"(trainer_|training_|train_)?state\.(json|pt)|meta(data)?\.json|(checkpoint|ckpt|model)\.pth?"
)
_OPTIMIZER_FILE = re.compile(r"optimizer\.(bin|pt)")
_OPTIMIZER_COUNT = re.compile(r"(.*\.)?state\.0\.step")
# A bare number is no step if the run was this many times further when the file was written.
_FAR_BEYOND = 3


class RunTimeline(Protocol):
    """What a run's log says about its steps. Times are Unix times."""

    @property
    def last_step(self) -> int | None: ...

    def includes(self, time: float | None) -> bool:
        """Whether this was while the run was logging, or just afterwards."""

    def step_at(self, time: float | None) -> int | None:
        """The last step logged before then, if more was logged afterwards."""

    def end_of_epoch(self, epoch: int) -> int | None: ...


class Placed(NamedTuple):
    step: int
    is_estimated: bool = False


@dataclass(frozen=True)
class _Recorded:
    """What a checkpoint says about itself."""

    step: int | None = None
    epoch: int | None = None
    optimizer_steps: int | None = None


def counts_saves(series: Mapping[Path, Name], timeline: RunTimeline | None) -> bool:
    """Whether the bare numbers of a series count saves or epochs, as Accelerate's checkpoint_0, _1, _2 do."""
    numbers = sorted(name.number for name in series.values() if name.unit == "unstated")
    if not numbers or numbers[-1] - numbers[0] >= len(numbers):
        return False
    if any(_is_numbered_by_accelerate(path) for path in series):
        return True
    last_step = timeline.last_step if timeline else None
    return len(numbers) > 1 and (last_step or 0) > _FAR_BEYOND * (numbers[-1] + 1)


def _is_numbered_by_accelerate(path: Path) -> bool:
    is_named_so = re.fullmatch(r"checkpoint_\d+", path.name) is not None
    return is_named_so and any(entry.name.startswith("random_states_") for entry in entries_of(path))


def step_of_checkpoint(path: Path, name: Name, timeline: RunTimeline | None) -> Placed | None:
    is_by_trainer = name.unit == "unstated" and any(entry.name == "trainer_state.json" for entry in entries_of(path))
    if name.unit == "step" or is_by_trainer:
        return Placed(name.number)
    recorded, time = _recorded_in(path), saved_at(path)
    by_time = timeline.step_at(time) if timeline else None
    if name.unit == "unstated" and not _is_an_epoch(name.number, recorded, by_time):
        return Placed(name.number)
    if recorded.step is not None and not _is_far_beyond(by_time, recorded.step):
        return Placed(recorded.step)
    epoch = name.number if name.unit == "epoch" else recorded.epoch
    estimates = (
        by_time,
        timeline.end_of_epoch(epoch) if timeline and epoch is not None else None,
        recorded.optimizer_steps,
        timeline.last_step if timeline and timeline.includes(time) else None,
    )
    return next((Placed(step, is_estimated=True) for step in estimates if step is not None), None)


def _is_an_epoch(number: int, recorded: _Recorded, by_time: int | None) -> bool:
    """Epochs are counted from 0 or from 1, so a name may be one away from what the file says."""
    if recorded.step is not None and abs(recorded.step - number) <= 1:
        return False
    if recorded.epoch is not None and abs(recorded.epoch - number) <= 1:
        return True
    return _is_far_beyond(by_time, number)


def _is_far_beyond(by_time: int | None, number: int) -> bool:
    return by_time is not None and by_time > _FAR_BEYOND * (number + 1)


def _recorded_in(path: Path) -> _Recorded:
    files = [path]
    if is_folder(path):
        names = [entry.name for entry in entries_of(path)]
        files = [path / name for name in names if _STATE_FILE.fullmatch(name) or _OPTIMIZER_FILE.fullmatch(name)]
    values: dict[str, int] = {}
    for file in files:
        with suppress(FileError):
            values |= _counters_in(Stamp.of(file))
    step = next((values[key] for key in _STEP_KEYS if key in values), None)
    return _Recorded(step, values.get("epoch"), values.get("optimizer_steps"))


@functools.lru_cache(maxsize=16384)
def _counters_in(file: Stamp) -> Mapping[str, int]:
    from trainwatch_core.inspection.torch_archive import read_archive

    values: dict[str, object] = {}
    with suppress(FileError):  # whether it is damaged is found out when it matters
        if file.path.suffix == ".json":
            values = read_json_object(file.path)
        elif file.path.name.lower().endswith(TORCH_SUFFIXES):
            archive = read_archive(file.path)
            count = next((name for name in archive.names if _OPTIMIZER_COUNT.fullmatch(name)), "")
            values = {key: archive.whole_number(key) for key in (*_STEP_KEYS, "epoch")}
            values["optimizer_steps"] = archive.whole_number(count)
    wanted = {key: values.get(key) for key in (*_STEP_KEYS, "epoch", "optimizer_steps")}
    return {key: value for key, value in wanted.items() if isinstance(value, int) and 0 <= value < 10**12}
