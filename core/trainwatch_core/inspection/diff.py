"""What changed between two models or adapters, whatever their formats, dtypes and shardings."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trainwatch_core.common.text import number
from trainwatch_core.inspection.differences.applied import applied
from trainwatch_core.inspection.differences.gguf_terms import in_gguf_terms
from trainwatch_core.inspection.differences.merges import measure, merge_fault, share_of_update
from trainwatch_core.inspection.differences.settings import SideChanges, side_changes
from trainwatch_core.inspection.differences.values import relative_change, rounding_of
from trainwatch_core.inspection.files import FileError
from trainwatch_core.inspection.model import INCOMPLETE, ModelReport
from trainwatch_core.inspection.module_tree import LayerGrid, layer_grid
from trainwatch_core.inspection.progress import Progress
from trainwatch_core.inspection.readers import read_path
from trainwatch_core.inspection.report import Problem, Report
from trainwatch_core.inspection.shipping.bases import base_of
from trainwatch_core.inspection.shipping.checklist import Checklist, and_more
from trainwatch_core.inspection.tables.table import TableReport
from trainwatch_core.inspection.tensors import Tensor

if TYPE_CHECKING:
    from trainwatch_core.inspection.training_text.overlap import Overlap

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Change:
    name: str
    relative_change: float  # ‖after − before‖ / ‖before‖: inf from all zeros, NaN where a value turned non-finite


@dataclass(frozen=True, kw_only=True)
class Diff:
    before: Path
    after: Path
    # "adapter": a base against itself with an adapter applied. "merge": the latter against a merged model.
    kind: Literal["models", "conversion", "adapter", "merge"] = "models"
    added: tuple[Tensor, ...]
    removed: tuple[Tensor, ...]
    reshaped: tuple[tuple[Tensor, Tensor], ...]
    changed: tuple[Change, ...] = ()  # largest first
    unchanged: tuple[str, ...] = ()
    not_compared: tuple[str, ...]  # of a type that cannot be decoded, or with no known counterpart
    side: SideChanges = field(default_factory=SideChanges)
    base: Path | None = None  # of a merge
    update_share: float | None = None  # how much of the adapter's update a merged model holds
    problems: tuple[Problem, ...] = ()
    checked: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()

    @property
    def tensors_differ(self) -> bool:
        return bool(self.added or self.removed or self.reshaped or self.changed)

    @property
    def differs(self) -> bool:
        return bool(self.tensors_differ or self.side or self.problems)

    @cached_property
    def layer_map(self) -> LayerGrid | None:
        changes = {change.name: change.relative_change for change in self.changed}
        grid = layer_grid(changes | dict.fromkeys(self.unchanged, 0.0))
        return grid and LayerGrid(grid.layers, dict(sorted(grid.rows.items())))

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "kind": self.kind,
            "problems": [problem.to_json() for problem in self.problems],
            "checked": self.checked,
            "not_checked": self.not_checked,
            **asdict(self.side),
            **({"base": str(self.base), "update_share": self.update_share} if self.kind == "merge" else {}),
            "added": [tensor.name for tensor in self.added],
            "removed": [tensor.name for tensor in self.removed],
            "reshaped": [{"name": old.name, "before": old.shape, "after": new.shape} for old, new in self.reshaped],
            "changed": [vars(change) for change in self.changed],
            "unchanged": self.unchanged,
            "not_compared": self.not_compared,
        }


def compare_files(
    first: Path, second: Path, progress: Progress | None = None, base: Path | None = None
) -> "Diff | Overlap":
    """What differs between two models, or what two data sets share. `base` is for an adapter beside a merged model."""
    progress = progress or Progress()
    one, other = read_path(first, False, progress), read_path(second, False, progress)
    if base and sum(isinstance(report, ModelReport) and bool(report.adapter) for report in (one, other)) != 1:
        raise FileError(base, "is a base, which only a comparison of an adapter with a merged model needs")
    if isinstance(one, TableReport) and isinstance(other, TableReport):
        from trainwatch_core.inspection.training_text.overlap import overlap

        return overlap(one, other, progress)
    before, after = _whole_model(first, one), _whole_model(second, other)
    checklist = Checklist()
    if bool(before.adapter) != bool(after.adapter):
        diff = _with_adapter(before, after, base, checklist, progress)
    else:
        diff = replace(_of_models(before, after, progress), side=side_changes(before, after, checklist))
    for stamp in (*before.stamps, *after.stamps):
        if not stamp.is_current():
            raise FileError(stamp.path, "changed while it was being compared", "changed")
    problems = (*diff.problems, *_prompt_problems(diff))
    return replace(diff, problems=problems, checked=("tensors", *checklist.checked), not_checked=checklist.not_checked)


def _whole_model(path: Path, report: Report) -> ModelReport:
    if not isinstance(report, ModelReport):
        raise FileError(path, "is a table, which cannot be compared with a model", "unsupported")
    for problem in report.problems:
        if problem.code in INCOMPLETE:
            subject = "" if problem.subject == path.name else f"{problem.subject} "
            raise FileError(path, subject + problem.message, problem.code)
    return replace(report, path=path)


def _by_name(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    return {tensor.name: tensor for tensor in tensors}


def _of_models(before: ModelReport, after: ModelReport, progress: Progress) -> Diff:
    old, new = _by_name(before.tensors), _by_name(after.tensors)
    if (before.kind == "gguf") == (after.kind == "gguf"):
        return _compared(before.path, after.path, old, new, [], progress)
    gguf, source = (before, after) if before.kind == "gguf" else (after, before)
    translated, unknown = in_gguf_terms(source.tensors, gguf)
    old, new = (old, translated) if gguf is before else (translated, new)
    diff = replace(_compared(before.path, after.path, old, new, unknown, progress), kind="conversion")
    far = [c for c in diff.changed if not c.relative_change <= rounding_of(old[c.name], new[c.name])]
    if not far:
        return diff
    message = (
        f"is {number(far[0].relative_change)} from its source{and_more(far)}, which is more than rounding explains, so "
        "the GGUF is of other weights or was converted wrongly. Convert it again."
    )
    return replace(diff, problems=(Problem("warning", "not_from_source", far[0].name, message),))


def _paired(before: Path, after: Path, old: Tensors, new: Tensors, unknown: list[str]) -> tuple[Diff, list[str]]:
    """A diff of names and shapes, and the names whose values can be compared."""
    left_out = set(unknown)
    shared = [(tensor, new[name]) for name, tensor in old.items() if name in new and name not in left_out]
    alike = [(a, b) for a, b in shared if a.shape == b.shape]
    diff = Diff(
        before=before,
        after=after,
        added=tuple(tensor for name, tensor in new.items() if name not in old and name not in left_out),
        removed=tuple(tensor for name, tensor in old.items() if name not in new and name not in left_out),
        reshaped=tuple((a, b) for a, b in shared if a.shape != b.shape),
        not_compared=(*(a.name for a, b in alike if not (a.chunks and b.chunks)), *dict.fromkeys(unknown)),
    )
    return diff, [a.name for a, b in alike if a.chunks and b.chunks]


def _with_changes(diff: Diff, changes: Mapping[str, float]) -> Diff:
    changed = [Change(name, value) for name, value in changes.items() if value != 0]
    changed.sort(key=lambda change: -math.inf if math.isnan(change.relative_change) else -change.relative_change)
    return replace(diff, changed=tuple(changed), unchanged=tuple(name for name in changes if changes[name] == 0))


def _compared(before: Path, after: Path, old: Tensors, new: Tensors, unknown: list[str], progress: Progress) -> Diff:
    diff, names = _paired(before, after, old, new, unknown)
    read = [name for name in names if old[name] is not new[name]]
    progress.begin(2 * sum(old[name].elements for name in read))
    changes = {name: relative_change(old[name], new[name], progress) for name in read}
    return _with_changes(diff, dict.fromkeys(names, 0.0) | changes)


def _with_adapter(
    before: ModelReport, after: ModelReport, given: Path | None, checklist: Checklist, progress: Progress
) -> Diff:
    """The model is the adapter's base, or else a merge of the two."""
    adapter, model = (before, after) if before.adapter else (after, before)
    base, problems = base_of(adapter, given), []
    if base is None:
        checklist.skip("the adapter's base was not found; give --base", "whether this is a merged model")
    elif {stamp.path.resolve() for stamp in base.stamps} != {stamp.path.resolve() for stamp in model.stamps}:
        base = _whole_model(base.path, base)
        # A merge that lost its update is a copy of the base. Written first, a model is more likely meant as the base.
        if given or adapter is before or _of_models(base, model, progress).tensors_differ:
            return replace(_of_merge(adapter, base, model, progress), side=side_changes(adapter, model, checklist))
        message = "has the weights of the adapter's base. If it was meant to be a merge, the update was lost."
        problems.append(Problem("info", "update_lost", model.path.name, message))
    result = applied(adapter, model)
    diff = _compared(model.path, adapter.path, _by_name(model.tensors), result.tensors, result.unknown, progress)
    return replace(diff, kind="adapter", side=side_changes(model, adapter, checklist), problems=tuple(problems))


def _of_merge(adapter: ModelReport, base: ModelReport, merged: ModelReport, progress: Progress) -> Diff:
    """A tensor is unchanged here if it is base plus adapter to within rounding."""
    result, found = applied(adapter, base), _by_name(merged.tensors)
    start, expected, unknown = _by_name(base.tensors), result.tensors, list(result.unknown)
    if merged.kind == "gguf" and base.kind != "gguf":
        start = in_gguf_terms(start.values(), merged).tensors
        expected, untranslated = in_gguf_terms(expected.values(), merged)
        unknown += untranslated
    else:
        found = _under_names_of(expected, found)
        unknown += result.left_as_they_were
    diff, names = _paired(adapter.path, merged.path, expected, found, unknown)
    start = {
        name: start[name] if name in start and start[name].shape == expected[name].shape else expected[name]
        for name in names
    }
    progress.begin(sum((2 if start[name] is expected[name] else 3) * expected[name].elements for name in names))
    tensors = [measure(start[name], expected[name], found[name], progress) for name in names]
    diff = _with_changes(diff, {t.name: 0.0 if t.is_as_expected else t.relative_change for t in tensors})
    problem = merge_fault(merged.path.name, tensors)
    if diff.reshaped:
        message = f"has another shape in {diff.reshaped[0][0].name}{and_more(diff.reshaped)}, so its base is another"
        problem = Problem("error", "other_base", merged.path.name, message)
    problems = (problem,) if problem else ()
    return replace(diff, kind="merge", base=base.path, update_share=share_of_update(tensors), problems=problems)


def _under_names_of(expected: Tensors, found: Tensors) -> dict[str, Tensor]:
    """A base that was saved without its head, as GPT-2 was, gains a root in its names when it is saved again."""
    names = {
        name: name if name in expected or (bare := name.partition(".")[2]) not in expected else bare for name in found
    }
    return {names[name]: replace(tensor, name=names[name]) for name, tensor in found.items()}


def _prompt_problems(diff: Diff) -> list[Problem]:
    """Two models may differ on purpose. A conversion or a merge should prompt as what it was made from does."""
    if not diff.side.prompt or diff.kind not in ("conversion", "merge"):
        return []
    message = (
        f"renders {diff.side.prompt.chat} unlike {diff.before.name}, so the model gets a prompt that it was not "
        "trained on. Give both the same template."
    )
    return [Problem("warning", "prompt_differs", diff.after.name, message)]
