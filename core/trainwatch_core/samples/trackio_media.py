"""The tables, images, histograms and traces of a run in trackio's database."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from trainwatch_core.common.lenient_json import object_in, value_in
from trainwatch_core.inspection.training_text.turns import turns_in
from trainwatch_core.samples.items import ImageSample, Sample, SampleKind, SampleSet
from trainwatch_core.samples.rows import text_samples
from trainwatch_core.samples.store import SampleStore, file_inside
from trainwatch_core.samples.tracker_values import OPENING_ROWS, counter_in, histograms_in, whole_number
from trainwatch_core.trackers.database import Database

_KINDS: dict[str, SampleKind] = {"trackio.table": "text", "trackio.image": "images", "trackio.histogram": "histogram"}
_ROWS_AT_ONCE = 100


class TrackioSamples(SampleStore[tuple[str, int]]):
    """A place is a table and a row of it."""

    def __init__(self, path: Path, run_key: str) -> None:
        super().__init__(path)
        self._database = Database(path)
        self._run_key = run_key
        self._scanned = {"metrics": 0, "traces": 0}
        self._counter: str | None = None
        self._of_run = ""  # the condition that picks the run's rows

    def scan(self) -> bool:
        with closing(self._database):  # a project may hold hundreds of runs
            if not self._of_run:
                self._of_run = "run_id = ?" if "run_id" in self._database.columns_of("metrics") else "run_name = ?"
            logged = self._new_rows("metrics", "CAST(metrics AS BLOB)", "instr(CAST(metrics AS TEXT), '\"_type\"')")
            for row, call, text in logged:
                step = self._step_of(call)
                for name, value in _object_in(text).items():
                    if isinstance(value, dict) and (kind := _KINDS.get(str(value.get("_type")))):
                        self._note(kind, name, step, ("metrics", row))
            traces = self._new_rows("traces", "key", "1") if self._database.columns_of("traces") else []
            for row, call, name in traces:
                self._note("text", str(name), self._step_of(call), ("traces", row), slot=row)
        return _ROWS_AT_ONCE in (len(logged), len(traces))

    def _new_rows(self, table: str, column: str, condition: str) -> list[Any]:
        [(last,)] = self._database.rows(f"SELECT coalesce(max(rowid), 0) FROM {table}")
        query = f"""
            SELECT rowid, step, {column} FROM {table} WHERE rowid IN (
                SELECT rowid FROM {table} WHERE {self._of_run} AND rowid > ? AND rowid <= ? ORDER BY rowid)
            AND typeof(step) = 'integer' AND {condition} ORDER BY rowid LIMIT {_ROWS_AT_ONCE}
        """
        rows = self._database.rows(query, self._run_key, self._scanned[table], last)
        self._scanned[table] = rows[-1][0] if len(rows) == _ROWS_AT_ONCE else last
        return rows

    def _step_of(self, call: int) -> int:
        """The trainer's own, as it last logged it, or else trackio's count of calls."""
        query = f"SELECT CAST(metrics AS BLOB) FROM metrics WHERE {self._of_run}"
        if self._counter is None:
            opening = self._database.rows(f"{query} ORDER BY step LIMIT {OPENING_ROWS}", self._run_key)
            counters = (counter_in(_object_in(text)) for (text,) in opening)
            undecided = "" if len(opening) == OPENING_ROWS else None
            self._counter = next((counter for counter in counters if counter is not None), undecided)
        if not self._counter:
            return call
        latest = f"{query} AND step <= ? AND instr(CAST(metrics AS TEXT), ?) ORDER BY step DESC LIMIT 1"
        found = self._database.rows(latest, self._run_key, call, f'"{self._counter}"')
        return (whole_number(_object_in(found[0][0]).get(self._counter)) if found else None) or 0

    def _read(self, of: SampleSet, place: tuple[str, int]) -> list[Sample]:
        table, row = place
        columns = "CAST(messages AS BLOB), CAST(metadata AS BLOB)" if table == "traces" else "CAST(metrics AS BLOB)"
        with closing(self._database):
            found = self._database.rows(f"SELECT {columns} FROM {table} WHERE rowid = ?", row)
        if table == "traces":
            return text_samples([_row_of_trace(value_in(messages), _object_in(rest)) for messages, rest in found])
        logged = _object_in(found[0][0]).get(of.name) if found else None
        if not isinstance(logged, dict):
            return []
        if of.kind == "images":
            load = partial(file_inside, self.path.parent / "media", str(logged.get("file_path")))
            return [ImageSample(0, str(logged.get("caption") or ""), load)]
        if of.kind == "histogram":
            return histograms_in(logged)
        rows = logged.get("_value")
        return text_samples([row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else [])


def _object_in(text: bytes | None) -> dict[str, Any]:
    return object_in(text or b"") or {}


def _row_of_trace(messages: object, metadata: dict[str, Any]) -> dict[str, Any]:
    """The prompt is all that comes before the model's first reply."""
    listed = messages if isinstance(messages, list) else []
    replies = (place for place, turn in enumerate(turns_in(listed, "")) if turn.is_reply)
    first_reply = next(replies, len(listed))
    return {**metadata, "prompt": listed[:first_reply] or None, "completion": listed[first_reply:] or None}
