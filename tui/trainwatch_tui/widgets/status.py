"""The lines that are always visible: is it alive, how far is it, is it healthy."""

import time
from collections.abc import Callable

from rich.cells import cell_len

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import duration, plural, printable
from trainwatch_core.postmortem.claims import Claim, all_clear, claim_of, claim_of_all
from trainwatch_core.watch.views import RunView
from trainwatch_tui import wording
from trainwatch_tui.drawing.text import fitted, progress_bar, width_of, wrapped
from trainwatch_tui.widgets.canvas import Canvas


class StatusBar(Canvas):
    DEFAULT_CSS = "StatusBar { height: 1; padding: 0 1; background: $panel; }"

    def __init__(self, label: str, clock: Callable[[], float] = time.time) -> None:
        super().__init__()
        self._label = label
        self._clock = clock

    def draw(self, width: int, height: int) -> list[Cells]:
        run = None if self.state.shows_project else self.state.live_run
        loaded = self.state.latest.loaded
        right: Cells = [(" PAUSED ", "warning-badge"), (" ", "")] if self.state.frozen else []
        if loaded is not None:
            right += [("reading ", "quiet"), *progress_bar(loaded, 10), (f" {loaded:.0%}", "quiet")]
        elif run and (run.last_write or run.state != "unknown"):
            is_unknown = run.state == "unknown"
            right.append(("○ last write", "quiet") if is_unknown else wording.state(run))
            if run.last_write:
                right.append((f"{'' if is_unknown else ' ·'} {duration(self._clock() - run.last_write)} ago", "quiet"))
        room = width - width_of(right) - 1
        left = self._progress(run, room) if run else [(fitted(self._label, max(0, room)).rstrip(), "strong")]
        return [[*left, (" " * max(1, width - width_of(left) - width_of(right)), ""), *right]]

    def _progress(self, run: RunView, room: int) -> Cells:
        """The name and the bar give way to the figures, and the figures to the step."""
        share = min(1, run.step / run.total_steps) if run.total_steps and run.step is not None else None
        if run.state == "finished" and run.total_steps and run.step == run.total_steps - 1:  # it counts from 0
            share = 1
        figures = [f" {int(share * 100)}%"] if share is not None else []
        figures += [f"  {wording.rate(run.rate)}"] if run.rate and run.rate > 0 and not run.has_ended else []
        figures += [f"  ETA {duration(run.seconds_left)}"] if run.seconds_left is not None else []
        figures += [f"  {wording.kind(run)}"] if run.run_kind != "supervised" else []
        figures += [f"  {run.stop_reason}"] if run.stop_reason else []
        step = f"  {wording.progress(run)}"
        while figures and len(step) + sum(map(cell_len, figures)) + 4 > room:
            figures.pop(min(1, len(figures) - 1))
        room -= len(step) + sum(map(cell_len, figures))
        name = fitted(run.name, min(cell_len(printable(run.name)), max(room - 12, min(room, 14))), keep_end=True)
        length = min(30, room - cell_len(name) - 2)
        drawn = [(" ", ""), *progress_bar(share, length)] if share is not None and length >= 4 else []
        return [(name, "strong"), (step, ""), *drawn, (printable("".join(figures)), "quiet")]


class Banner(Canvas):
    DEFAULT_CSS = "Banner { height: 1; padding: 0 1; }"

    def draw(self, width: int, height: int) -> list[Cells]:
        run, notices = self.state.live_run, list(self.state.latest.notices)
        if run is None:
            self.styles.height = 1
            hint = "Open a log in Files to follow it." if self.state.latest.loaded is None else ""
            return [[(fitted("No run yet." if notices else hint, width), "quiet")]]
        claim: Claim = claim_of(run, run.health)
        reason = self._reason(run)
        ink: str = run.health if run.banner_alert else "quiet"
        if self.state.shows_project:
            triage = self.state.triage
            claim, reason, ink = claim_of_all(triage), f"{plural(len(triage.runs), 'run')}: {triage.counts}.", ""
        badge = f" {wording.verdict(claim)} "
        room = max(1, width - len(badge) - 1)
        lines = wrapped(reason, room, 2 if self.screen.size.height >= 20 else 1)
        rows: list[Cells] = [[(" " * (len(badge) + 1), ""), (fitted(line, room), ink)] for line in lines]
        rows[0][:1] = [(badge, f"{wording.ink(claim)}-badge"), (" ", "")]
        if notices := [*notices, *run.missing_roles]:
            rows.append([(fitted("! " + notices[0], width), "warning")])
        self.styles.height = len(rows)
        return rows

    def _reason(self, run: RunView) -> str:
        alert = run.banner_alert
        parts = (
            [alert.message.removesuffix(".") + ".", run.checkpoint_notes.get(alert.incident, "")]
            if alert
            else [all_clear(run)]
        )
        if run.baseline_gap and not (alert and alert.kind == "behind_baseline"):
            parts.append(f"{run.baseline_gap.words}.")
        if run.skipped_lines and not run.doubts:
            parts.append(f"{plural(run.skipped_lines, 'unreadable line')} skipped.")
        if others := sum(other is not run for other in self.state.triage.in_need):
            parts.append(f"{plural(others, 'other run')} in trouble: see Runs.")
        return " ".join(filter(None, parts))
