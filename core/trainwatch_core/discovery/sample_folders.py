"""Decides whose each folder of samples is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from trainwatch_core.discovery.launches import RunCandidate
from trainwatch_core.samples.folder_layouts import RECORDERS_SUFFIX


def owners_of(folders: Sequence[Path], runs: Sequence[RunCandidate]) -> dict[RunCandidate, list[Path]]:
    """A folder that may be of several runs is given to none, as its samples could raise an alert in the wrong one."""
    if not folders:
        return {}
    below: dict[Path, list[RunCandidate]] = defaultdict(list)
    for run in runs:
        for above in {above for folder in _folders_of(run) for above in (folder, *folder.parents)}:
            below[above].append(run)
    owned: dict[RunCandidate, list[tuple[int, Path]]] = defaultdict(list)
    for folder in folders:
        distance, shared = next(((n, above) for n, above in enumerate(folder.parents) if above in below), (0, folder))
        if owner := _owner(folder, shared, below):
            owned[owner].append((distance, folder))
    return {run: _nearest_of_each_name(found) for run, found in owned.items()}


def _folders_of(run: RunCandidate) -> set[Path]:
    return {launch.folder for launch in (*run.launches, *run.lesser, *run.consoles)}


def _owner(folder: Path, shared: Path, below: Mapping[Path, list[RunCandidate]]) -> RunCandidate | None:
    """`shared` is the nearest folder above it that holds any run."""
    near = below.get(shared, [])
    if folder.name.endswith(RECORDERS_SUFFIX):
        log = folder.parent, folder.name.removesuffix(RECORDERS_SUFFIX)
        near = [run for run in near if log in ((own.folder, own.first.stem) for own in (*run.launches, *run.lesser))]
    if len(near) > 1:
        said = set(folder.relative_to(shared).parts)
        named = [run for run in near if not said.isdisjoint((run.first.run_folder.name, run.first.first.stem))]
        near = named or [run for run in near if run.first.run_folder == shared and run.first.has_metrics]
    return near[0] if len(near) == 1 else None


def _nearest_of_each_name(found: list[tuple[int, Path]]) -> list[Path]:
    """A second `completions` further off is that of a run which has logged no metrics yet."""
    return sorted({folder.name: folder for _, folder in sorted(found, reverse=True)}.values())
