"""What `check` prints."""

from collections.abc import Callable
from typing import TextIO

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import number, plural, printable
from trainwatch_core.names.listing import is_routine
from trainwatch_core.postmortem.claims import all_clear, claim_of
from trainwatch_core.postmortem.incident import outcome, story
from trainwatch_core.runs.series import SeriesView
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.stability.verdict.incidents import Incident, headline
from trainwatch_core.watch.views import RunView, Snapshot
from trainwatch_tui import wording
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.printer import LinePrinter
from trainwatch_tui.drawing.sparks import spark_cells
from trainwatch_tui.drawing.table import Filler, Table, TableColumn
from trainwatch_tui.drawing.text import fit, kept_distinct, literal, shortened, widest, width_of, wrap

_MOST_METRICS = 24
_MOST_INCIDENTS = 20
_PIPE_WIDTH = 110
_BATCH_ITEMS, _BATCH_ITEM_WIDTH = 8, 200


def print_report(snapshot: Snapshot) -> None:
    printer = LinePrinter(_PIPE_WIDTH)
    width = printer.layout.width
    if len(snapshot.runs) == 1:
        (run,) = snapshot.runs
        printer.print([*wrap(_heading(run), width), *_metric_lines(run, width), [], *_incident_lines(run, width), []])
        return
    printer.print([*_overview(snapshot, printer.layout).lines(), []])
    for run in snapshot.runs:
        if claim_of(run, run.verdict) != "ok":
            printer.print([*wrap(_heading(run), width), *_incident_lines(run, width), []])
    is_unsure = snapshot.verdict == "ok" and any(claim_of(run, "ok") != "ok" for run in snapshot.runs)
    printer.print(
        [_verdict("unsure" if is_unsure else snapshot.verdict) + literal(f"  the worst of {len(snapshot.runs)} runs")]
    )


def _overview(snapshot: Snapshot, layout: PageLayout) -> Table[RunView]:
    def loss(run: RunView) -> str:
        return number(run.loss.last) if run.loss else ""

    runs = snapshot.runs
    columns: list[TableColumn[RunView]] = [
        TableColumn("verdict", 10, lambda run: _verdict(claim_of(run, run.verdict)), right=False, need=9),
        TableColumn("state", 10, lambda run: [wording.state(run)], right=False, need=4),
        TableColumn("", widest(map(wording.progress, runs)), wording.progress, right=False, need=3),
        TableColumn("loss", 8, loss, need=3),
    ]
    name = TableColumn[RunView]("run", widest(run.name for run in runs), lambda run: run.name)
    return Table(
        runs, name, columns, layout, Filler("", lambda width, run: spark_cells(run.loss, width, "primary"), 24)
    )


def _verdict(level: str) -> Cells:
    return literal(wording.verdict(level), f"strong {wording.ink(level)}")


def _heading(run: RunView) -> Cells:
    facts = [run.format, *([wording.kind(run)] if run.run_kind != "supervised" else []), wording.progress(run)]
    if run.state != "unknown":
        facts.append(f"{run.state} ({run.stop_reason})" if run.stop_reason else run.state)
    if run.ranks:
        facts.append(plural(len(run.ranks), "rank"))
    if run.skipped_lines:
        facts.append(f"{plural(run.skipped_lines, 'line')} skipped")
    return literal(run.name, "strong") + literal("  " + " · ".join(facts), "quiet")


def _metric_lines(run: RunView, width: int) -> list[Cells]:
    telling = [name for name in run.metric_names if not is_routine(name)]
    names = (telling or run.metric_names)[:_MOST_METRICS]
    if not names:
        return []
    spark_width = min(32, width // 4, max(len(run.metrics[name]) for name in names))

    def figure(title: str, read: Callable[[SeriesView], float]) -> TableColumn[str]:
        figures = {name: number(read(run.metrics[name])) for name in names}
        return TableColumn(title, widest([title, *figures.values()]), figures.__getitem__, need=3)

    columns: list[TableColumn[str]] = [
        TableColumn("", spark_width, lambda name: spark_cells(run.metrics[name], spark_width, "primary"), need=3),
        figure("first", lambda series: series.values[0]),
        figure("last", lambda series: series.last),
        figure("min", lambda series: series.low),
        figure("max", lambda series: series.high),
    ]
    room = Table(names, TableColumn[str]("", widest(names), str), columns, PageLayout(width - 2)).columns[0].width
    short = dict(zip(names, kept_distinct(names, room), strict=True))
    lines = list(Table(names, TableColumn[str]("", room, short.__getitem__), columns, PageLayout(width - 2)).lines())
    if left_out := len(run.metric_names) - len(names):
        lines.append(literal(f"{left_out:,} more", "quiet"))
    return [literal("  ") + line for line in lines]


def _incident_lines(run: RunView, width: int) -> list[Cells]:
    grave = [incident for incident in run.incidents if incident.severity != "info"]
    lines = [] if grave else _beside(_verdict(claim_of(run, "ok")), [literal(all_clear(run))], width)
    shown = sorted(grave, key=lambda incident: incident.severity == "critical")[-_MOST_INCIDENTS:]
    for incident in sorted(shown, key=lambda incident: incident.number):
        lines += _beside(_verdict(incident.severity), _paragraphs(incident, run), width)
    if grave and run.all_doubts:
        lines += _beside(_verdict("unsure"), [literal(doubt) for doubt in run.all_doubts], width)
    for remark in (*([f"{run.baseline_gap.words}."] if run.baseline_gap else []), *run.settings_notes):
        lines += wrap(literal(remark, "quiet"), width)
    odd = [incident for incident in run.incidents if incident.severity == "info" and incident.alerts[0].batch]
    if odd and not grave:
        lines += _beside(_verdict("info"), _paragraphs(odd[-1], run), width)
    notes = [alert.kind for alert in run.alerts if alert.severity == "info"]
    also = [plural(len(grave) - len(shown), "more incident")] if len(grave) > len(shown) else []
    also += [plural(notes.count(kind), KINDS[kind].as_note or kind.replace("_", " ")) for kind in dict.fromkeys(notes)]
    if also:
        lines += wrap(literal(f"Also: {', '.join(also)}. --json lists them.", "quiet"), width)
    return lines


def _paragraphs(incident: Incident, run: RunView) -> list[Cells]:
    outcomes = [outcome(alert, run) for alert in incident.alerts]
    if len(set(outcomes)) == 1:
        outcomes[:-1] = [""] * (len(outcomes) - 1)
    paragraphs = [
        literal(message) + literal(f" ({ending})" if ending else "", "quiet")
        for message, ending in zip(story(incident), outcomes, strict=True)
    ]
    if told := next((alert for alert in incident.alerts if alert.batch), None):
        items = [shortened(" ".join(str(item).split()), _BATCH_ITEM_WIDTH) for item in told.batch or ()]
        more = f", and {len(items) - _BATCH_ITEMS:,} more" if len(items) > _BATCH_ITEMS else ""
        paragraphs.append(
            literal(f"The batch of step {told.step:,}: ", "strong") + literal(" | ".join(items[:_BATCH_ITEMS]) + more)
        )
    if note := run.checkpoint_notes.get(incident.number):
        paragraphs.append(literal(note, "strong"))
    return [*paragraphs, literal("→ " + headline(incident.alerts).advice)]


def _beside(label: Cells, paragraphs: list[Cells], width: int) -> list[Cells]:
    margin = width_of(label) + 2
    lines = [line for paragraph in paragraphs for line in wrap(paragraph, width - margin)]
    return [fit([] if place else label, margin) + line for place, line in enumerate(lines)]


class AlertPrinter:
    """Prints each alert when it is raised, when it grows graver and when it ends."""

    def __init__(self, output: TextIO) -> None:
        self._output = output
        self._printed: dict[object, tuple[str, bool]] = {}
        self._last: Snapshot | None = None

    def print_news(self, snapshot: Snapshot) -> None:
        if snapshot is self._last:
            return
        self._last = snapshot
        for run in (run for run in snapshot.runs if not run.loading):
            for alert in (alert for alert in run.alerts if alert.severity != "info"):
                standing = alert.severity, alert.is_open
                if self._printed.get((run.name, alert.identity)) != standing:
                    self._printed[run.name, alert.identity] = standing
                    line = f"{alert.severity.upper()} {run.name}: {alert.message}"
                    line += "" if alert.is_open else f" ({outcome(alert, run)})"
                    line += " (from before the watching began)" if alert.is_old else ""
                    print(printable(line), file=self._output, flush=True)
