"""MLflow's file store: `mlruns/EXPERIMENT/RUN/`, with one file for each metric and each parameter."""

import math
import os
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from trainwatch_core.common.errors import reason_of
from trainwatch_core.inputs.base import Input
from trainwatch_core.inputs.store import Store, StoredRun
from trainwatch_core.trackers.database import UnreadableError
from trainwatch_core.trackers.mlflow_run import FORMAT, SYSTEM_PREFIX, MlflowRun, Point
from trainwatch_core.trackers.polling import RowPage

_META = "meta.yaml"
_TRASH = ".trash"
_STATUSES: dict[object, str] = {3: "FINISHED", 4: "FAILED", 5: "KILLED"}
_LINE_BYTES = 40  # of a usual line: milliseconds, value and step
_LEAST_READ_BYTES = 1 << 14
_PARAM_BYTES = 1 << 14  # MLflow allows 6,000 characters


class MlflowFiles(Store):
    """The whole store, one experiment or one run: whichever was named."""

    name = FORMAT

    def __init__(self, path: Path, run_pattern: str) -> None:
        self.path = path
        self._run_pattern = run_pattern
        self._metas: dict[Path, _Meta] = {}

    @classmethod
    def in_folder(cls, path: Path, entries: Collection[str]) -> Store | None:
        if _META in entries:
            meta = _Meta(path).read()
            if "experiment_id" not in meta:
                return None
            return cls(path, _META if "artifact_uri" in meta else f"*/{_META}")
        if _TRASH in entries or path.name == "mlruns":  # beside `mlflow.db`, an `mlruns` holds only artifacts
            experiments = (_Meta(path / entry).read() for entry in entries)
            return cls(path, f"*/*/{_META}") if any("experiment_id" in meta for meta in experiments) else None
        return None

    def runs(self) -> list[StoredRun]:
        found = []
        for folder in sorted(file.parent for file in self.path.glob(self._run_pattern)):
            meta = self._metas.setdefault(folder, _Meta(folder))
            fields = meta.read()
            is_deleted = fields.get("lifecycle_stage") == "deleted" or folder.parent.name == _TRASH
            if "artifact_uri" in fields and not is_deleted and (meta.status == "FAILED" or _has_metrics(folder)):
                found.append(StoredRun(str(folder.relative_to(self.path)), meta.run_name, meta.last_write, folder))
        return found

    def open(self, run: StoredRun) -> Input:
        folder = self.path / run.key
        return _FolderRun(folder, self._metas.setdefault(folder, _Meta(folder)))

    def close(self) -> None:
        """No file stays open between reads."""


class _Meta:
    """A `meta.yaml`. MLflow rewrites it in place, so the last whole one stands in for one that is half written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._content = b""
        self._fields: Mapping[str, object] = {}

    def read(self) -> Mapping[str, object]:
        import yaml

        try:
            with (self._folder / _META).open("rb") as file:
                content = file.read(_PARAM_BYTES)
            if content != self._content:
                fields = yaml.safe_load(content)
                if isinstance(fields, dict) and "experiment_id" in fields:
                    self._content, self._fields = content, fields
        except (OSError, ValueError, RecursionError, yaml.YAMLError):
            pass
        return self._fields

    @property
    def status(self) -> str | None:
        code = self._fields.get("status")
        return _STATUSES.get(code) if isinstance(code, int) else None

    @property
    def run_name(self) -> str:
        name = self._fields.get("run_name") or _text_of(self._folder / "tags" / "mlflow.runName")
        return str(name or self._folder.resolve().name)

    @property
    def last_write(self) -> float:
        milliseconds = self._fields.get("end_time") or self._fields.get("start_time")
        return milliseconds / 1000 if isinstance(milliseconds, int) else 0.0


class _MetricFile:
    def __init__(self, key: str, path: Path) -> None:
        self.key = key
        self.path = path
        self.offset = 0
        self.size = 0
        self.has_more = False
        self.skipped = 0
        self.waiting: list[Point] = []  # read, but later than what another metric's file has yet to give

    def fill(self, most_bytes: int) -> None:
        if self.waiting:
            return
        self.size, self.has_more = self.path.stat().st_size, False
        if self.size <= self.offset:
            return
        with self.path.open("rb") as file:
            file.seek(self.offset)
            data = file.read(most_bytes)
        self.has_more = len(data) == most_bytes
        whole = data.rfind(b"\n") + 1 or (len(data) if self.has_more else 0)
        self.offset += whole
        for line in data[:whole].splitlines():
            self._add(line)

    def _add(self, line: bytes) -> None:
        try:
            milliseconds, value, *rest = line.split()  # a step, and then perhaps a data set
            self.waiting.append(Point(int(milliseconds), int(rest[0]) if rest else 0, self.key, float(value)))
        except ValueError:
            self.skipped += bool(line.strip())

    def take_through(self, milliseconds: float) -> list[Point]:
        is_all = not self.waiting or self.waiting[-1].milliseconds <= milliseconds
        count = len(self.waiting) if is_all else bisect_right(self.waiting, milliseconds, key=lambda point: point[0])
        taken, self.waiting = self.waiting[:count], self.waiting[count:]
        return taken


class _FolderRun(MlflowRun):
    def __init__(self, folder: Path, meta: _Meta) -> None:
        super().__init__(str(folder))
        self._folder = folder
        self._meta = meta
        self._files: dict[str, _MetricFile] = {}
        self._params: dict[str, str] = {}

    def _next_page(self, limit: int) -> RowPage:
        self._meta.read()
        status, self._run_name = self._meta.status, self._meta.run_name
        self._last_write = max(self._last_write or 0, self._meta.last_write)
        self._read_params()
        files = self._filled_files(limit)
        # The files are merged by time, so none may give what is later than the next piece of another.
        ends = (file.waiting[-1].milliseconds for file in files if file.has_more and file.waiting)
        horizon = min(ends, default=math.inf)
        points = [point for file in files for point in file.take_through(horizon)]
        self._skipped = sum(file.skipped for file in files)
        unread = sum(1 + max(0, file.size - file.offset) // _LINE_BYTES for file in files if file.has_more)
        return self._page(points, unread + sum(len(file.waiting) for file in files), status)

    def _filled_files(self, limit: int) -> list[_MetricFile]:
        for key, path in _files_below(self._folder / "metrics"):
            if key not in self._files and not key.startswith(SYSTEM_PREFIX):
                self._files[key] = _MetricFile(key, path)
        for file in self._files.values():
            try:
                file.fill(max(_LEAST_READ_BYTES, limit * _LINE_BYTES // len(self._files)))
            except OSError as error:
                raise UnreadableError(file.path, reason_of(error)) from error
        return list(self._files.values())

    def _read_params(self) -> None:
        for key, path in _files_below(self._folder / "params"):
            if not self._params.get(key):  # it never changes, once it has been written
                self._params[key] = _text_of(path)
        self._update_settings(dict(self._params))


def _has_metrics(folder: Path) -> bool:
    return any(not key.startswith(SYSTEM_PREFIX) for key, _ in _files_below(folder / "metrics"))


def _files_below(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each file and its key. A key with slashes is stored in folders."""
    for parent, _, files in os.walk(folder):
        prefix = parent[len(str(folder)) + 1 :]
        for name in sorted(files):
            if not name.startswith("."):  # what a file manager or rsync leaves behind
                yield f"{prefix}/{name}" if prefix else name, Path(parent, name)


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(_PARAM_BYTES).decode(errors="replace")  # MLflow always writes UTF-8
    except OSError:
        return ""
