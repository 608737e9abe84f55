"""A one-line box for a filter or a search. It is hidden while it is empty."""

from textual.binding import Binding
from textual.widgets import Input

from trainwatch_tui.widgets.canvas import StateChanged


class FilterBox(Input):
    DEFAULT_CSS = "FilterBox { display: none; height: 1; border: none; padding: 0 1; background: $panel; }"
    BINDINGS = [Binding("escape", "cancel", "Clear filter")]

    def __init__(self, hint: str) -> None:
        super().__init__(placeholder=hint, compact=True)
        self.cursor_blink = False

    def accepts(self, name: str) -> bool:
        return all(word in name.casefold() for word in self.value.casefold().split())

    def begin(self) -> None:
        self._returns_to = self.screen.focused
        self.display = self.can_focus = True
        self.screen.set_focus(self)

    def on_input_changed(self) -> None:
        self.post_message(StateChanged())

    def on_input_submitted(self) -> None:
        self.screen.set_focus(self._returns_to)
        self.display, self.can_focus = bool(self.value), False
        self.post_message(StateChanged())

    def action_cancel(self) -> None:
        self.value = ""
        self.on_input_submitted()
