"""One HTML file for a colleague. It has no script, and loads nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from importlib import resources
from itertools import count
from pathlib import Path

import jinja2

from trainwatch_core.charts.curves import DrawnCurve
from trainwatch_core.charts.ruler import Ruler
from trainwatch_core.charts.viewport import BY_STEP, Viewport
from trainwatch_core.common.secrets import Masker
from trainwatch_core.common.text import number, plural, printable
from trainwatch_core.common.whole_file import whole_file
from trainwatch_core.compare.charts import ChartOf, chosen_charts, counterpart, marks_of, ruler_of
from trainwatch_core.compare.families import Choices
from trainwatch_core.compare.leaderboard import Leaderboard
from trainwatch_core.compare.sweep import Sweep
from trainwatch_core.compare.triage import cause_of, triage
from trainwatch_core.compare.varied import spelled
from trainwatch_core.postmortem.claims import all_clear, claim_of
from trainwatch_core.postmortem.incident import Postmortem, outcome, postmortem
from trainwatch_core.postmortem.sample_pages import sample_pages
from trainwatch_core.postmortem.svg import SvgChart, figure
from trainwatch_core.stability.alerts import RANK_OF
from trainwatch_core.stability.kinds import KINDS
from trainwatch_core.watch.views import RunView, Snapshot

# These keep the file under 2 MB, whatever the length of the runs.
_RUNS_IN_FULL = 6
_CHARTS_IN_ALL, _INCIDENTS_IN_FULL = 18, 12
_OVERLAYS, _OVERLAID = 3, 8
_WORTH_A_LOG_SCALE = 50  # or one run that diverged flattens all the others
_MOST_SETTINGS, _LONGEST_VALUE = 400, 300
_WIDE, _HALF, _THIRD = (960, 300), (470, 210), (320, 190)


@dataclass(frozen=True)
class _Section:
    run: RunView
    figures: list[SvgChart]
    incidents: list[tuple[Postmortem, list[SvgChart]]]
    incidents_left_out: int


def free_name(folder: Path) -> Path:
    names = (f"trainwatch-report{f'-{number}' if number > 1 else ''}.html" for number in count(1))
    return next(folder / name for name in names if not (folder / name).exists())


def write_report(
    snapshot: Snapshot,
    path: Path,
    charts: Sequence[ChartOf] = (),
    choices: Choices | None = None,
    with_samples: bool = False,
) -> None:
    now = time.time()
    boards = Sweep(snapshot.runs).standings(choices).boards
    overview = triage(snapshot.runs, now)
    winners = [board.entries[0].run for board in boards if board.entries]
    in_trouble = [run for run in overview.runs if run.verdict != "ok"]
    in_full = list(dict.fromkeys([*winners[:1], *in_trouble, *winners]))[:_RUNS_IN_FULL]
    has_several = len(snapshot.runs) > 1
    page = _template().render(
        snapshot=snapshot,
        overview=overview if has_several else None,
        causes=[(run, cause_of(run, now)) for run in overview.in_need],
        boards=[(board, _overlay(board) if place < _OVERLAYS else None) for place, board in enumerate(boards)],
        sections=[_section(run, charts, len(in_full)) for run in in_full],
        samples={run: sample_pages(run) for run in in_full} if with_samples else {},
        others_in_trouble=[run for run in in_trouble if run not in in_full and run not in overview.in_need],
        written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
    )
    with whole_file(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _template() -> jinja2.Template:
    as_text = partial(_as_text, Masker())
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined, finalize=as_text
    )
    environment.filters |= {"number": number, "plural": plural, "whole": "{:,}".format}
    environment.filters["setting"] = lambda value: spelled(value)[:_LONGEST_VALUE]
    environment.globals |= {"claim_of": claim_of, "all_clear": all_clear, "outcome": outcome, "kinds": KINDS}
    environment.globals["most_settings"] = _MOST_SETTINGS
    return environment.from_string((resources.files(__package__) / "report.html").read_text("utf-8"))


def _as_text(masker: Masker, value: object) -> object:
    """Escaping deals with markup. This deals with secrets, and control characters such as those that reverse text."""
    return "\n".join(map(printable, masker.text(value).split("\n"))) if type(value) is str else value


def _view_of(run: RunView) -> Viewport:
    view = Viewport(x=run.x_key or BY_STEP)
    return view if ruler_of(run, view) else Viewport()


def _whole_figure(
    title: str, curves: list[DrawnCurve], run: RunView | None, view: Viewport, size: tuple[int, int]
) -> SvgChart:
    ends = [end for curve in curves if curve.label != "baseline" for end in curve.ruler.extent(curve.series)]
    marks = marks_of(run, curves[-1].ruler) if run else []
    log = True if run and title == run.roles.grad_norm and run.metrics[title].low > 0 else None
    if len(curves) > 2 and min(lows := [curve.series.low for curve in curves]) > 0:
        log = max(curve.series.high for curve in curves) > _WORTH_A_LOG_SCALE * min(lows) or log
    title = title if view.x == BY_STEP else f"{title} by {view.x}"
    return figure(title, curves, marks, view, view.visible((min(ends), max(ends))), size, log)


def _overlay(board: Leaderboard) -> SvgChart | None:
    if board.objective is None or len(board.entries) < 2:
        return None
    view, curves = _view_of(board.entries[0].run), []
    for place, entry in enumerate(board.entries[:_OVERLAID]):
        if (series := board.objective.series_in(entry.run)) and (ruler := ruler_of(entry.run, view)):
            curves.append(DrawnCurve(entry.name, series, f"curve{place}", ruler))
    return _whole_figure(board.objective.metric, curves, None, view, _WIDE) if curves else None


def _section(run: RunView, own_charts: Sequence[ChartOf], sections: int) -> _Section:
    view = _view_of(run)
    figures: list[SvgChart] = []
    for chart in chosen_charts(own_charts, run)[: _CHARTS_IN_ALL // sections]:
        if curves := _curves(run, chart, view):
            figures.append(_whole_figure(chart[0], curves, run, view, _HALF if figures else _WIDE))
    grave = [incident for incident in run.incidents if incident.severity != "info"]
    gravest = sorted(grave, key=lambda incident: -RANK_OF[incident.severity])[: _INCIDENTS_IN_FULL // sections]
    pages = [postmortem(run, incident) for incident in gravest]
    return _Section(run, figures, [(page, _close_ups(run, page)) for page in pages], len(grave) - len(gravest))


def _curves(run: RunView, chart: ChartOf, view: Viewport) -> list[DrawnCurve]:
    ruler = ruler_of(run, view) or Ruler()
    names = run.present(*chart)[:_OVERLAID]
    curves = [
        DrawnCurve(name, run.metrics[name], f"curve{place}", ruler, run.bands.get(name))
        for place, name in enumerate(names)
    ]
    baseline = run.baseline
    if curves and baseline and (name := counterpart(chart[0], run, baseline)) and (own := ruler_of(baseline, view)):
        curves.insert(0, DrawnCurve("baseline", baseline.metrics[name], "abandoned", own))
    return curves


def _close_ups(run: RunView, page: Postmortem) -> list[SvgChart]:
    marks, figures = marks_of(run, Ruler()), []
    for place, name in enumerate(page.metrics):
        log = True if name == run.roles.grad_norm and run.metrics[name].low > 0 else None
        curve = DrawnCurve(name, run.metrics[name], f"curve{place}")
        figures.append(figure(name, [curve], marks, Viewport(), page.span, _THIRD, log))
    return figures
