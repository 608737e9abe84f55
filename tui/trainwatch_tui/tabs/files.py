"""The Files tab. All of it is in `trainwatch_tui.files`, and needs no run."""

from typing import Self

from trainwatch_tui.files.pane import FilesPane
from trainwatch_tui.state import ViewState
from trainwatch_tui.widgets.pane import Pane


class Files(FilesPane, Pane):
    HELP_SECTIONS = {"Files": FilesPane.BINDINGS}

    @classmethod
    def for_state(cls, state: ViewState) -> Self:
        return cls(state.root, state.tokens)

    def draw_all(self, restyled: bool) -> None:
        """It draws itself, as its reports arrive."""
