"""What the Files tab does on its worker thread. Each job yields what to show, as it learns more."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.diff import Diff, compare_files
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.listing import TextPreview, preview_text
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.readers import inspect, read_whole
from trainwatch_core.inspection.report import FIRST_FEW, Report, Severity
from trainwatch_core.inspection.scan import scan
from trainwatch_core.inspection.tables import rows
from trainwatch_core.inspection.tables.rows import Row
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_core.inspection.training_text.token_options import TokenOptions

if TYPE_CHECKING:
    from trainwatch_core.inspection.training_text.overlap import Overlap
    from trainwatch_core.inspection.training_text.row_detail import RowDetail

# Up to these sizes a scan takes about a second, so it starts unasked.
SCANNED_UNASKED = {"table": 50_000_000, "tokens": 2_000_000, "model": 500_000_000}
_PAGE_CELLS, _PAGE_ROWS = 40_000, 500


@dataclass(frozen=True)
class Notice:
    message: str
    severity: Severity = "info"
    waits_for_enter: bool = False


@dataclass(frozen=True)
class RowChoice:
    """Which rows of a table are listed: all from `start`, those that hold `query`, or these `numbers`."""

    start: int = 0
    query: str = ""
    numbers: tuple[int, ...] = ()
    in_words: str = ""


@dataclass(frozen=True)
class Shown:
    path: Path
    content: "Report | Diff | Overlap | TextPreview | Notice"
    is_log: bool = False
    rows: tuple[Row, ...] = ()
    choice: RowChoice = RowChoice()
    has_more_rows: bool = False

    @property
    def can_scan(self) -> bool:
        content = self.content
        if isinstance(content, TableReport):
            return content.z_threshold is None
        return isinstance(content, ModelReport) and not content.scanned and bool(content.tensors)


def opened(path: Path, glance: bool, z_threshold: float, tokens: TokenOptions, progress: Progress) -> Iterator[Shown]:
    from trainwatch_core.inputs.recognition import is_metrics_log

    content = _content_of(path, glance, progress)
    may_be_log = not isinstance(content, ModelReport) and path.is_file()
    shown = Shown(path, content, is_log=may_be_log and is_metrics_log(path))
    if shown.is_log and isinstance(content, Notice):
        shown = replace(shown, content=Notice(f"{path.name} is a metrics log."))
    if isinstance(content, TableReport):
        from trainwatch_core.inspection.tables.analysis import with_shape

        content = with_shape(content)
        shown = next(paged(replace(shown, content=content, is_log=shown.is_log and not content.shape), progress))
    yield _prepared(shown)
    limit = SCANNED_UNASKED["table" if isinstance(content, TableReport) else "model"]
    if isinstance(content, TableReport) and tokens.usable_on(content).tokenizer:
        limit = SCANNED_UNASKED["tokens"]
    if shown.can_scan and isinstance(content, Report) and content.size_bytes <= limit:
        yield from scanned(shown, z_threshold, tokens, progress)


def _content_of(path: Path, glance: bool, progress: Progress) -> Report | TextPreview | Notice:
    try:
        try:
            return inspect(path, glance, progress)
        except FileError as error:
            if error.code == "unsupported" and (preview := preview_text(path)):
                return preview
            raise
    except FileError as error:
        is_ordinary = error.code in ("unsupported", "not_a_model")
        return Notice(f"{error.path.name}: {error.cause}", "info" if is_ordinary else "error")


def scanned(shown: Shown, z_threshold: float, tokens: TokenOptions, progress: Progress) -> Iterator[Shown]:
    if isinstance(shown.content, ModelReport):
        yield _prepared(replace(shown, content=scan(shown.content, progress)))
    elif isinstance(shown.content, TableReport):
        from trainwatch_core.inspection.tables.analysis import with_distributions, with_outliers, with_shape

        table = with_shape(read_whole(shown.content, progress))
        table = table if table.profiled else with_distributions(table, progress, tokens.usable_on(table))
        yield replace(shown, content=with_outliers(table, z_threshold, progress))


def examined(table: TableReport, row: Row, tokens: TokenOptions) -> "RowDetail":
    """A tokenizer that cannot be used must not hide the row."""
    from trainwatch_core.inspection.training_text.row_detail import RowDetail, row_detail

    try:
        return row_detail(table, row, tokens.usable_on(table))
    except TrainwatchError as error:
        return RowDetail(row, (str(error),))


def listed(shown: Shown, choice: RowChoice, progress: Progress) -> Iterator[Shown]:
    """With the first page of these rows."""
    yield from paged(replace(shown, rows=(), choice=choice), progress)


def paged(shown: Shown, progress: Progress) -> Iterator[Shown]:
    """With one more page of a table's rows. A search shows what it has while it goes on."""
    table, choice = shown.content, shown.choice
    if not isinstance(table, TableReport):
        return
    start = shown.rows[-1].number + 1 if shown.rows else choice.start
    found: Iterable[Row]
    if choice.numbers:
        found = rows.rows_at(table, choice.numbers, progress)
    elif choice.query:
        found = rows.rows_holding(table, choice.query, start, progress)
    else:
        found = rows.rows_from(table, start, progress)
    count = min(_PAGE_ROWS, max(FIRST_FEW + 1, _PAGE_CELLS // max(1, len(table.columns))))
    page: list[Row] = []
    for row in itertools.islice(found, count):
        page.append(row)
        if choice.query and len(page).bit_count() == 1:
            yield replace(shown, rows=(*shown.rows, *page), has_more_rows=True)
    yield replace(shown, rows=(*shown.rows, *page), has_more_rows=len(page) == count)


def compared(before: Path, after: Path, progress: Progress) -> Iterator[Shown]:
    yield Shown(after, Notice(f"Comparing {before.name} with {after.name}…"))
    yield _prepared(Shown(after, compare_files(before, after, progress)))


def _prepared(shown: Shown) -> Shown:
    """Fills the caches that drawing reads, so that the UI thread does not have to."""
    if isinstance(model := shown.content, ModelReport):
        _ = model.tree, model.roles, model.dtypes, model.layer_maps, model.parameter_count
    elif isinstance(shown.content, Diff):
        _ = shown.content.layer_map
    return shown
