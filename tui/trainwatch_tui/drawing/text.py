"""Lines of text. A line is `Cells`: a list of (text, ink). Users' text is never read as markup.

Whatever takes a plain string makes it printable. Text that goes into a line by hand must pass through `literal`.
"""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import number, printable

_BLOCK_GAP = 4
_WIDEST_NAME = 400


def literal(text: str, ink: str = "") -> Cells:
    return [(printable(text), ink)]


def measured_cells(value: float | None) -> Cells:
    return [] if value is None else literal(number(value), "" if math.isfinite(value) else "critical")


def plain(line: Cells) -> str:
    return "".join(text for text, _ in line)


def width_of(line: Cells) -> int:
    return sum(cell_len(text) for text, _ in line)


def widest(names: Iterable[str], least: int = 0) -> int:
    lengths = (len(name) if name.isascii() and name.isprintable() else cell_len(printable(name)) for name in names)
    return max(least, min(_WIDEST_NAME, max(lengths, default=0)))


def shortened(text: str, width: int, keep_end: bool = False) -> str:
    """At most `width` cells. Names that share a prefix keep their end."""
    text = printable(text)
    if cell_len(text) <= width:
        return text
    if width < 2:
        return set_cell_size(text, max(0, width))
    if not keep_end:
        return set_cell_size(text, width - 1) + "…"
    text = text[-width:]
    while cell_len(text) > width - 1:
        text = text[1:]
    return "…" + text


def tail(name: str, width: int) -> str:
    return shortened(name, width, keep_end=True)


def kept_distinct(names: Sequence[str], width: int) -> list[str]:
    """Each name in at most `width` cells. Those that would end alike keep what tells them apart."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        alike.setdefault(tail(name, width), []).append(name)
    short: dict[str, str] = {}
    for ending, group in alike.items():
        short |= _told_apart(group, width) if len(group) > 1 else {group[0]: ending}
    return [short[name] for name in names]


def _told_apart(names: list[str], width: int) -> dict[str, str]:
    shared = os.path.commonprefix(names)  # noqa: RUF071
    start = max(shared.rfind(separator) for separator in "/._- ") + 1
    if len(shared) - start > width // 3:
        start = len(shared)
    shared_end = len(os.path.commonprefix([name[::-1] for name in names]))  # noqa: RUF071
    short = {}
    for name in names:
        telling = ("…" if start else "") + name[start : max(start + 1, len(name) - shared_end + 1)]
        head = shortened(telling, width)
        room = width - cell_len(head)
        short[name] = head + tail(name[len(name) - shared_end + 1 :], room) if room > 1 else head
    return short


def fitted(text: str, width: int, keep_end: bool = False) -> str:
    """Exactly `width` cells."""
    return set_cell_size(shortened(text, width, keep_end), max(0, width))


def cropped(line: Cells, start: int, stop: int) -> Cells:
    """The cells from `start` to `stop`. Half of a wide character becomes a space."""
    kept, edge = [], 0
    for text, ink in line:
        left, edge = edge, edge + cell_len(text)
        if edge <= start or left >= stop:
            continue
        if edge > stop:
            text = set_cell_size(text, stop - left)
        if left < start:
            text = set_cell_size(text[::-1], min(edge, stop) - start)[::-1]
        kept.append((text, ink))
    return kept


def fit(line: Cells, width: int, right: bool = False) -> Cells:
    """Exactly `width` cells: padded, or cut with an ellipsis."""
    spare = width - width_of(line)
    if spare >= 0:
        padding = [(" " * spare, "")]
        return padding + line if right else line + padding
    if width < 1:
        return []
    kept = cropped(line, 0, width - 1)
    return [*kept, ("…", (kept or line)[-1][1])]


def inked(line: Cells, extra: str, width: int = 0) -> Cells:
    """With one more ink over each cell, such as a background, and padded to `width`."""
    return [(text, f"{ink} {extra}") for text, ink in [*line, (" " * (width - width_of(line)), "")]]


def joined(separator: Cells, lines: Iterable[Cells]) -> Cells:
    return [cell for line in lines for cell in (*separator, *line)][len(separator) :]


def matches_inked(text: str, inks: Mapping[str, str]) -> Cells:
    """Users' text, in which the matches of each regular expression have its ink. Later patterns win."""
    text = printable(text)
    spans = [(*match.span(), ink) for pattern, ink in inks.items() for match in re.finditer(pattern, text)]
    return spans_inked(text, spans)


def spans_inked(text: str, spans: Iterable[tuple[int, int, str]], otherwise: str = "") -> Cells:
    """Users' text, in which the characters from each start to its end have its ink. Later spans win."""
    each = [otherwise] * len(text)
    for start, end, ink in spans:
        each[start:end] = [ink] * len(each[start:end])
    runs = itertools.groupby(zip(text, each, strict=True), key=lambda pair: pair[1])
    return [(printable("".join(character for character, _ in run)), ink) for ink, run in runs]


def wrap(line: Cells, width: int, hang: int = 0) -> list[Cells]:
    """Breaks between words where it can. Later lines are indented by `hang` cells."""
    if width_of(line) <= width:
        return [line]
    text, start = plain(line), 0
    lines: list[Cells] = []
    while start < len(text):
        indent = hang if lines else 0
        room = max(2, width - indent)
        head = chop_cells(text[start : start + 2 * room], room)[0]
        ends_a_word = text[start + len(head) : start + len(head) + 1] in ("", " ")
        if not ends_a_word and " " in head[2:]:
            head = head[: head.rindex(" ")]
        lines.append([(" " * indent, ""), *_characters(line, start, start + len(head.rstrip()))])
        start += len(head)
        start += text.startswith(" ", start)
    return lines


def _characters(line: Cells, start: int, stop: int) -> Cells:
    kept, offset = [], 0
    for text, ink in line:
        if offset < stop and start < offset + len(text):
            kept.append((text[max(0, start - offset) : stop - offset], ink))
        offset += len(text)
    return kept


def wrapped(text: str, width: int, most: int | None = None) -> list[str]:
    """Users' text in lines of `width` cells. The last of `most` lines ends in an ellipsis if there is more."""
    lines = [plain(line) for line in wrap(literal(text), width)]
    if most is None or len(lines) <= most:
        return lines
    return [*lines[: most - 1], fitted(" ".join(lines[most - 1 :]), width)][:most]


def flow(items: Iterable[Cells], width: int, separator: Cells) -> list[Cells]:
    """Items side by side, broken between items and never inside one that fits a line."""
    lines: list[Cells] = []
    for item in items:
        if lines and width_of(lines[-1] + separator + item) <= width:
            lines[-1] = lines[-1] + separator + item
        else:
            lines += wrap(item, width, hang=2)
    return lines


def labelled(pairs: Iterable[tuple[str, str]], width: int) -> list[Cells]:
    """Quiet labels, each with its value, as many on a line as fit."""
    items = (literal(f"{label} ", "quiet") + literal(value[:600]) for label, value in pairs)
    return flow(items, width, literal("   "))


def side_by_side(blocks: Sequence[Sequence[Cells]], width: int) -> list[Cells]:
    """Blocks that are each `width` wide."""
    rows = itertools.zip_longest(*blocks, fillvalue=None)
    return [joined(literal(" " * _BLOCK_GAP), (fit(line or [], width) for line in row)) for row in rows]


def block_width(width: int, blocks: int) -> int:
    """How wide each may be for `side_by_side` to fill `width`."""
    return (width - _BLOCK_GAP * (blocks - 1)) // blocks


def stacked(*blocks: Sequence[Cells]) -> list[Cells]:
    """With an empty line between those that have content."""
    return [line for block in blocks if block for line in ([], *block)][1:]


def bar(share: float, width: int, ink: str) -> Cells:
    """Up to `width` cells. Any share above zero shows."""
    halves = max(share > 0, round(min(1.0, share) * width * 2))
    return [("━" * (halves // 2) + "╸" * (halves % 2), ink)]


def progress_bar(share: float, width: int) -> Cells:
    done = bar(share, width, "primary")
    return [*done, ("─" * (width - width_of(done)), "frame")]
