"""The line of tabs, which builds each tab's pane on first use and brings it to the front."""

from functools import partial

from textual.message import Message

from trainwatch_core.charts.raster import Cells
from trainwatch_tui.tabs.registry import TABS, Tab
from trainwatch_tui.widgets.bars import BarItem, ClickableBar
from trainwatch_tui.widgets.pane import Pane


class TabBar(ClickableBar):
    class Switched(Message):
        """Another tab has come to the front."""

    def __init__(self, active: str) -> None:
        super().__init__()
        self.active = active
        self._panes: dict[str, Pane] = {}

    @property
    def offered(self) -> list[str]:
        return [tab.name for tab in TABS if tab.has_content(self.state)]

    def pane(self, name: str) -> Pane:
        if name not in self._panes:
            tab = next(tab for tab in TABS if tab.name == name)
            self._panes[name] = tab.pane_class.for_state(self.state).add_class("pane")
        return self._panes[name]

    async def show(self, name: str) -> None:
        """Does nothing for a tab that is not offered, or is in front already."""
        if name not in self.offered or (name == self.active and self.pane(name).is_mounted):
            return
        pane = self.pane(name)
        with self.app.batch_update():
            self.screen.set_focus(None)
            if not pane.is_mounted:
                await self.screen.mount(pane)
            for other in self._panes.values():
                other.display = other is pane
            self.active = name
            self.state.is_at_home = name == "runs"
            self.post_message(self.Switched())
            self.draw_all()
            pane.take_focus()

    def draw_all(self, restyled: bool = False) -> None:
        """This line, and the tab in front."""
        for pane in self._panes.values():
            pane.keep_up()
        self.redraw(restyled)
        if (front := self.pane(self.active)).is_mounted:
            front.draw_all(restyled)

    def items(self, width: int) -> list[BarItem]:
        return [
            BarItem(self._label(key, tab), partial(self.app.call_later, self.show, tab.name))
            for key, tab in enumerate(TABS, 1)
            if tab.has_content(self.state)
        ]

    def _label(self, key: int, tab: Tab) -> Cells:
        count = tab.count(self.state)
        title = tab.name.title() + (f" ({count})" if count else "")
        if tab.name == self.active:
            return [(f"{key} {title}", "strong underlined primary")]
        return [(f"{key} ", "frame"), (title, "quiet")]
