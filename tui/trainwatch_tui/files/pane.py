"""The Files tab: a tree on the left, and the report on whatever it highlights on the right."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.message import Message

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.common.paths import absolute
from trainwatch_core.inspection.progress import Cancelled, Progress
from trainwatch_core.inspection.tables.table import Z_THRESHOLD, TableReport
from trainwatch_core.inspection.training_text.token_options import NO_TOKENS, TokenOptions
from trainwatch_tui.files import loading
from trainwatch_tui.files.file_tree import FileTree
from trainwatch_tui.files.loading import Notice, RowChoice, Shown
from trainwatch_tui.files.report_panel import ReportPanel
from trainwatch_tui.widgets.layout import Horizontal

Work = Callable[[Progress], Iterator[Shown]]
_SETTLE_SECONDS = 0.08  # holding an arrow key opens only the file that it stops on


@dataclass(eq=False)
class _Job:
    path: Path
    doing: str
    is_new: bool  # its first result replaces the report, rather than adding to it
    cancel: threading.Event


class FilesPane(Horizontal):
    DEFAULT_CSS = """
    FilesPane {
        FileTree { width: 28%; min-width: 12; max-width: 42; }
        ReportPanel { width: 1fr; }
    }
    """
    BINDINGS = [
        Binding("enter", "open", "Open", show=False, tooltip="Unfold a folder, follow a log, or open a row"),
        Binding("v,right_square_bracket", "turn(1)", "Page", key_display="v", tooltip="Next page of the report"),
        Binding(
            "V,left_square_bracket", "turn(-1)", "Previous page", show=False, tooltip="Previous page of the report"
        ),
        Binding("slash", "search", "Search", tooltip="Search a table's cells, or narrow names and lines"),
        Binding("colon", "search(True)", "Go to a row by its number", show=False),
        Binding("n", "step_row(1)", "Next row, while one is open", show=False),
        Binding("N", "step_row(-1)", "Previous row", show=False),
        Binding("s", "scan", "Scan", tooltip="Read every value: statistics, NaN, Inf and faulty rows"),
        Binding("m", "mark", "Diff", tooltip="Mark a model or a data set, then another to compare the two"),
        Binding("t", "take_tokenizer", "Count and show tokens with this model's tokenizer", show=False),
        Binding("plus,equals_sign", "threshold(0.5)", "Raise z", show=False, tooltip="Raise the outlier threshold"),
        Binding("minus", "threshold(-0.5)", "Lower z", show=False, tooltip="Lower the outlier threshold"),
        Binding("r", "reload", "Reload", show=False, tooltip="Read the folders and the file again"),
        Binding("backspace", "go_up", "Parent", show=False, tooltip="Start the tree one folder higher"),
        Binding("escape", "back", "Back", show=False, tooltip="End the search, scan or mark; or return to the tree"),
    ]

    @dataclass
    class FollowRequested(Message):
        path: Path

    @dataclass
    class _Reported(Message, bubble=False):
        job: _Job
        news: Shown | float | None  # a result, how far the job is, or that it has ended

    def __init__(self, root: Path, tokens: TokenOptions = NO_TOKENS, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._path = absolute(root)
        self._tree, self._panel = FileTree(self._path), ReportPanel()
        self._job: _Job | None = None
        self._z_threshold = Z_THRESHOLD
        self._tokens = tokens
        self._enter_is_pending = False

    def compose(self) -> ComposeResult:
        yield self._tree
        yield self._panel

    def on_mount(self) -> None:
        if self._job is None:
            self.reveal(self._path)

    def on_unmount(self) -> None:
        self._cancel()

    def take_focus(self) -> None:
        self._tree.focus()

    def reveal(self, path: Path) -> None:
        """Selects and opens `path`, moving the tree's root if it lies outside."""
        self._tree.go_to(absolute(path))
        self._open(absolute(path))

    def show_diff(self, before: Path, after: Path) -> None:
        before, self._path = absolute(before), absolute(after)
        self._tree.go_to(self._path)
        self._start("comparing", partial(loading.compared, before, self._path))

    def _open(self, path: Path, glance: bool = True, delay: float = 0) -> None:
        self._path = path
        self._start("scanning", partial(loading.opened, path, glance, self._z_threshold, self._tokens), delay=delay)

    def _start(self, doing: str, work: Work, is_new: bool = True, delay: float = 0) -> None:
        self._cancel()
        self._job = _Job(self._path, doing, is_new, threading.Event())
        self._panel.set_status("reading…")
        self.run_worker(partial(self._run, self._job, work, delay), "files", thread=True, exit_on_error=False)

    def _run(self, job: _Job, work: Work, delay: float) -> None:
        def report(news: Shown | float | None) -> None:
            if not job.cancel.is_set():
                self.post_message(self._Reported(job, news))

        try:
            for shown in () if job.cancel.wait(delay) else work(Progress(job.cancel, report)):
                report(shown)
        except Cancelled:
            pass
        except TrainwatchError as error:
            report(Shown(job.path, Notice(str(error).removeprefix(f"{job.path.parent}/"), "error")))
        except Exception as error:  # a fault in a reader must not take the live dashboard down with it
            report(Shown(job.path, Notice(f"{job.path.name}: could not be read: {error!r}", "error")))
        report(None)

    def _cancel(self) -> None:
        if self._job:
            self._job.cancel.set()
        self._job, self._enter_is_pending = None, False

    @on(_Reported)
    def _receive(self, message: _Reported) -> None:
        job, news = message.job, message.news
        if job is not self._job:
            return
        if isinstance(news, Shown):
            self._panel.show(news, job.is_new)
            job.is_new = False
            if self._enter_is_pending:
                self._enter_is_pending = False
                self._enter(news)
        elif news is None:
            self._job = None
            self._show_hint()
        else:
            self._panel.set_status(job.doing, news)

    @on(ReportPanel.PageChanged)
    def _show_hint(self) -> None:
        shown, marked = self._panel.shown, self._tree.marked
        if self._job:
            return
        if marked:
            self._panel.set_status(f"m on another compares it with {marked.name}")
        elif shown and shown.is_log:
            self._panel.set_status("enter follows this log")
        else:
            self._panel.set_status(self._panel.hint or ("s scans every value" if shown and shown.can_scan else ""))

    @on(FileTree.Highlighted)
    def _preview(self, event: FileTree.Highlighted) -> None:
        self._open(event.path, delay=_SETTLE_SECONDS)

    @on(ReportPanel.RowsWanted)
    def _page_in(self) -> None:
        shown = self._panel.shown
        if not self._job and shown and shown.has_more_rows:
            self._start("reading", partial(loading.paged, shown), is_new=False)

    @on(ReportPanel.RowsChosen)
    def _list_rows(self, message: ReportPanel.RowsChosen) -> None:
        if shown := self._settled:
            self._start("searching", partial(loading.listed, shown, message.choice), is_new=False)

    @on(ReportPanel.RowOpened)
    def _examine(self, message: ReportPanel.RowOpened) -> None:
        """Beside any job, so that a scan goes on while rows are read."""

        async def examine(table: TableReport) -> None:
            self._panel.show_row_detail(await asyncio.to_thread(loading.examined, table, message.row, self._tokens))

        if (shown := self._panel.shown) and isinstance(shown.content, TableReport):
            self.run_worker(examine(shown.content), group="row", exclusive=True, exit_on_error=False)

    @property
    def _settled(self) -> Shown | None:
        """What the panel shows, unless that is about to be replaced."""
        return None if self._job and self._job.is_new else self._panel.shown

    def action_open(self) -> None:
        if self._panel.view.has_focus and self._panel.view.page.selectable:
            self._panel.open_line()
        elif self._settled:
            self._enter(self._settled)
        else:
            self._enter_is_pending = True

    def _enter(self, shown: Shown) -> None:
        entry = self._tree.current
        if shown.is_log:
            self.post_message(self.FollowRequested(shown.path))
        elif isinstance(shown.content, Notice) and shown.content.waits_for_enter:
            self._open(shown.path, glance=False)
        elif entry and entry.is_folder and self._tree.has_focus:
            self._tree.action_fold()
        else:
            self._panel.enter()

    def action_turn(self, pages: int) -> None:
        self._panel.turn(pages)

    def action_search(self, asks_for_number: bool = False) -> None:
        self._panel.start_search(asks_for_number)

    def action_step_row(self, rows: int) -> None:
        self._panel.step_row(rows)

    def action_scan(self) -> None:
        if (shown := self._settled) and shown.can_scan:
            self._start("scanning", partial(loading.scanned, shown, self._z_threshold, self._tokens), is_new=False)

    def action_threshold(self, step: float) -> None:
        if (shown := self._settled) and isinstance(shown.content, TableReport) and not shown.can_scan:
            self._z_threshold = max(0.5, self._z_threshold + step)
            self._start("scanning", partial(loading.scanned, shown, self._z_threshold, self._tokens), is_new=False)

    def action_mark(self) -> None:
        marked = self._tree.marked
        self._tree.marked = None if marked else self._path
        self._tree.redraw()
        if marked and marked != self._path:
            self.show_diff(marked, self._path)
        else:
            self._show_hint()

    async def action_take_tokenizer(self) -> None:
        """Pressed anywhere else, the key drops the tokenizer."""
        folder = self._path if self._tree.current and self._tree.current.is_folder else self._path.parent
        is_there = await asyncio.to_thread(os.path.isfile, folder / "tokenizer.json")
        self._tokens = replace(self._tokens, tokenizer=str(folder) if is_there else None)
        self._panel.set_status(
            f"data now goes through {folder.name}" if is_there else "no tokenizer here: none is used"
        )

    def action_reload(self) -> None:
        self.reveal(self._path)

    def action_go_up(self) -> None:
        self._tree.go_up()

    def action_back(self) -> None:
        if self._panel.end_search() or self._panel.close_row():
            return
        if self._job:
            shown, path = self._settled, self._job.path
            self._cancel()
            if shown is None or isinstance(shown.content, Notice):
                self._panel.show(Shown(path, Notice("Cancelled.", waits_for_enter=True)), is_new=True)
        elif (shown := self._panel.shown) and shown.choice != RowChoice():
            self._list_rows(ReportPanel.RowsChosen(RowChoice()))
        elif self._tree.has_focus:
            self._tree.marked = None
            self._tree.redraw()
        else:
            self.take_focus()
        self._show_hint()
