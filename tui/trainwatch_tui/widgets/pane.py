"""What the contents of every tab offer."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

from textual.binding import BindingType

from trainwatch_core.stability.alerts import Alert
from trainwatch_tui.state import ViewState
from trainwatch_tui.widgets.canvas import Canvas
from trainwatch_tui.widgets.layout import Unscrolled


class Pane(Unscrolled):
    """Name it last among a tab's bases, as Textual takes styles from the first alone."""

    HELP_SECTIONS: ClassVar[Mapping[str, Sequence[BindingType]]] = {}  # by title

    @classmethod
    def for_state(cls, state: ViewState) -> Self:
        return cls()

    def take_focus(self) -> None:
        self.focus()

    def update(self) -> None:
        """Arranges its parts for the state as it now is. Called only while it is in front."""

    def keep_up(self) -> None:
        """Called at every change, even behind another tab."""

    def draw_all(self, restyled: bool) -> None:
        self.update()
        for widget in self.walk_children(Canvas, with_self=True):
            if widget.display:
                widget.redraw(restyled)

    def alerts_in_view(self, state: ViewState) -> Sequence[Alert]:
        """Those whose checkpoint a key may open, oldest first."""
        return state.live_run.alerts if state.live_run else ()
