"""The tabs, in the order of their keys. A new one is a subclass of `Pane`, and an entry in TABS."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name

from trainwatch_tui.state import ViewState
from trainwatch_tui.widgets.pane import Pane


@dataclass(frozen=True)
class Tab:
    name: str  # also that of its module in this package
    class_name: str
    has_content: Callable[[ViewState], bool] = lambda _: True  # otherwise it is not offered
    count: Callable[[ViewState], int] = lambda _: 0  # shown beside its name, unless 0

    @property
    def pane_class(self) -> type[Pane]:
        """Imported on first use, so the first frame waits for no tab."""
        found: type[Pane] = resolve_name(f"{__package__}.{self.name}:{self.class_name}")
        return found


def _incident_count(state: ViewState) -> int:
    return sum(incident.severity != "info" for incident in state.live_run.incidents) if state.live_run else 0


def _run_count(state: ViewState) -> int:
    return len(state.latest.runs) if len(state.latest.runs) > 1 else 0


TABS = (
    Tab("dashboard", "Dashboard"),
    Tab("alerts", "Alerts", count=_incident_count),
    Tab("layers", "Layers"),
    Tab("runs", "Runs", count=_run_count),
    Tab("files", "Files"),
    Tab("console", "Console", has_content=lambda state: bool(state.live_run and state.live_run.transcript)),
    Tab("ranks", "Ranks", has_content=lambda state: bool(state.live_run and state.live_run.ranks)),
    Tab("samples", "SamplesPane", has_content=lambda state: bool(state.live_run and state.live_run.has_samples)),
)
