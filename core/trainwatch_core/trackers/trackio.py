"""trackio's store: one SQLite database for each project, with a JSON object for each call to `log`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainwatch_core.common.lenient_json import object_in
from trainwatch_core.formats.batch import Batch, Column
from trainwatch_core.formats.rows import Rows, flatten, timestamp
from trainwatch_core.formats.tracker_rows import StepChoice, add_value, media_prefixes
from trainwatch_core.inputs.base import Input
from trainwatch_core.inputs.store import Store, StoredRun
from trainwatch_core.trackers.database import PATIENCE_SECONDS, Database, UnreadableError, is_database
from trainwatch_core.trackers.polling import PolledRun, RowPage

FORMAT = "trackio"
_METRIC_COLUMNS = {"id", "timestamp", "run_name", "step", "metrics"}
_SCAN_ROWS = 20_000  # few enough to fit between two of the trainer's batches, which are half a second apart
_VALUES_IN_A_ROW = 4  # a guess, as a page's limit is in single values


@dataclass
class _Span:
    """Where a run's rows lie among those of the project."""

    first_id: int
    last_id: int = 0
    name: str = ""
    last_write: float = 0.0


class Trackio(Store):
    name = FORMAT

    def __init__(self, database: Database, key_column: str) -> None:
        self.path = database.path
        self._project = _Project(database, key_column)

    @classmethod
    def in_file(cls, path: Path, head: bytes) -> Store | None:
        if not is_database(head):
            return None
        database = Database(path)
        columns = database.columns_of("metrics")
        # Early versions tell runs apart by name alone.
        return cls(database, "run_id" if "run_id" in columns else "run_name") if columns >= _METRIC_COLUMNS else None

    def runs(self) -> list[StoredRun]:
        try:
            self._project.scan(PATIENCE_SECONDS)
        except UnreadableError:
            if not self._project.spans:  # otherwise each run tells of the trouble
                raise
        return [StoredRun(key, span.name, span.last_write) for key, span in self._project.spans.items()]

    def open(self, run: StoredRun) -> Input:
        return _TrackioRun(self._project, run.key)

    def close(self) -> None:
        self._project.database.close()


class _Project:
    """No index gives a run's rows in the order of their ids, so one scan notes where each run's are."""

    def __init__(self, database: Database, key_column: str) -> None:
        self.database = database
        self.spans: dict[str, _Span] = {}
        self._key_column = key_column
        self._scanned_id = 0

    def scan(self, patience: float) -> None:
        [(last_id,)] = self.database.rows("SELECT coalesce(max(id), 0) FROM metrics", patience=patience)
        if last_id < self._scanned_id:  # the project was deleted and begun again
            self.spans, self._scanned_id = {}, 0
        query = f"""
            SELECT run, run_name, min(id), max(id), max(timestamp) FROM (
                SELECT {self._key_column} AS run, run_name, id, timestamp FROM metrics WHERE id > ? ORDER BY id LIMIT ?)
            GROUP BY run
        """
        while self._scanned_id < last_id:
            found = self.database.rows(query, self._scanned_id, _SCAN_ROWS, patience=patience)
            for key, name, first, last, written in found:
                span = self.spans.setdefault(str(key), _Span(first))
                span.last_id, span.name, span.last_write = last, str(name), timestamp(str(written)) or 0.0
            self._scanned_id = max((last for *_, last, _ in found), default=last_id)

    def rows(self, key: str, first_id: int, last_id: int) -> list[Any]:
        query = f"""
            SELECT step, timestamp, CAST(metrics AS BLOB) FROM metrics NOT INDEXED
            WHERE id BETWEEN ? AND ? AND {self._key_column} = ? ORDER BY id
        """
        return self.database.rows(query, first_id, last_id, key, patience=0)

    def config(self, key: str) -> dict[str, Any]:
        query = f"SELECT CAST(config AS BLOB) FROM configs WHERE {self._key_column} = ?"
        has_table = self.database.rows("SELECT 1 FROM sqlite_master WHERE name = 'configs'", patience=0)
        found = self.database.rows(query, key, patience=0) if has_table else []
        config = object_in(found[-1][0] or b"") if found else None
        return {name: value for name, value in (config or {}).items() if not name.startswith("_")}  # trackio's own


class _TrackioRun(PolledRun):
    format = FORMAT

    def __init__(self, project: _Project, key: str) -> None:
        super().__init__(str(project.database.path))
        self._project = project
        self._key = key
        self._read_id = 0
        self._steps = StepChoice()

    def _next_page(self, limit: int) -> RowPage:
        span = self._project.spans.get(self._key)
        if span is None or span.last_id <= self._read_id:
            self._project.scan(patience=0)
            span = self._project.spans.get(self._key)
        if span is None or span.last_id <= self._read_id:
            return RowPage()
        first_id = max(span.first_id, self._read_id + 1)
        last_id = min(span.last_id, first_id + limit // _VALUES_IN_A_ROW)
        self._update_settings(self._project.config(self._key))
        found = self._project.rows(self._key, first_id, last_id)
        self._read_id, self._run_name, self._last_write = last_id, span.name, span.last_write
        # One more look ends the run's reading, since only a scan can tell that nothing follows.
        return RowPage([self._batch(found)] if found else [], 1 + (span.last_id - last_id) * _VALUES_IN_A_ROW)

    def _batch(self, found: list[Any]) -> Batch:
        rows = Rows()
        steps: list[int] = []
        for step, written, text in found:
            fields = _flat_object_in(text)
            if fields is None or not isinstance(step, int):
                self._skipped += 1
                continue
            media = media_prefixes(fields)
            for key, value in fields.items():
                if not key.startswith(media):
                    add_value(rows, len(steps), key, value)
            rows.add_text(len(steps), "_timestamp", str(written))
            steps.append(step)
        batch = rows.batch(len(steps))
        self._steps.settle(batch, Column(np.arange(len(steps)), np.array(steps, np.float64)))
        return batch


def _flat_object_in(text: bytes | None) -> dict[str, Any] | None:
    fields = object_in(text or b"")
    try:
        return None if fields is None else dict(flatten(fields))
    except ValueError:
        return None
