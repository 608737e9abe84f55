"""Figures whose names are on another line: columns under a header, and the cells of a box."""

import re
from bisect import bisect_right
from dataclasses import replace

from trainwatch_core import names
from trainwatch_core.formats.console import labels
from trainwatch_core.formats.console.layout import Kind, Layout
from trainwatch_core.formats.console.line import HIDDEN, Line
from trainwatch_core.formats.console.meaning import from_texts
from trainwatch_core.formats.console.report import Report

_CELL = re.compile(r"No log|[^\s|│┃]+")
_WIDE_DIVIDER = re.compile(r" ?[|│┃\t][\s|│┃]*|  [\s|│┃]*")
_FIGURE = re.compile(rf"[-+]?\.?\d[\w.:/%+-]*|(?i:nan|inf)|{HIDDEN}+|-+|None|No log|all")
_COLUMN_NAME = re.compile(r"[^\W\d][\w/@().%#: -]{0,30}")
_FEWEST_COLUMNS = 2
_MOST_CELLS_IN_A_BOX = 500


class Headers:
    """Remembers the latest header of each width, for the lines of bare figures that follow."""

    def __init__(self, step_key: str | None) -> None:
        self._step_key = step_key
        self._by_width: dict[int, list[str]] = {}

    def note(self, line: Line) -> None:
        body = _after_prefix(line.body).strip(" |│┃:")
        if line.is_whole or not _WIDE_DIVIDER.search(body):
            return
        for columns in (_CELL.findall(body), _WIDE_DIVIDER.split(body)):
            is_telling = any(names.is_loss(name) or name.startswith("mAP") for name in columns)
            if is_telling and len(columns) >= _FEWEST_COLUMNS and all(map(_COLUMN_NAME.fullmatch, columns)):
                self._by_width[len(columns)] = [re.sub(r"[():]", " ", name).strip() for name in columns]

    def lay_out(self, line: Line) -> Layout | None:
        if not self._by_width or not line.is_whole:
            return None
        cells = list(_CELL.finditer(line.body, len(line.body) - len(_after_prefix(line.body))))
        columns = self._by_width.get(len(cells))
        if not columns or not all(_FIGURE.fullmatch(cell[0]) for cell in cells):
            return None
        starts = [cell.start() for cell in cells]
        texts, position, previous = [], 0, -1
        for text, (start, end) in zip(line.texts[:-1], line.spans, strict=False):
            position += len(text)
            column = bisect_right(starts, position) - 1
            texts.append(text if column == previous else f" | {columns[column]}: ")
            position, previous = position + end - start, column
        layout = from_texts([*texts, ""], line.is_whole, self._step_key)
        if layout is None or layout.kind is not Kind.REPORT:
            return None
        if cells[0][0] == "all":  # YOLO's result over all classes
            layout.is_evaluation = layout.is_plain = True
        return layout


def _after_prefix(body: str) -> str:
    return re.sub(rf"^[^\w{HIDDEN}]*{HIDDEN}(?:\W*{HIDDEN})?(?:.*?\b(?:INFO|DEBUG)\b\]?:?)?", "", body)


class Boxes:
    """Makes one report of the cells between two borders, as Stable-Baselines3 prints them."""

    def __init__(self, step_key: str | None) -> None:
        self._step_key = step_key
        self._cells: dict[str, Report] = {}
        self._section = ""
        self._layouts: dict[tuple[str, ...], Layout | None] = {}

    def add(self, cell: Report) -> None:
        if not cell.layout.metrics:
            self._section = cell.layout.label
        elif len(self._cells) < _MOST_CELLS_IN_A_BOX:
            self._cells[self._section + cell.layout.label] = cell

    def close(self) -> Report | None:
        cells, self._cells, self._section = self._cells, {}, ""
        if not cells:
            return None
        values = [cell.values[0] for cell in cells.values()]
        if (key := tuple(cells)) not in self._layouts:
            self._layouts[key] = self._lay_out(cells)
        layout = self._layouts[key]
        if layout is None:
            return None
        first = next(iter(cells.values()))
        report = replace(first, layout=layout, values=values)
        report.take_counters()
        return report

    def _lay_out(self, cells: dict[str, Report]) -> Layout | None:
        # Counters go first, where a line would have them.
        order = sorted(range(len(cells)), key=lambda slot: not _counts(list(cells)[slot], self._step_key))
        all_names, all_cells = list(cells), list(cells.values())
        texts = [f" | {_spoken(all_names[slot])}: " for slot in order]
        is_whole = [all_cells[slot].values[0].is_integer() for slot in order]
        found = from_texts([*texts, ""], is_whole, self._step_key)
        if found is None or found.kind is not Kind.REPORT or (found.step is None and found.epoch is None):
            return None  # a box of settings
        step = None if found.step is None else order[found.step]
        epoch = None if found.epoch is None else order[found.epoch]
        metrics = {name: slot for slot, name in enumerate(all_names) if slot not in (step, epoch)}
        for slot, cell in enumerate(all_cells):
            cell.layout.was_read = True
            if slot == step:
                cell.layout.step = 0
        return Layout(metrics=metrics, step=step, epoch=epoch, counter=found.counter, is_plain=found.is_plain)


def _spoken(name: str) -> str:
    """A counter is known without its section: `time/total_timesteps`."""
    leaf = name.rpartition("/")[2]
    return leaf if labels.counter_kind(leaf) else name


def _counts(name: str, step_key: str | None) -> bool:
    return bool(labels.counter_kind(_spoken(name))) or name == step_key
