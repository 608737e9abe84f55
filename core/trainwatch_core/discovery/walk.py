"""Lists the logs, consoles, stores and settings files below a folder, or beside a file that was named."""

import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainwatch_core.common import limits
from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.paths import absolute, entries_of, is_folder, status_of
from trainwatch_core.discovery import layout
from trainwatch_core.discovery.environments import is_environment_or_cache
from trainwatch_core.discovery.logs import Log
from trainwatch_core.discovery.own_outputs import is_export, is_only_a_brief, opens_with_a_report
from trainwatch_core.discovery.states import NewestStates
from trainwatch_core.formats.base import Format
from trainwatch_core.formats.registry import HEAD_BYTES
from trainwatch_core.inputs.recognition import format_in, head_of
from trainwatch_core.inputs.store import Store
from trainwatch_core.processes.record import SUFFIX, read_record
from trainwatch_core.runs.routing import Placement
from trainwatch_core.samples.folder_layouts import FolderLayout, is_sample_file, layout_of
from trainwatch_core.settings.files import is_settings_file
from trainwatch_core.trackers import STORES, is_database

_NEVER_LOGS = re.compile(
    r"\.(?:py|pyc|sh|md|rst|ipynb|ya?ml|toml|html|js|safetensors|gguf|pth?|ckpt|bin|np[yz]|parquet|arrow|svg|png|jpe?g|gz|zip)$"
    r"|\.trainwatch$|-(?:wal|shm|journal)$|^debug(?:-\w+)?\.log$",
    re.IGNORECASE,
)
_USUAL_LOGS = re.compile(r"\.(?:jsonl|csv|out|err|log)$|tfevents")
_MAY_HOLD_SAMPLES = re.compile("sample|completion|rollout|generation|valid", re.IGNORECASE)
_STORES = re.compile(r"\.(?:db|sqlite|wandb)$")
_DEEPEST = 6
_CROWDED_FILES = 1_000  # among more, only those with a log's usual name are opened
_ENTRIES_AT_A_GLANCE, _SECONDS_AT_A_GLANCE = 1_500, 1.5
_SHORT_HEAD_BYTES = 1 << 13


@dataclass
class FoundFiles:
    logs: list[Log] = field(default_factory=list)
    settings_files: dict[Path, list[Path]] = field(default_factory=dict)  # by absolute folder
    notices: list[str] = field(default_factory=list)
    recorded: set[Path] = field(default_factory=set)  # the logs that have a record of `run` beside them
    passed_over: list[Path] = field(default_factory=list)  # folders with too many files
    sample_folders: dict[Path, FolderLayout] = field(default_factory=dict)  # absolute


class Walker:
    """Remembers what each file is, so that looking again costs one `stat` a file."""

    def __init__(self, at_a_glance: bool) -> None:
        """At a glance it opens only files with a log's usual name, and soon gives up."""
        self._at_a_glance = at_a_glance
        self._most_entries = _ENTRIES_AT_A_GLANCE if at_a_glance else limits.FOLDER_ENTRIES
        self._deadline = time.monotonic() + _SECONDS_AT_A_GLANCE if at_a_glance else math.inf
        self._formats: dict[Path, type[Format]] = {}
        self._sizes_tried: dict[Path, int] = {}
        self._stores: dict[Path, Store] = {}
        self._databases: dict[Path, str] = {}  # why each is no store
        self._exports: set[Path] = set()
        self._reports: set[Path] = set()
        self._states = NewestStates()
        self._sample_folders: dict[Path, FolderLayout] = {}

    def close(self) -> None:
        while self._stores:
            self._stores.popitem()[1].close()

    def walk(self, root: Path, found: FoundFiles) -> None:
        folders, budget = [(root, 0)], self._most_entries
        for folder, depth in folders:
            entries = self._beside_samples(folder, found)
            if depth and is_environment_or_cache(folder.name, [entry.name for entry in entries]):
                continue
            if self._add_folder_store(folder, entries, root, found):
                continue
            if runs := [entry for entry in entries if entry.name.endswith(".wandb")]:
                self._add_files(folder, runs, root, found)  # the rest of a W&B run's folder says the same again
                continue
            inner = [Path(entry.path) for entry in entries if is_folder(entry) and _is_searched(entry, depth)]
            found.recorded |= _with_a_record(folder, entries)
            self._add_settings(folder, entries, found)
            self._add_state(folder, entries, root, found)
            self._add_files(folder, _candidates(folder, entries, found), root, found)
            if depth < _DEEPEST:
                folders += [(path, depth + 1) for path in inner]
            budget -= min(len(entries), _CROWDED_FILES)
            if budget < 0 or time.monotonic() > self._deadline:
                limit = f"{self._most_entries:,} entries"
                found.notices.append(f"{root}: searched only to the limit of {limit}; name a folder further down")
                return

    def name(self, paths: Sequence[Path], following: bool, found: FoundFiles) -> None:
        """Files that were named, or are awaited. Each brings its other ranks and the settings beside it."""
        by_folder: dict[Path, dict[str, None]] = defaultdict(dict)
        for path in paths:
            by_folder[path.parent][path.name] = None
        for folder, file_names in by_folder.items():
            entries = entries_of(folder)
            run_folder = layout.run_folder_of(absolute(folder / next(iter(file_names))))
            found.recorded |= _with_a_record(folder, entries)
            self._add_settings(folder, entries, found)
            self._add_settings(run_folder, entries_of(run_folder) if run_folder != absolute(folder) else [], found)
            for above in dict.fromkeys([absolute(folder), run_folder]):
                self._add_sample_folders(entries if above == absolute(folder) else entries_of(above), found)
            follows_state = following and layout.STATE_FILE in file_names
            if follows_state and self._add_state(run_folder, entries_of(run_folder), None, found):
                del file_names[layout.STATE_FILE]
            ranks = [entry.name for entry in entries if layout.split_rank(entry.name)[0] in file_names]
            self._add_logs(folder, list(dict.fromkeys([*file_names, *ranks])), None, found)

    def _beside_samples(self, folder: Path, found: FoundFiles) -> list[os.DirEntry[str]]:
        """Notes a folder of samples, and lists what else it holds. verl's would be taken for thousands of logs."""
        entries = entries_of(folder)
        known = self._sample_folders.get(folder) or layout_of(folder, [entry.name for entry in entries])
        if known is None:
            return entries
        self._sample_folders[folder] = found.sample_folders[absolute(folder)] = known
        return [entry for entry in entries if not is_sample_file(known, entry.name)]

    def _add_sample_folders(self, entries: list[os.DirEntry[str]], found: FoundFiles) -> None:
        for entry in entries:
            if _MAY_HOLD_SAMPLES.search(entry.name) and is_folder(entry):
                self._beside_samples(Path(entry.path), found)

    def _add_settings(self, folder: Path, entries: list[os.DirEntry[str]], found: FoundFiles) -> None:
        likely = (entry for entry in entries if entry.name.endswith(("json", "ml", layout.HYDRA_FOLDER)))
        if files := [path for entry in likely if is_settings_file(path := Path(entry.path))]:
            found.settings_files[absolute(folder)] = files

    def _add_state(self, folder: Path, entries: list[os.DirEntry[str]], root: Path | None, found: FoundFiles) -> bool:
        """Each Hugging Face checkpoint holds the whole history up to it, so they are all one log."""
        path = self._states.newest(folder, [entry.name for entry in entries])
        status = status_of(path) if path else None
        if not path or not status or not (kind := self._format(path, status)):
            return False
        identity = os.path.realpath(folder / layout.STATE_FILE)
        found.logs.append(Log(path, absolute(path.parent), identity, kind, status.st_mtime, status.st_size, root))
        return True

    def _add_files(self, folder: Path, entries: list[os.DirEntry[str]], root: Path, found: FoundFiles) -> None:
        if self._at_a_glance:
            entries = [entry for entry in entries if _USUAL_LOGS.search(entry.name) or _STORES.search(entry.name)]
        if entries:
            self._add_logs(folder, [entry.name for entry in entries], root, found)

    def _add_logs(self, folder: Path, file_names: list[str], root: Path | None, found: FoundFiles) -> None:
        whole_folder, real_folder = absolute(folder), os.path.realpath(folder)
        formats_of_ranks: dict[str, type[Format] | None] = {}
        for name in file_names:
            if time.monotonic() > self._deadline:
                return
            path, (main_name, rank) = folder / name, layout.split_rank(name)
            status = status_of(path)
            kind = formats_of_ranks.get(main_name) if rank is not None else None
            kind = formats_of_ranks[main_name] = kind or (self._format(path, status) if status else None)
            if path in self._stores:
                self._add_stored(self._stores[path], root, found)
            elif path in self._databases:
                if root is None:
                    found.notices.append(self._databases[path])
            elif root is not None and (path in self._exports or (kind is None and path in self._reports)):
                continue  # what we wrote is read only if it is named
            elif kind or root is None or path in found.recorded or (status and layout.may_be_console(path)):
                identity = os.path.realpath(path) if rank is None and path.is_symlink() else f"{real_folder}/{name}"
                written, size = (status.st_mtime, status.st_size) if status else (0.0, 0)
                log = Log(path, whole_folder, identity, kind, written, size, root, Placement(rank or 0))
                log = replace(log, record=read_record(path)) if path in found.recorded else log
                found.logs.append(replace(log, is_export=True) if path in self._exports else log)

    def _format(self, path: Path, status: os.stat_result) -> type[Format] | None:
        size = min(status.st_size, HEAD_BYTES)
        is_known = path in self._formats or path in self._stores
        if not is_known and (self._sizes_tried.get(path) != size or path in self._databases):
            self._sizes_tried[path] = size
            self._recognise(path, size)
        return self._formats.get(path)

    def _recognise(self, path: Path, size: int) -> None:
        head = head_of(path, _SHORT_HEAD_BYTES)
        if is_database(head):
            self._recognise_database(path, head)
            return
        if is_export(head):
            self._exports.add(path)
        elif opens_with_a_report(head):
            self._reports.add(path)
            if is_only_a_brief(head):
                return
        is_whole = size <= len(head)
        kind = format_in(head if is_whole else head[: head.rfind(b"\n") + 1] or head)
        if not is_whole and (kind is None or kind.is_console):
            kind = format_in(head_of(path))
        if kind:
            self._formats[path] = kind

    def _recognise_database(self, path: Path, head: bytes) -> None:
        try:
            store = next(filter(None, (kind.in_file(path, head) for kind in STORES)), None)
        except TrainwatchError as error:
            self._databases[path] = str(error)
            return
        if store:
            self._stores[path] = store
        else:
            self._databases[path] = f"{path}: this SQLite database is neither MLflow's nor trackio's"

    def _add_folder_store(self, folder: Path, entries: list[os.DirEntry[str]], root: Path, found: FoundFiles) -> bool:
        entry_names = [entry.name for entry in entries]
        kinds = (kind.in_folder(folder, entry_names) for kind in STORES)
        if store := self._stores.get(folder) or next(filter(None, kinds), None):
            self._stores[folder] = store
            self._add_stored(store, root, found)
        return store is not None

    def _add_stored(self, store: Store, root: Path | None, found: FoundFiles) -> None:
        try:
            runs = store.runs()
        except TrainwatchError as error:
            found.notices.append(str(error))
            return
        folder, real = absolute(store.path), os.path.realpath(store.path)
        found.logs += [
            Log(store.path, folder, f"{real}\0{run.key}", None, run.last_write, root=root, store=store, stored=run)
            for run in runs
        ]
        if not runs and root is None:
            found.notices.append(f"{store.path}: no runs are in this store")


def _candidates(folder: Path, entries: list[os.DirEntry[str]], found: FoundFiles) -> list[os.DirEntry[str]]:
    files = [
        entry
        for entry in entries
        if not (entry.name.startswith(".") or entry.name == layout.STATE_FILE or _NEVER_LOGS.search(entry.name))
        and not is_folder(entry)
        and not (entry.name.endswith("json") and is_settings_file(Path(entry.name)))
    ]
    if len(files) > _CROWDED_FILES:
        files = [entry for entry in files if _USUAL_LOGS.search(entry.name)]
    if sum(layout.split_rank(entry.name)[1] is None for entry in files) > limits.FOLDER_FILES:
        found.passed_over.append(folder)
        return []
    return files


def _with_a_record(folder: Path, entries: list[os.DirEntry[str]]) -> set[Path]:
    return {folder / entry.name.removesuffix(SUFFIX) for entry in entries if entry.name.endswith(SUFFIX)}


def _is_searched(entry: os.DirEntry[str], depth: int) -> bool:
    if entry.name.startswith(".") or entry.name == "checkpoints" or layout.CHECKPOINT.fullmatch(entry.name):
        return False
    return not entry.is_symlink() or (depth == 0 and entry.name != "latest-run")
