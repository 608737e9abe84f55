"""The Alerts tab: every incident so far, and the page of the selected one."""

from dataclasses import dataclass

from textual.app import ComposeResult
from textual.binding import Binding
from textual.message import Message

from trainwatch_core.charts.raster import Cells
from trainwatch_core.postmortem.claims import all_clear
from trainwatch_core.postmortem.incident import outcome, postmortem, story
from trainwatch_core.stability.alerts import Alert
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.verdict.incidents import Incident, headline
from trainwatch_core.watch.views import RunView
from trainwatch_tui import wording
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.text import fitted, literal, wrap, wrapped
from trainwatch_tui.state import ViewState
from trainwatch_tui.tabs.incident_page import page_lines
from trainwatch_tui.widgets.canvas import Canvas
from trainwatch_tui.widgets.layout import Vertical
from trainwatch_tui.widgets.page_view import PageView
from trainwatch_tui.widgets.pane import Pane
from trainwatch_tui.widgets.row_list import RowList

_WIDE = 110


@dataclass
class JumpRequested(Message):
    alert: Alert
    to_console: bool = False


def _incidents(run: RunView | None) -> list[Incident]:
    """The newest first, and mere notes after all that deserve a look."""
    return sorted(run.incidents[::-1] if run else [], key=lambda incident: incident.severity == "info")


class RecentAlerts(Canvas):
    """The short form, beside the charts."""

    def draw(self, width: int, height: int) -> list[Cells]:
        entries = [
            (alert, words)
            for incident in _incidents(self.state.live_run)[:height]
            for alert, words in zip(incident.alerts, story(incident), strict=True)
            if alert.kind != "overflow_skip"
        ][:height]
        self.frame([("Alerts", "strong")])
        is_roomy = width >= 40 and 3 * len(entries) <= height
        rows: list[Cells] = []
        for alert, words in entries:
            symbol = (wording.SYMBOLS[alert.severity] + " ", alert.severity if alert.is_open else "quiet")
            step, ink = f" {alert.step:,}", "" if alert.is_open else "quiet"
            label = KINDS[alert.kind].label + (f" {alert.metric}" if alert.kind in ("nonfinite", "custom") else "")
            rows.append([symbol, (fitted(label, width - 2 - len(step)), ink), (step, "quiet")])
            if is_roomy:
                rows += [[("  " + line, "quiet")] for line in wrapped(words, width - 2, height // len(entries) - 1)]
        return rows or [[("None so far", "quiet")]]


class IncidentList(RowList):
    BINDINGS = [
        Binding("enter", "open", "Show in charts", tooltip="Jump the charts to the step of this incident"),
        Binding("c", "console", "Console", tooltip="Jump to the line of this incident in the console"),
    ]

    @property
    def incident(self) -> Incident | None:
        incidents = _incidents(self.state.live_run)
        return incidents[min(self.selected, len(incidents) - 1)] if incidents else None

    @property
    def alert(self) -> Alert | None:
        return headline(self.incident.alerts) if self.incident else None

    def draw(self, width: int, height: int) -> list[Cells]:
        run = self.state.live_run
        incidents = _incidents(run)
        identities = [incident.alerts[0].identity for incident in incidents]
        if self.selected:  # new incidents come in at the top, and must not pull the selection away
            self.keep_selection(identities)
        self._row_keys = identities
        shown = self.window(len(incidents), height)
        self.frame([("Incidents", "strong")], self.position(shown))
        if run is None or not incidents:
            return [[(" No alerts so far.", "quiet")]]
        return [self.highlighted(row, _summary(incidents[row], run, width), width) for row in shown]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "console" or bool(self.state.live_run and self.state.live_run.transcript)

    def action_open(self) -> None:
        if self.alert:
            self.post_message(JumpRequested(self.alert))

    def action_console(self) -> None:
        if self.alert:
            self.post_message(JumpRequested(self.alert, to_console=True))


def _summary(incident: Incident, run: RunView, width: int) -> Cells:
    lead = headline(incident.alerts)
    ending = outcome(lead, run)
    ending = f" {ending if width >= _WIDE else ending.partition(' at ')[0]} "
    chain = " → ".join(dict.fromkeys(KINDS[alert.kind].label for alert in incident.alerts))
    step = f"step {min(incident.alerts, key=lambda alert: alert.began).step:,}".ljust(13)
    return [
        (" " + wording.verdict(lead.severity).ljust(12), lead.severity),
        (step, "quiet"),
        (fitted(chain, width - 13 - len(step) - len(ending)), "" if incident.is_open else "quiet"),
        (ending, lead.severity if lead.is_open else "quiet"),
    ]


class IncidentPage(PageView):
    DEFAULT_CSS = "IncidentPage { height: 1fr; padding: 0 1; }"
    selectable = False

    def __init__(self, source: IncidentList) -> None:
        super().__init__(classes="framed")
        self._source = source
        self._title: Cells = []
        self._built_for: object = None

    def build(self, layout: PageLayout) -> Page:
        incident, run = self._source.incident, self.state.live_run
        if incident is None or run is None:
            self._title, self._built_for = [], None
            return Page(wrap(literal(all_clear(run), "quiet"), layout.width) if run else [])
        if (question := (run, incident.number, self.size)) == self._built_for:
            return self.page
        self._built_for = question
        page = postmortem(run, incident)
        self._title = [(KINDS[page.lead.kind].label, f"strong {page.lead.severity}"), (f" in {run.name}", "quiet")]
        return Page(page_lines(page, run, layout.width, self.size.height))

    def drawn(self, shown: range) -> None:
        has_more = len(shown) < self.row_count and not self.has_focus
        self.frame(self._title, [("tab, then ↓ for more", "quiet")] if has_more else self.position(shown))


class Alerts(Vertical, Pane):
    HELP_SECTIONS = {"Alerts": IncidentList.BINDINGS}

    def __init__(self) -> None:
        super().__init__()
        self.list = IncidentList(classes="framed")

    def compose(self) -> ComposeResult:
        yield from (self.list, IncidentPage(self.list))

    def take_focus(self) -> None:
        self.list.focus()

    def on_resize(self) -> None:
        self.update()

    def update(self) -> None:
        count = len(_incidents(self.list.state.live_run))
        self.list.styles.height = 2 + max(1, min(count, self.size.height // 7))
        self.list.refresh_bindings()

    def alerts_in_view(self, state: ViewState) -> list[Alert]:
        return [self.list.alert] if self.list.alert else []
