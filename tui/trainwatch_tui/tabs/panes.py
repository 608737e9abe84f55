"""The contents of each tab. Each is imported and built on first use, so the first frame waits for none."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from textual.binding import BindingType

from trainwatch_core.watch.gpus import GpuReading

if TYPE_CHECKING:
    from trainwatch_tui.files.pane import FilesPane
    from trainwatch_tui.tabs.alerts import Alerts
    from trainwatch_tui.tabs.console import Console
    from trainwatch_tui.tabs.dashboard import Dashboard
    from trainwatch_tui.tabs.layers import Layers
    from trainwatch_tui.tabs.ranks import Ranks
    from trainwatch_tui.tabs.runs import Runs


class Panes:
    def __init__(self, root: Path, gpus: tuple[GpuReading, ...]) -> None:
        self._root = root
        self._gpus = gpus

    def of_the_run(self, tab: str) -> "Dashboard | Alerts | Layers | Runs | Console | Ranks | None":
        """Any but Files, which draws itself."""
        return None if tab == "files" else getattr(self, tab)

    @cached_property
    def dashboard(self) -> "Dashboard":
        from trainwatch_tui.tabs.dashboard import Dashboard

        dashboard = Dashboard()
        dashboard.gpus.history.extend([self._gpus] if self._gpus else [])
        return dashboard

    @cached_property
    def alerts(self) -> "Alerts":
        from trainwatch_tui.tabs.alerts import Alerts

        return Alerts()

    @cached_property
    def layers(self) -> "Layers":
        from trainwatch_tui.tabs.layers import Layers

        return Layers()

    @cached_property
    def runs(self) -> "Runs":
        from trainwatch_tui.tabs.runs import Runs

        return Runs()

    @cached_property
    def files(self) -> "FilesPane":
        from trainwatch_tui.files.pane import FilesPane

        return FilesPane(self._root)

    @cached_property
    def console(self) -> "Console":
        from trainwatch_tui.tabs.console import Console

        return Console()

    @cached_property
    def ranks(self) -> "Ranks":
        from trainwatch_tui.tabs.ranks import Ranks

        return Ranks(classes="framed")


def bindings_by_title() -> dict[str, list[BindingType]]:
    """For the help screen, which needs no tab to be built."""
    from trainwatch_tui.files.pane import FilesPane
    from trainwatch_tui.tabs.alerts import IncidentList
    from trainwatch_tui.tabs.console import Console, ConsoleLines
    from trainwatch_tui.tabs.dashboard import Dashboard
    from trainwatch_tui.tabs.layers import Layers
    from trainwatch_tui.tabs.runs import Runs, RunTable
    from trainwatch_tui.widgets.chart import ChartPane

    return {
        "Charts": [*ChartPane.BINDINGS, *Dashboard.BINDINGS],
        "Alerts": [*IncidentList.BINDINGS],
        "Layers": [*Layers.BINDINGS],
        "Console": [*Console.BINDINGS, *ConsoleLines.BINDINGS],
        "Runs": [*RunTable.BINDINGS, *Runs.BINDINGS],
        "Files": [*FilesPane.BINDINGS],
    }
