"""The line of tabs and the line of keys.

Textual's own tabs and footer have a widget for each word. Styling those was half the work of a start or a resize.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from textual import events
from textual.message import Message

from trainwatch_core.charts.raster import Cells
from trainwatch_tui.drawing.text import width_of
from trainwatch_tui.widgets.canvas import Canvas

TABS = ("dashboard", "alerts", "layers", "runs", "files", "console", "ranks")
_KEYS_ALWAYS_SHOWN = ("help", "quit")


@dataclass(frozen=True)
class _Item:
    cells: Cells
    choose: Callable[[], object]
    tooltip: str | None = None


def _width_of(items: list[_Item], gap: int) -> int:
    return sum(width_of(item.cells) + gap for item in items) - gap


class Bar(Canvas):
    """Items side by side, each of which can be clicked."""

    DEFAULT_CSS = "Bar { height: 1; padding: 0 1; }"

    def __init__(self) -> None:
        super().__init__()
        self._placed: list[tuple[range, _Item]] = []

    def items(self, width: int) -> list[_Item]:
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

    def _item_under(self, event: events.MouseEvent) -> _Item | None:
        column = event.x - self.gutter.left
        return next((item for columns, item in self._placed if column in columns), None)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        item = self._item_under(event)
        self.tooltip = item.tooltip if item else None

    def on_click(self, event: events.Click) -> None:
        if item := self._item_under(event):
            item.choose()


class TabBar(Bar):
    @dataclass
    class Chosen(Message):
        tab: str

    def __init__(self, active: str) -> None:
        super().__init__()
        self.active = active

    @property
    def offered(self) -> list[str]:
        """The tabs that have something to show."""
        run = self.state.live_run
        has_content = {"console": bool(run and run.transcript), "ranks": bool(run and run.ranks)}
        return [tab for tab in TABS if has_content.get(tab, True)]

    def items(self, width: int) -> list[_Item]:
        return [_Item(self._label(tab), partial(self._choose, tab)) for tab in self.offered]

    def _choose(self, tab: str) -> None:
        self.post_message(self.Chosen(tab))

    def _label(self, tab: str) -> Cells:
        key, title = f"{TABS.index(tab) + 1} ", tab.title()
        if count := self._count(tab):
            title += f" ({count})"
        if tab == self.active:
            return [(key + title, "strong underlined primary")]
        return [(key, "frame"), (title, "quiet")]

    def _count(self, tab: str) -> int:
        run, runs = self.state.live_run, self.state.latest.runs
        if tab == "alerts" and run:
            return sum(incident.severity != "info" for incident in run.incidents)
        return len(runs) if tab == "runs" and len(runs) > 1 else 0


class KeyBar(Bar):
    """The main keys of whatever has the focus."""

    DEFAULT_CSS = "KeyBar { dock: bottom; background: $panel; }"

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def items(self, width: int) -> list[_Item]:
        by_action: dict[str, _Item] = {}
        for _, binding, _, tooltip in self.screen.active_bindings.values():
            if binding.show and binding.action not in by_action:
                cells = [(self.app.get_key_display(binding), "strong primary"), (f" {binding.description}", "")]
                by_action[binding.action] = _Item(cells, partial(self.app.simulate_key, binding.key), tooltip or None)
        always = [by_action.pop(action) for action in _KEYS_ALWAYS_SHOWN if action in by_action]
        others = list(by_action.values())
        while others and _width_of(others + always, 1) > width:
            others.pop()
        return others + always
