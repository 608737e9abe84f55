"""The turns of a conversation, each behind a bar in the colour of its speaker."""

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import plural
from trainwatch_core.inspection.training_text.turns import SIDES, Turn
from trainwatch_tui.drawing.text import literal, wrap

MOST_ON_SCREEN = 100_000  # characters of one page
_INKS = {"system": "quiet", "user": "primary", "assistant": "secondary", "tool": "accent"}


def ink_of(turn: Turn) -> str:
    return _INKS.get(SIDES.get(turn.role, ""), "primary")


class TurnDrawer:
    def __init__(self, most: int | None, command: str) -> None:
        """Past `most` characters in all, text is cut, and `command` is named as the way to see the rest."""
        self._room, self._command = most, command

    def body(self, turn: Turn, ink: str, width: int) -> list[Cells]:
        if turn.is_empty and not turn.reasoning:
            return [[("▎ ", ink), ("empty", "warning")]]
        parts = (turn.reasoning, "quiet"), (turn.text, "quiet" if turn.is_system else ""), (turn.extras, "accent")
        return [[("▎ ", ink), *line] for text, own in parts if text for line in self._lines(text, own, width - 2)]

    def block(self, title: str, text: str, ink: str, width: int) -> list[Cells]:
        return [literal(title, f"strong {ink}"), *([("▎ ", ink), *line] for line in self._lines(text, "", width - 2))]

    def _lines(self, text: str, ink: str, width: int) -> list[Cells]:
        shown = text[: self._room]
        self._room = self._room and self._room - len(shown)
        paragraphs = shown.replace("\r\n", "\n").expandtabs(4).split("\n")
        lines = [line for paragraph in paragraphs for line in wrap(literal(paragraph, ink), width)]
        if left_out := len(text) - len(shown):
            more = f"… and {plural(left_out, 'character')}; {self._command} prints all"
            lines += wrap(literal(more, "quiet"), width)
        return lines
