"""The keys, as the `?` screen and the command palette show them. Both read them from the bindings themselves."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.keys import format_key
from textual.screen import ModalScreen, Screen
from textual.widgets import Static

from trainwatch_tui.drawing.styles import inks_of
from trainwatch_tui.tabs.registry import TABS

_MOUSE = "Wheel zooms, drag pans, click sets the cursor. The footer's keys can be clicked."
_MARKS = "▲ alert   ◆ checkpoint   ↻ restart   ✕ NaN or Inf   ↑ ↓ beyond the axis"


def described(bindings: Iterable[BindingType]) -> Iterator[tuple[str, str, Binding]]:
    """The keys of each binding, as people type them, and what it does."""
    for binding in bindings:
        if isinstance(binding, Binding) and binding.description:
            keys = " ".join("+".join(map(format_key, key.split("+"))) for key in binding.key.split(","))
            yield keys, binding.tooltip or binding.description, binding


def palette_commands(screen: Screen[object], left_out: Sequence[str]) -> Iterator[SystemCommand]:
    """Whatever the keys can do here, each with its key, except the actions that are `left_out`."""
    for node in (screen.focused or screen).ancestors_with_self:
        classes = [each for each in type(node).__mro__ if each.__module__.startswith("trainwatch_tui")]
        bindings = [binding for each in classes for binding in vars(each).get("BINDINGS", ())]
        for keys, words, binding in described(bindings):
            if binding.action not in left_out:
                yield SystemCommand(words, keys, partial(screen.app.run_action, binding.action, node))


class HelpScreen(ModalScreen[None]):
    DEFAULT_CSS = """
    HelpScreen {
        align: center middle;
        VerticalScroll {
            width: 78; max-width: 100%; height: auto; max-height: 100%; padding: 0 1; scrollbar-size-vertical: 1;
            background: $background; border: round $primary; border-subtitle-color: $quiet;
        }
    }
    """
    BINDINGS = [Binding("escape,question_mark,q", "dismiss", "Close")]

    def __init__(self, front: Mapping[str, Sequence[BindingType]], anywhere: Sequence[BindingType]) -> None:
        """The sections of the tab in `front` come first."""
        super().__init__()
        of_tabs = {title: bindings for tab in TABS for title, bindings in tab.pane_class.HELP_SECTIONS.items()}
        self._sections = {**front, "Anywhere": anywhere, **of_tabs}

    def compose(self) -> ComposeResult:
        inks = inks_of(self.app)
        table = Table.grid(padding=(0, 2))
        table.add_column(justify="right", style=inks["curve0"])
        for title, bindings in self._sections.items():
            table.add_row("", Text(title, inks["strong"]))
            for keys, words, _ in described(bindings):
                table.add_row(Text(keys), Text(words))
            if title == "Charts":
                table.add_row("mouse", _MOUSE)
                table.add_row("marks", _MARKS)
            table.add_row()
        with VerticalScroll() as scroll:
            scroll.border_title, scroll.border_subtitle = "Keys", "↑↓ scroll · esc close"
            yield Static(table)
