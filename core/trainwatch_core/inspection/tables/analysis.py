"""The modes of a table report: each reads no more of the file than it needs."""

import difflib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.report import Problem
from trainwatch_core.inspection.tables.chunks import Chunk, plain, read_ahead
from trainwatch_core.inspection.tables.rows import rows_from
from trainwatch_core.inspection.tables.table import (
    DataColumn,
    Outlier,
    Outliers,
    TableReport,
    is_numeric,
    reading_table,
)
from trainwatch_core.inspection.training_text.shapes import SAMPLE_ROWS, shape_of
from trainwatch_core.inspection.training_text.token_options import NO_TOKENS, TokenOptions

MOST_OUTLIER_ROWS = 10_000
_FURTHEST = 20
_MOST_SAMPLED_IN_ALL = 8_000_000
_SAMPLE_CELLS = 20_000


def narrowed(report: TableReport, wanted: str) -> TableReport:
    """`wanted` is one name, or several between commas."""
    known = [column.name for column in report.columns]
    names = [wanted] if wanted in known else [name if name in known else name.strip() for name in wanted.split(",")]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            listed = ", ".join(known[:12]) + (", …" if len(known) > 12 else "")
            hint = f"did you mean {close[0]!r}?" if close else f"it has {listed}"
            raise FileError(report.path, f"has no column {name!r}; {hint}")
    chosen = [column for name in dict.fromkeys(names) for column in report.columns if column.name == name]
    return replace(report, columns=tuple(chosen))


def with_shape(report: TableReport) -> TableReport:
    """Reads the first rows, to see whether they are training text."""
    if report.shape or all(is_numeric(column.dtype) for column in report.columns):
        return report
    rows = itertools.islice(rows_from(report, 0, Progress()), min(SAMPLE_ROWS, _SAMPLE_CELLS // len(report.columns)))
    keys = [column.key for column in report.columns]
    shape = shape_of([{key: row.record.get(key) for key in keys} for row in rows])
    # That a reply is sometimes a number casts no doubt on how it was read.
    spoken = shape.columns if shape and report.format in ("CSV", "TSV") else ()
    problems = (
        problem for problem in report.problems if problem.code != "mixed_types" or problem.subject not in spoken
    )
    return replace(report, shape=shape, problems=tuple(problems))


def with_nulls(report: TableReport, progress: Progress) -> TableReport:
    """Reads only the columns whose nulls the file does not state."""
    unknown = [column for column in report.columns if column.nulls is None]
    nulls = {column.position: 0 for column in unknown}
    for chunk in _chunks(report, unknown, progress):
        for column, array in zip(unknown, chunk.arrays, strict=True):
            nulls[column.position] += array.null_count
    columns = (replace(column, nulls=nulls.get(column.position, column.nulls)) for column in report.columns)
    return replace(report, columns=tuple(columns))


def with_distributions(report: TableReport, progress: Progress, tokens: TokenOptions = NO_TOKENS) -> TableReport:
    """Training text is also checked for what would spoil training."""
    from trainwatch_core.inspection.tables.profile import MOST_SAMPLED, ColumnProfile  # loads polars
    from trainwatch_core.inspection.training_text.audit import Audit

    report = with_shape(report)
    tokens.check_use_on(report)
    sample_size = min(MOST_SAMPLED, _MOST_SAMPLED_IN_ALL // max(1, len(report.columns)))
    profiles = [ColumnProfile(sample_size) for _ in report.columns]
    with reading_table(report.path, report.format), ExitStack() as processes:
        audit = report.shape and Audit(report, report.shape, tokens, processes)
        progress.begin(report.rows)
        for chunk in _chunks(report, report.columns, Progress() if audit else progress):  # an audit tells its own
            for profile, array in zip(profiles, chunk.arrays, strict=True):
                profile.add(array)
            if audit:
                audit.add(chunk, progress)
    columns = tuple(profile.describe(column) for profile, column in zip(profiles, report.columns, strict=True))
    problems = [
        Problem("warning", "nonfinite", column.name, shape.stats.nonfinite_in_words)
        for column in columns
        if (shape := column.distribution) and shape.stats.finite < shape.stats.count
    ]
    checked = ("the types of all columns", "NaN and Inf")
    report = replace(report, columns=columns, problems=(*report.problems, *problems), profiled=True, checked=checked)
    if audit:
        return audit.applied_to(replace(report, not_checked=()))
    has_text = not all(is_numeric(column.dtype) for column in columns)
    return replace(report, not_checked=("rows as training text (no known shape)",) if has_text else ())


@np.errstate(all="ignore")
def with_outliers(report: TableReport, z_threshold: float, progress: Progress) -> TableReport:
    """NaN and Inf are counted apart: they are in neither the mean, the deviation nor the outliers."""
    from trainwatch_core.inspection.tables.profile import numbers_in

    report = report if report.profiled else with_distributions(report, progress)
    stats = {
        c.position: c.distribution.stats for c in report.columns if c.distribution and c.distribution.of == "values"
    }
    found = dict.fromkeys(stats, Outliers(0, [], []))
    # The extremes are known by now, so a column that has no outlier is not read again.
    reach = {position: max(s.max - s.mean, s.mean - s.min) for position, s in stats.items()}
    suspects = [
        c for c in report.columns if c.position in stats and reach[c.position] > z_threshold * stats[c.position].std
    ]
    first_row = 0
    for chunk in _chunks(report, suspects, progress):
        for column, array in zip(suspects, chunk.arrays, strict=True):
            values, moments, so_far = numbers_in(plain(array)), stats[column.position], found[column.position]
            z = (values - moments.mean) / moments.std
            rows = np.flatnonzero(np.isfinite(values) & (np.abs(z) > z_threshold))
            furthest = rows[np.argsort(-np.abs(z[rows]), kind="stable")[:_FURTHEST]]
            candidates = [Outlier(first_row + int(row), float(values[row]), float(z[row])) for row in furthest]
            found[column.position] = Outliers(
                count=so_far.count + rows.size,
                rows=so_far.rows + (first_row + rows[: MOST_OUTLIER_ROWS - len(so_far.rows)]).tolist(),
                furthest=sorted(so_far.furthest + candidates, key=lambda outlier: -abs(outlier.z))[:_FURTHEST],
            )
        first_row += len(chunk)
    columns = tuple(replace(column, outliers=found.get(column.position)) for column in report.columns)
    return replace(report, columns=columns, z_threshold=z_threshold)


def _chunks(report: TableReport, columns: Sequence[DataColumn], progress: Progress) -> Iterator[Chunk]:
    progress.begin(report.rows)
    for chunk in read_ahead(report.chunks([column.position for column in columns])) if columns else ():
        yield chunk
        progress.advance(len(chunk))
