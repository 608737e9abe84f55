"""Groups files into launches: what one start of a job wrote in one format."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainwatch_core.common.paths import absolute
from trainwatch_core.discovery import layout
from trainwatch_core.discovery.logs import Log
from trainwatch_core.discovery.openings import Openings
from trainwatch_core.runs.routing import Placement

_STORE_PREFERENCE = 40
_NO_PREFERENCE = 1_000


@dataclass(eq=False)
class Launch:
    logs: list[Log]  # in the order in which to read them
    folder: Path
    run_folder: Path  # where its checkpoints are
    identity: str

    @property
    def first(self) -> Log:
        return self.logs[0]

    @property
    def preference(self) -> int:
        if self.first.format:
            return self.first.format.preference
        return _STORE_PREFERENCE if self.first.store else _NO_PREFERENCE

    @property
    def has_metrics(self) -> bool:
        return self.preference != _NO_PREFERENCE

    @property
    def last_write(self) -> float:
        return max(log.last_write for log in self.logs)

    @property
    def is_tracked(self) -> bool:
        """A tracker keeps many runs in one place, and names them itself."""
        return self.first.store is not None or self.first.path.suffix == ".wandb"


@dataclass(eq=False)
class RunCandidate:
    """A run, as discovery puts it together."""

    launches: list[Launch]  # they give the curves; the oldest is first
    consoles: list[Launch] = field(default_factory=list)
    lesser: list[Launch] = field(default_factory=list)  # they say the same again, but may know the settings

    @property
    def first(self) -> Launch:
        return self.launches[0]

    def absorb(self, other: "RunCandidate") -> None:
        self.consoles += other.consoles
        self.lesser += [*other.launches, *other.lesser]


def launches_of(logs: Iterable[Log], openings: Openings) -> list[Launch]:
    groups: dict[tuple[Path, str, str], list[Log]] = defaultdict(list)
    for log in logs:
        groups[_place_of(log)].append(log)
    launches = [_launch(folder, f"{kind}\0{name}", members) for (folder, kind, name), members in groups.items()]
    return _with_helper_folders(launches, openings)


def _place_of(log: Log) -> tuple[Path, str, str]:
    if log.stored:
        return log.folder, "store", log.stored.key
    if log.path.suffix == ".wandb":  # a resumed run has a new folder, but the same id in its file's name
        return log.folder.parent, "wandb", log.stem
    if layout.is_event_file(log.path):
        return log.folder.parent if log.folder.name in layout.SPLIT_FOLDERS else log.folder, "events", ""
    if log.is_console:  # the .out and the .err of one job
        return log.folder, "console", log.stem
    if log.path.name == layout.STATE_FILE:  # its path moves from checkpoint to checkpoint, but not its identity
        return Path(log.identity).parent, "file", log.path.name
    return log.folder, "file", layout.split_rank(log.path.name)[0]


def _launch(folder: Path, name: str, logs: list[Log]) -> Launch:
    first, identity = logs[0], f"{folder}\0{name}"
    if first.stored:
        return Launch(
            logs, folder / first.stored.key, absolute(first.stored.run_folder or folder / first.stored.key), identity
        )
    if first.path.suffix == ".wandb":
        logs.sort(key=lambda log: log.folder.name.removeprefix("offline-"))
        resumed = [replace(log, placement=Placement(restarts=True)) for log in logs[1:]]
        return Launch([logs[0], *resumed], logs[0].folder, logs[0].folder, identity)
    if layout.is_event_file(first.path):
        logs = sorted(map(_with_split, logs), key=_event_order)
    else:
        logs.sort(key=lambda log: (log.format is None and log.is_console, log.placement.rank, -log.size))
    return Launch(logs, folder, layout.run_folder_of(logs[0].folder / logs[0].path.name), identity)


def _with_split(log: Log) -> Log:
    is_validation = log.root is not None and log.folder.name in layout.SPLIT_FOLDERS - {"train"}
    return replace(log, placement=Placement(is_validation=True)) if is_validation else log


def _event_order(log: Log) -> tuple[list[str], bool, str]:
    """Oldest first, as their names begin with a time, and training before validation."""
    return log.path.name.split(".")[3:4], log.placement.is_validation, log.path.name


def _with_helper_folders(launches: list[Launch], openings: Openings) -> list[Launch]:
    """`add_scalars` and `add_hparams` write to folders of their own, inside that of their run."""
    events = {launch.folder: launch for launch in launches if layout.is_event_file(launch.first.path)}
    summaries: dict[Launch, list[Launch]] = defaultdict(list)
    joined = set()
    for folder, child in events.items():
        if (parent := events.get(folder.parent)) is None:
            continue
        opening = openings.of(child.first)
        prefix = next(iter(opening.counts)).replace("/", "_") + "_" if len(opening.counts) == 1 else None
        if prefix and folder.name.startswith(prefix):
            parent.logs += [replace(log, placement=Placement(suffix=folder.name[len(prefix) :])) for log in child.logs]
            joined.add(child)
        elif opening.settings and max(opening.counts.values(), default=0) <= 1:
            summaries[parent].append(child)
    for parent, children in summaries.items():
        if len(children) == 1:  # several are the trials of a sweep
            parent.logs += [replace(log, placement=Placement(is_summary=True)) for log in children[0].logs]
            joined.add(children[0])
    return [launch for launch in launches if launch not in joined]
