"""Figures whose names are on another line: columns under a header, and the cells of a box."""

import re
from bisect import bisect_right
from dataclasses import replace

from trainwatch_core.formats.console import labels
from trainwatch_core.formats.console.line import HIDDEN, Line
from trainwatch_core.formats.console.meaning import from_texts
from trainwatch_core.formats.console.report import Layout, LineKind, LineReport

Header = tuple[str, ...]

_LOGGER_PREFIX = re.compile(rf"(?:[^\w{HIDDEN}]*{HIDDEN}(?:\W*{HIDDEN})?(?:.*?\b(?:INFO|DEBUG)\b\]?:?)?)?")
_CELL = re.compile(r"No log|[^\s|│┃]+")
_WIDE_DIVIDER = re.compile(r" ?[|│┃\t][\s|│┃]*|  [\s|│┃]*")
_FIGURE = re.compile(rf"[-+]?\.?\d[\w.:/%+-]*|(?i:nan|inf)|{HIDDEN}+|-+|None|No log|all")
_COLUMN_NAME = re.compile(r"[^\W\d](?:[\w/@().%#-]|[: ](?![-\d]|nan|inf)){0,30}")
_MOST_CELLS_IN_A_BOX = 500


def headers_in(line: Line) -> dict[int, Header]:
    """By their width. A line may be read in two ways, as a space may or may not end a column's name."""
    body = _LOGGER_PREFIX.sub("", line.body, count=1).strip(" |│┃:")
    if not _WIDE_DIVIDER.search(body):
        return {}
    return {
        len(columns): tuple(re.sub(r"[():]", " ", name).strip() for name in columns)
        for columns in (_CELL.findall(body), _WIDE_DIVIDER.split(body))
        if all(map(_COLUMN_NAME.fullmatch, columns)) and any(map(labels.measures_quality, columns))
    }


def cells_in(line: Line) -> list[re.Match[str]]:
    """The cells of a row of bare figures. Any other line has none."""
    start = len(line.body) - len(_LOGGER_PREFIX.sub("", line.body, count=1))
    is_row = line.is_whole and all(_FIGURE.fullmatch(cell[0]) for cell in _CELL.finditer(line.body, start))
    return list(_CELL.finditer(line.body, start)) if is_row else []


def lay_out_row(line: Line, header: Header, step_key: str | None) -> Layout | None:
    """As if the name of its column stood before each figure."""
    cells = cells_in(line)
    starts = [cell.start() for cell in cells]
    texts, previous = [], -1
    for text, (start, _) in zip(line.texts[:-1], line.spans, strict=False):
        column = bisect_right(starts, start) - 1
        texts.append(text if column == previous else f" | {header[column]}: ")
        previous = column
    layout = from_texts([*texts, ""], line.is_whole, step_key)
    if layout is None or layout.kind is not LineKind.REPORT:
        return None
    if cells[0][0] == "all":  # YOLO's result over all classes
        layout.is_evaluation = layout.is_plain = True
    return layout


class Boxes:
    """Makes one report of the cells between two borders, as Stable-Baselines3 prints them."""

    def __init__(self, step_key: str | None) -> None:
        self._step_key = step_key
        self._cells: dict[str, LineReport] = {}
        self._section = ""
        self._layouts: dict[tuple[str, ...], Layout | None] = {}

    def add(self, cell: LineReport) -> None:
        if not cell.layout.metrics:
            self._section = cell.layout.label
        elif len(self._cells) < _MOST_CELLS_IN_A_BOX:
            self._cells[self._section + cell.layout.label] = cell

    def close(self) -> list[LineReport]:
        cells, self._cells, self._section = self._cells, {}, ""
        order = tuple(sorted(cells, key=lambda name: not self._counts(name)))  # counters first, as a line has them
        if order not in self._layouts:
            self._layouts[order] = self._lay_out(order, [cells[name] for name in order])
        if (layout := self._layouts[order]) is None:
            return []
        report = replace(next(iter(cells.values())), layout=layout, values=[cells[name].values[0] for name in order])
        report.take_counters()
        return [report]

    def _counts(self, name: str) -> bool:
        return bool(labels.counter_kind(name.rpartition("/")[2])) or name == self._step_key

    def _lay_out(self, order: tuple[str, ...], cells: list[LineReport]) -> Layout | None:
        # A counter is known without its section: `time/total_timesteps`.
        spoken = [name.rpartition("/")[2] if self._counts(name) and name != self._step_key else name for name in order]
        is_whole = [cell.values[0].is_integer() for cell in cells]
        found = from_texts([*(f" | {name}: " for name in spoken), ""], is_whole, self._step_key)
        if found is None or found.kind is not LineKind.REPORT or not found.has_counter:
            return None  # a box of settings
        for slot, cell in enumerate(cells):
            cell.layout.was_read, cell.layout.step = True, 0 if slot == found.step else None
        metrics = {name: slot for slot, name in enumerate(order) if slot not in (found.step, found.epoch)}
        return replace(found, metrics=metrics, candidates={})
