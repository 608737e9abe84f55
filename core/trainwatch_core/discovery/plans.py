"""The description of a run that discovery hands on: what to read, and what to call it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainwatch_core.common.paths import absolute
from trainwatch_core.discovery import layout
from trainwatch_core.discovery.launches import Launch, RunCandidate
from trainwatch_core.discovery.logs import Log
from trainwatch_core.discovery.sample_folders import owners_of
from trainwatch_core.samples.folder_layouts import FolderLayout


@dataclass(frozen=True)
class RunPlan:
    """Of one run, or of several if the rows of its log name them."""

    identity: str  # the same as it gains files
    name: str
    checkpoint_folders: tuple[Path, ...] = ()
    metrics: tuple[Log, ...] = ()  # these give the curves; the oldest is first
    consoles: tuple[Log, ...] = ()  # these give only text, progress and the ending
    lesser: tuple[Log, ...] = ()  # these give only settings, and metrics that the others lack
    settings_files: tuple[Path, ...] = ()
    sample_folders: Mapping[Path, FolderLayout] = field(default_factory=dict)
    is_expected: bool = True  # if it holds no metrics, that is worth a word

    @property
    def last_write(self) -> float:
        return max((log.last_write for log in (*self.metrics, *self.consoles)), default=0)


def plans_of(
    candidates: list[RunCandidate],
    settings_files: Mapping[Path, list[Path]],
    sample_folders: Mapping[Path, FolderLayout],
) -> list[RunPlan]:
    with_metrics = [candidate for candidate in candidates if candidate.first.has_metrics]
    runs_below = Counter(
        folder
        for candidate in with_metrics
        for folder in (candidate.first.run_folder, *candidate.first.run_folder.parents)
    )
    runs_in = Counter(candidate.first.run_folder for candidate in with_metrics)
    owned = owners_of(list(sample_folders), with_metrics or candidates)
    plans = []
    for candidate in candidates:
        own_folders = _own_folders(candidate.first, runs_below)
        checkpoint_folders = _checkpoint_folders(candidate, own_folders, settings_files)
        folders = dict.fromkeys(
            [*(launch.folder for launch in reversed(candidate.launches)), *checkpoint_folders, *own_folders]
        )
        metrics, consoles = _inputs(candidate)
        plans.append(
            RunPlan(
                identity=candidate.first.identity,
                name=_name(
                    candidate.first,
                    checkpoint_folders[0],
                    is_alone=runs_in[candidate.first.run_folder] <= candidate.first.has_metrics,
                ),
                checkpoint_folders=tuple(
                    _as_written(run_folder, candidate.first.first.root) for run_folder in checkpoint_folders
                ),
                metrics=metrics,
                consoles=consoles,
                lesser=tuple(launch.first for launch in candidate.lesser),
                settings_files=tuple(path for folder in folders for path in settings_files.get(folder, ())),
                sample_folders={folder: sample_folders[folder] for folder in owned.get(candidate, ())},
                is_expected=candidate.first.first.root is None and candidate.first.first.store is None,
            )
        )
    return plans


def _own_folders(launch: Launch, runs_below: Mapping[Path, int]) -> list[Path]:
    """The folders above a run's own that hold no other run, as far up as was searched."""
    if launch.first.root is None:
        return []
    root = absolute(launch.first.root)
    return [folder for folder in launch.run_folder.parents if runs_below[folder] == 1 and folder.is_relative_to(root)]


def _checkpoint_folders(
    candidate: RunCandidate, own_folders: list[Path], settings_files: Mapping[Path, list[Path]]
) -> list[Path]:
    """The first gives the run its name."""
    hydra = [
        folder
        for folder in (candidate.first.run_folder, *own_folders)
        if any(path.name == layout.HYDRA_FOLDER for path in settings_files.get(folder, ()))
    ]
    of_consoles = [console.run_folder for console in candidate.consoles if console.run_folder in own_folders]
    of_wandb = [folder.parent for folder in own_folders if folder.name == "wandb" and folder.parent in own_folders]
    of_logs = [launch.run_folder for launch in (*candidate.launches, *candidate.lesser)]
    return list(dict.fromkeys([*hydra[:1], *of_logs, *of_consoles, *of_wandb]))


def _inputs(candidate: RunCandidate) -> tuple[tuple[Log, ...], tuple[Log, ...]]:
    metrics, consoles = [], []
    for place, launch in enumerate(candidate.launches):
        ranks_begun = set()
        for log in launch.logs:
            opens_rank = log.placement.rank not in ranks_begun
            ranks_begun.add(log.placement.rank)
            if log.is_console and not opens_rank:  # the .err beside a .out, which may say the same again
                consoles.append(log)
            elif place and opens_rank:
                metrics.append(replace(log, placement=replace(log.placement, restarts=True)))
            else:
                metrics.append(log)
    beside = sorted(candidate.consoles, key=lambda launch: (launch.last_write, layout.natural_order(launch.first.stem)))
    return tuple(metrics), (*consoles, *(log for launch in beside for log in launch.logs))


def _name(launch: Launch, run_folder: Path, is_alone: bool) -> str:
    log, stem = launch.first, launch.first.stem
    if launch.is_tracked:
        return stem.removeprefix("run-") if log.stored is None else stem
    if log.root is None:
        return run_folder.name if layout.is_generic(stem) and run_folder.name else stem
    root = absolute(log.root)
    is_inside = run_folder != root and run_folder.is_relative_to(root)
    folder = run_folder.relative_to(root).as_posix() if is_inside else run_folder.name
    if layout.is_event_file(log.path):
        return folder if is_alone or launch.folder == run_folder else f"{folder}/{launch.folder.name}"
    if is_alone and (is_inside or layout.is_generic(stem) or stem == "run"):
        return folder
    return f"{folder}/{stem}" if is_inside else stem


def _as_written(folder: Path, root: Path | None) -> Path:
    if root is None or not folder.is_relative_to(absolute(root)):
        return folder
    return root / folder.relative_to(absolute(root))
