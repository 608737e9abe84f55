"""Widgets that Textual never scrolls, which lets a resize be laid out and painted once instead of four times."""

from typing import Protocol, cast

from textual import events
from textual.geometry import Size
from textual.reactive import Reactive
from textual.screen import Screen
from textual.widget import Widget

from trainwatch_tui.state import ViewState


class _HasState(Protocol):
    state: ViewState


class Unscrolled(Widget):
    virtual_size = Reactive(Size(0, 0), layout=False, repaint=False)

    @property
    def state(self) -> ViewState:
        return cast(_HasState, self.app).state


class Vertical(Unscrolled):
    DEFAULT_CSS = "Vertical { width: 1fr; height: 1fr; layout: vertical; }"


class Horizontal(Unscrolled):
    DEFAULT_CSS = "Horizontal { width: 1fr; height: 1fr; layout: horizontal; }"


class MainScreen(Screen[object]):
    DEFAULT_CSS = "MainScreen { overflow: hidden; & > .pane { height: 1fr; } }"
    virtual_size = Reactive(Size(0, 0), layout=False, repaint=False)

    def on_resize(self, event: events.Resize) -> None:
        if event.size == self.outer_size:  # its own layout tells it once more
            event.stop().prevent_default()
