"""What changed between two models or adapters, whatever their dtypes and shardings."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trainwatch_core.inspection.dtypes import widened
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.model import INCOMPLETE, ModelReport
from trainwatch_core.inspection.module_tree import LayerGrid, layer_grid
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.readers import read_path
from trainwatch_core.inspection.report import Report
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_core.inspection.tensors import Tensor

if TYPE_CHECKING:
    from trainwatch_core.inspection.training_text.overlap import Overlap


@dataclass(frozen=True)
class Change:
    name: str
    relative_change: float  # ‖after − before‖ / ‖before‖: inf from all zeros, NaN where a value turned non-finite


@dataclass(frozen=True)
class Diff:
    before: Path
    after: Path
    added: tuple[Tensor, ...]
    removed: tuple[Tensor, ...]
    reshaped: tuple[tuple[Tensor, Tensor], ...]
    changed: tuple[Change, ...]  # largest first
    unchanged: tuple[str, ...]
    not_compared: tuple[str, ...]  # of a type that cannot be decoded

    @property
    def differs(self) -> bool:
        return bool(self.added or self.removed or self.reshaped or self.changed)

    @cached_property
    def layer_map(self) -> LayerGrid | None:
        changes = {change.name: change.relative_change for change in self.changed}
        grid = layer_grid(changes | dict.fromkeys(self.unchanged, 0.0))
        return grid and LayerGrid(grid.layers, dict(sorted(grid.rows.items())))

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "added": [tensor.name for tensor in self.added],
            "removed": [tensor.name for tensor in self.removed],
            "reshaped": [{"name": old.name, "before": old.shape, "after": new.shape} for old, new in self.reshaped],
            "changed": [vars(change) for change in self.changed],
            "unchanged": self.unchanged,
            "not_compared": self.not_compared,
        }


def compare_files(first: Path, second: Path, progress: Progress | None = None) -> "Diff | Overlap":
    """What differs between two models, or what two data sets share."""
    progress = progress or Progress()
    one, other = read_path(first, False, progress), read_path(second, False, progress)
    if isinstance(one, TableReport) and isinstance(other, TableReport):
        from trainwatch_core.inspection.training_text.overlap import overlap

        return overlap(one, other, progress)
    return _diff(first, second, (_whole_model(first, one), _whole_model(second, other)), progress)


def _diff(before: Path, after: Path, reports: tuple[ModelReport, ModelReport], progress: Progress) -> Diff:
    old, new = ({tensor.name: tensor for tensor in report.tensors} for report in reports)
    shared = [(tensor, new[name]) for name, tensor in old.items() if name in new]
    alike = [(a, b) for a, b in shared if a.shape == b.shape]
    comparable = [(a, b) for a, b in alike if a.chunks and b.chunks]
    progress.begin(2 * sum(a.elements for a, _ in comparable))
    changes = [Change(a.name, _relative_change(a, b, progress)) for a, b in comparable]
    for stamp in (*reports[0].stamps, *reports[1].stamps):
        if not stamp.is_current():
            raise FileError(stamp.path, "changed while it was being compared", "changed")
    changed = [change for change in changes if change.relative_change != 0]
    changed.sort(key=lambda change: -math.inf if math.isnan(change.relative_change) else -change.relative_change)
    return Diff(
        before=before,
        after=after,
        added=tuple(tensor for name, tensor in new.items() if name not in old),
        removed=tuple(tensor for name, tensor in old.items() if name not in new),
        reshaped=tuple((a, b) for a, b in shared if a.shape != b.shape),
        changed=tuple(changed),
        unchanged=tuple(change.name for change in changes if change.relative_change == 0),
        not_compared=tuple(a.name for a, b in alike if not (a.chunks and b.chunks)),
    )


def _whole_model(path: Path, report: Report) -> ModelReport:
    if not isinstance(report, ModelReport):
        raise FileError(path, "is a table, which cannot be compared with a model", "unsupported")
    for problem in report.problems:
        if problem.code in INCOMPLETE:
            subject = "" if problem.subject == path.name else f"{problem.subject} "
            raise FileError(path, subject + problem.message, problem.code)
    return report


@np.errstate(all="ignore")
def _relative_change(before: Tensor, after: Tensor, progress: Progress) -> float:
    moved = size = 0.0
    for old_chunk, new_chunk in zip(before.read(progress), after.read(progress), strict=True):
        old, new = widened(old_chunk), widened(new_chunk)
        step, base = _squared_norm(new - old), _squared_norm(old)
        if not math.isfinite(step + base):  # a NaN or Inf that is in both is no change
            finite = np.isfinite(old) & np.isfinite(new)
            if not np.array_equal(old[~finite], new[~finite], equal_nan=True):
                return math.nan
            step, base = _squared_norm(new[finite] - old[finite]), _squared_norm(old[finite])
        moved, size = moved + step, size + base
    return math.sqrt(moved / size) if size else math.inf if moved else 0.0


def _squared_norm(values: Any) -> float:
    parts = values.view(np.float64)  # a complex value is two of these
    return float(np.einsum("i,i", parts, parts))
