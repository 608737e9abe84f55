"""Remembers what each shape of line means, so that it is worked out only once."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from trainwatch_core.common.arrays import Ints
from trainwatch_core.formats.console.line import Line, lines_in
from trainwatch_core.formats.console.meaning import lay_out, with_frame
from trainwatch_core.formats.console.report import Layout, LineKind
from trainwatch_core.formats.console.split_text import SplitText, join_thousands
from trainwatch_core.formats.console.tables import Header, cells_in, headers_in, lay_out_row
from trainwatch_core.formats.crashes import has_clue
from trainwatch_core.formats.transcript import Marked

_MOST_REMEMBERED = 30_000  # generated text has a new shape in every line
_LONGEST_REMEMBERED = 4_000
_PROSE = Layout(LineKind.PROSE), np.zeros((0, 2), np.int64)


@dataclass(frozen=True, eq=False)
class Template:
    """What the pieces with one skeleton have in common. A shape has many: `1e-4`, `0.1` and `nan` all differ."""

    parts: list[tuple[Layout, Ints]]  # each with where its slots start and end in the skeleton
    headers: dict[int, Header]  # if it is the header of a table
    width: int  # if it is a row of bare figures
    has_clue: bool  # it may tell how the job ended


class Templates:
    def __init__(self, step_key: str | None) -> None:
        self._step_key = step_key
        self._templates: dict[Hashable, Template] = {}
        self._layouts: dict[Hashable, Layout] = {}  # by shape and header
        self._row_layouts: dict[Hashable, Layout] = {}  # the latest of each shape, for the marks
        self._headers: dict[int, Header] = {}  # the latest of each width

    def templates_in(self, pieces: SplitText) -> tuple[list[Template], Ints]:
        """The distinct templates, and which of them each piece has. A row has one for each header that it is under."""
        templates, template_of = self._distinct(pieces, pieces.skeletons, {})
        is_in_table = np.array([bool(template.headers or template.width) for template in templates])
        above: dict[int, Header] = {}
        for index in np.flatnonzero(is_in_table[template_of]).tolist():
            template = templates[template_of[index]]
            self._headers.update(template.headers)
            if header := self._headers.get(template.width):
                above[index] = header
        if not above:
            return templates, template_of
        keys = [(key, above[index]) if index in above else key for index, key in enumerate(pieces.skeletons)]
        return self._distinct(pieces, keys, above)

    def _distinct(
        self, pieces: SplitText, keys: Sequence[Hashable], above: dict[int, Header]
    ) -> tuple[list[Template], Ints]:
        firsts: dict[Hashable, int] = {}
        first_of_each = np.fromiter(map(firsts.setdefault, keys, range(len(keys))), np.int64, len(keys))
        numbering = np.zeros(len(keys), np.int64)
        numbering[list(firsts.values())] = np.arange(len(firsts))
        found = [self._templates.get(key) or self._learn(key, pieces, at, above.get(at)) for key, at in firsts.items()]
        return found, numbering[first_of_each]

    def _learn(self, key: Hashable, pieces: SplitText, index: int, header: Header | None) -> Template:
        skeleton, text = pieces.skeletons[index], pieces.joined_piece(index)
        lines = lines_in(text)
        parts = [_PROSE] if lines[-1].is_prose else []
        for line in lines:
            if layout := self._layout_of(line, header if line is lines[0] else None):
                parts.append((layout, pieces.in_skeleton(index, _byte_offsets(line, text))))
        template = Template(parts, headers_in(lines[-1]), len(cells_in(lines[0])), has_clue(text))
        if len(self._templates) >= _MOST_REMEMBERED:
            self._templates.clear()
        if any(part is not _PROSE for part in parts) or len(skeleton) <= _LONGEST_REMEMBERED:
            self._templates[key] = template
        return template

    def _layout_of(self, line: Line, header: Header | None) -> Layout | None:
        key = line.shape, header
        if layout := self._layouts.get(key):
            return layout
        if row := lay_out_row(line, header, self._step_key) if header else None:
            self._row_layouts[line.shape] = row
        layout = with_frame(row or lay_out(line, self._step_key), line, self._step_key)
        if len(self._layouts) >= _MOST_REMEMBERED:
            self._layouts = {key: kept for key, kept in self._layouts.items() if kept.was_read}
        return layout and self._layouts.setdefault(key, layout)

    def marks_in(self, text: str) -> list[Marked]:
        """What was taken from a line like this one. It changes nothing, so the screen's thread may ask."""
        marks = []
        for line in lines_in(join_thousands(text.encode()).decode()):
            layout = self._row_layouts.get(line.shape) or self._layouts.get((line.shape, None))
            if layout is None or not layout.was_read:
                continue
            counters = {layout.step, layout.epoch, layout.done if layout.kind is LineKind.BAR else None}
            for slot, (start, end) in enumerate(line.spans):
                if slot in counters:
                    marks.append(Marked(start, end, "step"))
                elif slot in layout.metrics.values():
                    marks.append(Marked(start, end, "metric"))
        return sorted(marks)


def _byte_offsets(line: Line, text: str) -> Ints:
    spans = np.array(line.spans, np.int64).reshape(-1, 2)
    if text.isascii():
        return spans
    offsets = [len(text[:place].encode(errors="surrogateescape")) for place in spans.ravel().tolist()]
    return np.array(offsets, np.int64).reshape(-1, 2)
