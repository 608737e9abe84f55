"""Where the job of the run in front spends its time, or where it is stuck."""

import threading
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.binding import Binding
from textual.message import Message
from textual.screen import ModalScreen

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.text import sentence
from trainwatch_core.processes.profile import Profile, take_profile
from trainwatch_core.processes.writers import job_writing
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.stacks import profile_lines
from trainwatch_tui.drawing.text import literal, wrap
from trainwatch_tui.widgets.page_view import PageView

SECONDS = 5


@dataclass
class ProfileTaken(Message):
    result: Profile | str


class ProfileView(PageView):
    DEFAULT_CLASSES = "framed"
    selectable = False
    result: Profile | str = f"Sampling the job's stacks for {SECONDS} s…"

    def build(self, layout: PageLayout) -> Page:
        if isinstance(self.result, str):
            return Page(wrap(literal(self.result, "quiet"), layout.width))
        return Page(profile_lines(self.result, layout))

    def drawn(self, shown: range) -> None:
        self.frame(literal("Where the time goes", "strong"), literal("↑↓ scroll · esc close", "quiet"))


class ProfileScreen(ModalScreen[None]):
    DEFAULT_CSS = """
    ProfileScreen {
        align: center middle;
        ProfileView {
            width: 110; max-width: 100%; height: 36; max-height: 100%; padding: 0 1; background: $background;
        }
    }
    """
    AUTO_FOCUS = "ProfileView"
    BINDINGS = [Binding("escape,q,w", "dismiss", "Close")]

    def __init__(self, files: frozenset[str]) -> None:
        """The job is the one that writes these."""
        super().__init__()
        self._files = files
        self._view = ProfileView()

    def compose(self) -> ComposeResult:
        yield self._view

    def on_mount(self) -> None:
        threading.Thread(target=self._sample, name="profile", daemon=True).start()

    def _sample(self) -> None:
        try:
            self.post_message(ProfileTaken(take_profile(job_writing(self._files), SECONDS)))
        except TrainwatchError as error:
            self.post_message(ProfileTaken(sentence(str(error))))

    def on_profile_taken(self, message: ProfileTaken) -> None:
        self._view.result = message.result
        self._view.redraw()
