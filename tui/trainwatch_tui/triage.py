"""The runs that need attention or are running, as lines, for the Runs tab and for `compare`."""

from collections.abc import Sequence
from functools import partial

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import number
from trainwatch_core.compare.triage import cause_of
from trainwatch_core.watch.views import RunView
from trainwatch_tui import wording
from trainwatch_tui.drawing.page import PageLayout, SectionedPage
from trainwatch_tui.drawing.text import fit, kept_distinct, literal, progress_bar, widest, width_of, wrapped

_LINES_A_CAUSE = 2
_BAR = 12


class TriagePage(SectionedPage[RunView]):
    """A name, a state and a cause. It is the name that is cut, and the cause that gets a second line."""

    def __init__(self, runs: Sequence[RunView], now: float, layout: PageLayout) -> None:
        super().__init__()
        names = [run.name for run in runs]
        short = kept_distinct(names, layout.width // 4) if layout.clips else names
        states = [wording.state_and_time(run, now) for run in runs]
        name_width, state_width = widest(short) + 2, max(map(width_of, states), default=0) + 2
        room = max(layout.width // 3, layout.width - name_width - state_width)

        def first_line(run: RunView, name: str, state: Cells, cause: Cells) -> Cells:
            return fit(literal(name, "strong"), name_width) + fit(state, state_width) + (cause or _progress(run))

        for run, name, state in zip(runs, short, states, strict=True):
            ink = "critical" if run.health == "critical" else "warning"
            cause = cause_of(run, now)
            lines = wrapped(cause, room, _LINES_A_CAUSE if layout.clips else None) if cause else []
            first, *more = [literal(line, ink) for line in lines] or [[]]
            self.add_row(run, partial(first_line, run, name, state, first))
            self.add_lines(literal(" " * (name_width + state_width)) + line for line in more)


def _progress(run: RunView) -> Cells:
    bar = [*progress_bar((run.step or 0) / run.total_steps, _BAR), (" ", "")] if run.total_steps else []
    line = bar + literal(wording.progress(run))
    if telling := run.metric_names[:1]:
        line += literal(f"  {telling[0]} {number(run.metrics[telling[0]].last)}", "quiet")
    return line
