"""Collects rows of keys and values into a batch, and decides what each piece of text means."""

import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from trainwatch_core import names
from trainwatch_core.common import limits
from trainwatch_core.formats.batch import EVALUATION, EVENT, Batch, Column, Event
from trainwatch_core.formats.failures import error_event

FORMAT_VERSION = 1
_NUMBER = re.compile(r"\s*[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)\s*", re.IGNORECASE | re.ASCII)
_FLAGS = {"true": 1.0, "false": 0.0}
_FRACTION = re.compile(r"(\d{1,15})/(\d{1,15})", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,5}) days?, )?(\d{1,5}):(\d\d):(\d\d)", re.ASCII)
_EVENT_FIELDS = ("time", "rank", "run", "total_steps")
LIFE_EVENTS = ("start", "finish", "crash")
# The Recorder's notes, each with the field that tells it from a row of someone's own that has an "event" key.
NOTES: dict[str, tuple[str, type | tuple[type, ...]]] = {
    "batch": ("items", list),
    "nonfinite_output": ("layer", str),
    "config": ("config", dict),
    "memory": ("capacity", (int, float)),
}


def timestamp(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError, OSError):
        return None


class Rows:
    def __init__(self) -> None:
        self._columns: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
        self._runs: dict[str, list[int]] = defaultdict(list)
        self._metric_names: dict[str, list[int]] = defaultdict(list)
        self._events: dict[int, Event] = {}

    def add_number(self, row: int, name: str, value: float) -> None:
        rows, values = self._columns[name]
        rows.append(row)
        values.append(value)

    def has(self, row: int, name: str) -> bool:
        return name in self._columns and self._columns[name][0][-1] == row

    def add_text(self, row: int, name: str, text: str) -> None:
        key = names.plain(name)
        if key == "run":
            self._runs[text].append(row)
        elif _NUMBER.fullmatch(text):
            self.add_number(row, name, float(text))
        elif (flag := _FLAGS.get(text.lower())) is not None:
            self.add_number(row, name, flag)
        elif key in names.MODE_KEYS and names.is_validation(text):
            self.add_number(row, EVALUATION, 1)
        elif key in names.STAGE_KEYS and text:
            self.add_number(row, f"{names.STAGE} {key}", zlib.crc32(names.plain(text).encode()))
        elif key in names.METRIC_NAME_KEYS:
            self._metric_names[text].append(row)
        elif key in names.TIME_KEYS:
            if (seconds := timestamp(text)) is not None:
                self.add_number(row, name, seconds)
        elif key in names.ELAPSED_KEYS and (clock := _CLOCK.fullmatch(text)):
            days, hours, minutes, whole = (int(part or 0) for part in clock.groups())
            self.add_number(row, name, ((days * 24 + hours) * 60 + minutes) * 60 + whole)
        elif ("step" in key or "iter" in key) and (fraction := _FRACTION.fullmatch(text)):
            self.add_number(row, "step", int(fraction[1]))
            if "global" in key or "max" in key:  # any other total may be that of one epoch
                self.add_number(row, "total_steps", int(fraction[2]))

    def add_event(self, row: int, event: Event) -> None:
        self._events[row] = event
        self.add_number(row, EVENT, hash(event))

    def add_object(self, row: int, fields: Mapping[str, Any]) -> None:
        """One parsed JSON object. Raises ValueError, having added nothing, if it nests too deeply."""
        if event := event_in(fields):
            self.add_event(row, event)
            fields = {key: fields[key] for key in _EVENT_FIELDS if key in fields}
        for name, value in flatten(fields).items():
            if type(value) is float and name != "run":
                rows, values = self._columns[name]
                rows.append(row)
                values.append(value)
            elif type(value) is bool:
                self.add_text(row, name, str(value).lower())  # as JSON spells it
            elif type(value) in (int, float, str):
                self.add_text(row, name, str(value))

    def batch(self, size: int, bulk: Mapping[str, Column] | None = None) -> Batch:
        """What was added, merged with columns that were parsed in bulk."""
        batch = Batch(size, events=self._events)
        batch.runs = {name: np.sort(np.array(rows, np.int64)) for name, rows in self._runs.items()}
        for name, column in (bulk or {}).items():
            batch.add(name, column)
        for name, (rows, values) in self._columns.items():
            column = Column(np.array(rows, np.int64), np.array(values, np.float64))
            if rows != sorted(rows):
                order = np.argsort(column.rows, kind="stable")
                column = Column(column.rows[order], column.values[order])
            batch.add(name, column)
        self._spread_long_form(batch)
        return batch

    def _spread_long_form(self, batch: Batch) -> None:
        """In a tidy table, such as our own export, one cell names the metric and another holds its value."""
        key = next((name for name in batch.columns if names.plain(name) == "value"), None)
        if key is None or not self._metric_names:
            return
        column = batch.columns.pop(key)
        unnamed = np.ones(len(column.rows), bool)
        for name, rows in self._metric_names.items():
            named = np.isin(column.rows, rows)
            batch.add(name, column.where(named))
            unnamed &= ~named
        batch.add(key, column.where(unnamed))


def flatten(fields: Mapping[str, Any], prefix: str = "", depth: int = 1) -> Mapping[str, Any]:
    if not prefix and dict not in map(type, fields.values()):
        return fields
    if depth > limits.NESTING:
        raise ValueError("nested too deeply")
    flat: dict[str, Any] = {}
    for key, value in fields.items():
        if type(value) is dict:
            flat.update(flatten(value, f"{prefix}{key}/", depth + 1))
        else:
            flat[prefix + key] = value
    return flat


def event_in(fields: Mapping[str, Any]) -> Event | None:
    kind = fields.get("event")
    if isinstance(kind, str) and kind in NOTES:
        key, expected = NOTES[kind]
        is_note = isinstance(fields.get(key), expected) and not any(map(names.is_loss, fields))
        return Event("note", kind, fields=fields) if is_note else None
    if kind not in LIFE_EVENTS:
        return None
    version = fields.get("trainwatch")
    if isinstance(version, int) and version > FORMAT_VERSION:
        return Event("unreadable", f"written in log format {version}; upgrade trainwatch-tui to read it")
    message = str(fields.get("message") or "")
    if fields.get("stopped") is True:
        return Event("stop", message, fields=fields)
    if kind == "crash":
        error = error_event(message)
        return replace(error, message=message if error.kind == "crash" else error.message, fields=fields)
    return Event("start" if kind == "start" else "finish", message, fields=fields)
