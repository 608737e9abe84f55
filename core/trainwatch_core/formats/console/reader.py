"""Reads the console text of one run, in order."""

from collections import Counter, defaultdict
from math import isnan, nan

import numpy as np

from trainwatch_core.common.arrays import Ints, Mask
from trainwatch_core.formats.base import BarProgress, ReadOptions
from trainwatch_core.formats.batch import Batch
from trainwatch_core.formats.console.bars import BAR_STEP, BarFollower
from trainwatch_core.formats.console.crash_lines import CrashFinder, CrashLine
from trainwatch_core.formats.console.output import BatchBuilder
from trainwatch_core.formats.console.recurrence import RecurrenceFilter
from trainwatch_core.formats.console.redraws import Redraws, streak_ends, telling_rows
from trainwatch_core.formats.console.report import Layout, LineKind, LineReport
from trainwatch_core.formats.console.report_table import COUNT, ReportTable
from trainwatch_core.formats.console.split_text import SplitText
from trainwatch_core.formats.console.step_guess import StepGuesser
from trainwatch_core.formats.console.tables import Boxes
from trainwatch_core.formats.console.templates import Templates
from trainwatch_core.formats.console.timeline import RankTimeline

_SHORTEST_BULK = 8
_READ_AT_A_STREAK_END = 2  # one at a time, so that all which follows the log knows how it stands


class ConsoleReader:
    """A report passes through `Boxes`, `BarFollower`, `StepGuesser` and `RecurrenceFilter` to a `RankTimeline`.

    Each may make it wait, but goes by the order of the lines alone, so it does not matter how the bytes arrive.
    """

    def __init__(self, templates: Templates, options: ReadOptions) -> None:
        self.output = BatchBuilder(options.step_key)
        self.bars = BarFollower()
        self.guesser = StepGuesser()
        self._timelines: dict[float, RankTimeline] = defaultdict(lambda: RankTimeline(self.output))
        self.timeline = self._timelines[0]  # of the rank that spoke last
        self.unread: Counter[Layout] = Counter()
        self._templates = templates
        self._pattern = options.pattern
        self._crashes = CrashFinder()
        self._redraws = Redraws()
        self._boxes = Boxes(options.step_key)
        self._recurrence = RecurrenceFilter()
        self._is_wiped = False
        self._is_in_prose = False  # from a sentence until the next report

    @property
    def progress(self) -> BarProgress | None:
        """The training bar's count, unless the reports count in another way."""
        bar, axis = self.bars.training, self.timeline.axis
        if bar is None or (axis.has_begun and not (axis.lead and axis.lead.name == BAR_STEP and not axis.lead.offset)):
            return None
        return BarProgress(int(bar.done), int(bar.of) or None)

    def read(self, pieces: SplitText, first_line: int) -> None:
        if self._pattern:
            self._read_by_pattern(pieces, first_line)
            return
        templates, template_of = self._templates.templates_in(pieces)
        clued = np.flatnonzero(np.array([template.has_clue for template in templates])[template_of])
        crashes = self._crashes.find(pieces, clued.tolist(), first_line)
        table = ReportTable(pieces, templates, template_of, first_line)
        self.unread += table.unread
        table.follows_wipe = self._follow_wipes(pieces)[table.pieces]
        self._redraws.judge(table)
        rows = telling_rows(table)
        cuts = np.searchsorted(table.pieces[rows], [crash.piece for crash in crashes], side="right")
        ends = streak_ends(table, rows, cuts).tolist()
        start = 0
        for crash, cut in zip(crashes, cuts.tolist(), strict=True):
            is_own_line = cut > start and table.pieces[rows[cut - 1]] == crash.piece
            is_error = is_own_line and table.layouts[table.layout_of[rows[cut - 1]]].done is None
            self._read_rows(table, rows, ends, start, cut - is_error)
            self._add_crash(crash)
            start = cut
        self._read_rows(table, rows, ends, start, len(rows))

    def glimpse(self, pieces: SplitText) -> None:
        """Look at a bar whose line has yet to end. It will be read again when it has."""
        table = ReportTable(pieces, *self._templates.templates_in(pieces), 0)
        if len(table.pieces) == 1 and table.layouts[0].kind is LineKind.BAR:
            table.follows_wipe[0] = self._is_wiped
            self._take(table.report(0))

    def finish(self) -> None:
        """Pass on all that is waiting, as nothing more is coming."""
        self._pass_on(self.bars.release())
        for report in self.guesser.release():
            self._place(report)
        for timeline in self._timelines.values():
            timeline.finish_evaluation()

    def take_rows(self, run: str | None) -> list[Batch]:
        return self.output.take(run, self.timeline.axis.total_steps)

    def _read_by_pattern(self, pieces: SplitText, first_line: int) -> None:
        assert self._pattern
        for index in range(len(pieces)):
            text, line = pieces.piece(index), first_line + int(pieces.lines[index])
            if match := self._pattern.search(text):
                self.output.add_fields({name: found for name, found in match.groupdict().items() if found}, line)
            elif crash := self._crashes.read(text, index, line):
                self._add_crash(crash)

    def _follow_wipes(self, pieces: SplitText) -> Mask:
        """Whether the last thing drawn before each piece was a wipe."""
        drawn = np.flatnonzero(~pieces.is_empty)
        wipes = np.append(self._is_wiped, pieces.is_wipe[drawn])
        follows = np.zeros(len(pieces), bool)
        follows[drawn], self._is_wiped = wipes[:-1], bool(wipes[-1])
        return follows

    def _read_rows(self, table: ReportTable, rows: Ints, ends: list[int], place: int, stop: int) -> None:
        while place < stop:
            report = table.report(rows[place])
            self._take(report)
            bulk_end = min(ends[place], stop) - _READ_AT_A_STREAK_END
            place += 1
            lead = self.timeline.axis.lead
            if bulk_end - place >= _SHORTEST_BULK and self.timeline.steady is report and lead:
                streak = rows[place:bulk_end]
                self.output.add_many(table, streak, table.counters[COUNT, streak] + lead.offset, report.epoch)
                lead.reports += len(streak)
                place = bulk_end

    def _take(self, report: LineReport) -> None:
        layout = report.layout
        if self._is_in_prose and layout.kind in (LineKind.REPORT, LineKind.HEADING):
            if not (layout.was_read or layout.is_about_training):  # `Step 2:`, or `Total cost: 12.5`
                return
            self._is_in_prose = not (layout.metrics and (layout.was_read or layout.is_plain))
        if layout.kind is LineKind.PROSE:
            self._is_in_prose = self.timeline.axis.has_begun
        elif layout.done is not None and not layout.is_keras:
            report.news = self._redraws.news_in(report)
            self._pass_on(self.bars.see(report))
            if layout.kind is LineKind.REPORT and (report.is_fresh or report.news):
                self._pass_on([*self.bars.release(), report])
        elif layout.is_keras:
            if report.stays and report.done == report.of:  # the draws before it show a running mean
                self._pass_on([report])
        elif layout.kind is LineKind.REPORT:
            self._pass_on(self.bars.add(report))
        elif layout.kind is LineKind.CELL:
            self._boxes.add(report)
        elif layout.kind is LineKind.BORDER:
            self._pass_on(self._boxes.close())
        else:
            if layout.kind is LineKind.OVERFLOW and (progress := self.progress):
                report.count = progress.step
            self._pass_on([report])

    def _pass_on(self, reports: list[LineReport]) -> None:
        for report in reports:
            heading = self.timeline.headings.open
            has_step = bool(self.timeline.axis.lead or (heading and heading.counter))
            for ready in self.guesser.add(report, has_step):
                self._place(ready)

    def _place(self, report: LineReport) -> None:
        if not isnan(report.rank):
            self.timeline = self._timelines[report.rank]
        if report.layout.kind is LineKind.REPORT:
            self._recurrence.add(report, self.timeline)
        elif report.layout.kind is LineKind.HEADING:
            self.timeline.add_heading(report)
        else:
            self._add_overflow(report)

    def _add_overflow(self, report: LineReport) -> None:
        metrics = report.layout.metrics | {"overflow": len(report.values)}
        report.values, report.epoch = [*report.values, 1.0], nan
        axis = self.timeline.axis
        step = axis.step if isnan(report.count) else max(report.count, axis.step)
        self.output.add(report, step, metrics, axis.counts_epochs)

    def _add_crash(self, crash: CrashLine) -> None:
        self.finish()
        self.output.add_event(crash.event, crash.line, crash.rank)
