"""MLflow's SQLite store, `mlflow.db`."""

import math
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from trainwatch_core.inputs.base import Input
from trainwatch_core.inputs.store import Store, StoredRun
from trainwatch_core.trackers.database import Database, UnreadableError, is_database
from trainwatch_core.trackers.mlflow_run import FORMAT, SYSTEM_PREFIX, MlflowRun, Point
from trainwatch_core.trackers.polling import RowPage

_METRIC_COLUMNS = {"key", "value", "timestamp", "run_uuid", "step", "is_nan"}
# SQLite lets any cell hold any type, and in a damaged file some do.
_NAME = "CAST(coalesce(nullif(name, ''), run_uuid) AS TEXT)"
_LAST_WRITE = "CAST(coalesce(end_time, start_time, 0) AS INTEGER) / 1000.0"
# A run without metrics, such as the parent of a sweep, matters only if it failed.
_RUNS = f"""
    SELECT run_uuid, {_NAME}, {_LAST_WRITE}, CAST(artifact_uri AS TEXT) FROM runs
    WHERE typeof(run_uuid) = 'text' AND lifecycle_stage IS NOT 'deleted' AND (status = 'FAILED' OR EXISTS (
        SELECT 1 FROM metrics WHERE metrics.run_uuid = runs.run_uuid AND key NOT GLOB '{SYSTEM_PREFIX}*'))
"""
_STATE = f"""
    SELECT {_NAME}, status, {_LAST_WRITE},
        (SELECT count(*) FROM params WHERE run_uuid = ?1),
        (SELECT max(rowid) FROM metrics WHERE run_uuid = ?1)
    FROM runs WHERE run_uuid = ?1
"""
_PARAMS = "SELECT CAST(coalesce(key, '') AS TEXT), CAST(value AS TEXT) FROM params WHERE run_uuid = ?"
_POINTS = """
    SELECT rowid, timestamp, step, key, value, is_nan FROM metrics
    WHERE run_uuid = ? AND rowid > ? ORDER BY rowid LIMIT ?
"""
_INFINITIES = {sys.float_info.max: math.inf, -sys.float_info.max: -math.inf}  # as MLflow stores them
_NUMBER = (int, float)


class MlflowDatabase(Store):
    name = FORMAT

    def __init__(self, database: Database) -> None:
        self.path = database.path
        self._database = database
        self._runs: list[StoredRun] | None = None

    @classmethod
    def in_file(cls, path: Path, head: bytes) -> Store | None:
        if not is_database(head):
            return None
        database = Database(path)
        return cls(database) if database.columns_of("metrics") >= _METRIC_COLUMNS else None

    def runs(self) -> list[StoredRun]:
        try:
            self._runs = [
                StoredRun(key, name, last_write, _local_folder(artifacts))
                for key, name, last_write, artifacts in self._database.rows(_RUNS)
            ]
        except UnreadableError:
            if self._runs is None:  # later on, each run tells of the trouble
                raise
        return self._runs

    def open(self, run: StoredRun) -> Input:
        return _DatabaseRun(self._database, run)

    def close(self) -> None:
        self._database.close()


class _DatabaseRun(MlflowRun):
    def __init__(self, database: Database, run: StoredRun) -> None:
        super().__init__(str(database.path))
        self._database = database
        self._key = run.key
        self._row_id = 0  # of the last point read

    def _next_page(self, limit: int) -> RowPage:
        state = self._database.rows(_STATE, self._key, patience=0)
        if not state:  # the run has been erased
            return RowPage()
        self._run_name, status, last_write, param_count, last_row_id = state[0]
        if param_count != len(self._settings):  # a parameter never changes
            self._update_settings(dict(self._database.rows(_PARAMS, self._key, patience=0)))
        self._last_write = max(self._last_write or 0, last_write)
        if (last_row_id or 0) <= self._row_id:
            return self._page([], 0, status)
        rows = self._database.rows(_POINTS, self._key, self._row_id, limit, patience=0)
        self._row_id = rows[-1][0] if rows else last_row_id
        points = []
        for _, milliseconds, step, key, value, is_nan in rows:
            if not (type(value) in _NUMBER and type(step) is type(milliseconds) is int and type(key) is str):
                self._skipped += 1
            elif not key.startswith(SYSTEM_PREFIX):
                points.append(Point(milliseconds, step, key, math.nan if is_nan else _INFINITIES.get(value, value)))
        return self._page(points, max(0, last_row_id - self._row_id), status)


def _local_folder(address: str | None) -> Path | None:
    if address and address.startswith("file:"):
        address = unquote(urlsplit(address).path)
    return Path(address) if address and address.startswith("/") and "\0" not in address else None
