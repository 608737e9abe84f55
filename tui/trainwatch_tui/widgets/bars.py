"""Lines of items that can be clicked, such as the keys.

Textual's own tabs and footer have a widget for each word. Styling those was half the work of a start or a resize.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from textual import events

from trainwatch_core.charts.raster import Cells
from trainwatch_tui.drawing.text import width_of
from trainwatch_tui.widgets.canvas import Canvas

_KEYS_ALWAYS_SHOWN = ("help", "quit")


@dataclass(frozen=True)
class BarItem:
    cells: Cells
    choose: Callable[[], object]
    tooltip: str | None = None


def _width_of(items: list[BarItem], gap: int) -> int:
    return sum(width_of(item.cells) + gap for item in items) - gap


class ClickableBar(Canvas):
    """Items side by side, each of which can be clicked."""

    DEFAULT_CSS = "ClickableBar { height: 1; padding: 0 1; }"

    def __init__(self) -> None:
        super().__init__()
        self._placed: list[tuple[range, BarItem]] = []

    def items(self, width: int) -> list[BarItem]:
        raise NotImplementedError

    def draw(self, width: int, height: int) -> list[Cells]:
        items = self.items(width)
        gap = " " * (2 if _width_of(items, 2) <= width else 1)
        line: Cells = []
        self._placed = []
        for item in items:
            start = width_of(line)
            self._placed.append((range(start, start + width_of(item.cells)), item))
            line += [*item.cells, (gap, "")]
        return [line]

    def _item_under(self, event: events.MouseEvent) -> BarItem | None:
        column = event.x - self.gutter.left
        return next((item for columns, item in self._placed if column in columns), None)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        item = self._item_under(event)
        self.tooltip = item.tooltip if item else None

    def on_click(self, event: events.Click) -> None:
        if item := self._item_under(event):
            item.choose()


class KeyBar(ClickableBar):
    """The main keys of whatever has the focus."""

    DEFAULT_CSS = "KeyBar { dock: bottom; background: $panel; }"

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def items(self, width: int) -> list[BarItem]:
        by_action: dict[str, BarItem] = {}
        for _, binding, _, tooltip in self.screen.active_bindings.values():
            if binding.show and binding.action not in by_action:
                cells = [(self.app.get_key_display(binding), "strong primary"), (f" {binding.description}", "")]
                by_action[binding.action] = BarItem(cells, partial(self.app.simulate_key, binding.key), tooltip or None)
        always = [by_action.pop(action) for action in _KEYS_ALWAYS_SHOWN if action in by_action]
        others = list(by_action.values())
        while others and _width_of(others + always, 1) > width:
            others.pop()
        return others + always
