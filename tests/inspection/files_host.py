"""The smallest app that can hold the Files tab."""

from textual.app import App

from trainwatch_tui import picture
from trainwatch_tui.drawing.text import plain
from trainwatch_tui.files.pane import FilesPane
from trainwatch_tui.themes import DARK, LIGHT
from trainwatch_tui.widgets.page_view import PageView


class Host(App):
    def __init__(self, root, theme=DARK):
        super().__init__()
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = theme.name
        self.pane = FilesPane(root)
        self.followed = []

    def compose(self):
        yield self.pane

    def on_mount(self):
        self.pane.take_focus()

    def on_files_pane_follow_requested(self, message):
        self.followed.append(message.path)

    @property
    def text(self):
        """The screen, as characters."""
        return "\n".join(strip.text for strip in self.screen._compositor.render_strips())

    @property
    def page(self):
        """All of the open page, on screen or not."""
        return "\n".join(plain(line) for line in self.query_one("#page", PageView).page.lines())


async def settle(pilot, *keys):
    """Presses each key, and waits for the work that it starts."""
    for key in (None, *keys):
        if key:
            await pilot.press(key)
        await picture.settle(pilot)
