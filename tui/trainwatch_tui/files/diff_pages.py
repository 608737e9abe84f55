"""What changed between two models."""

import math
from collections.abc import Iterator

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import number, plural
from trainwatch_core.inspection.diff import Diff
from trainwatch_tui.drawing.page import Page, PageLayout
from trainwatch_tui.drawing.table import Table, TableColumn
from trainwatch_tui.drawing.text import bar, labelled, literal, stacked, tail, widest, wrap
from trainwatch_tui.files.figures import shape_of
from trainwatch_tui.files.heat_map import heat_map
from trainwatch_tui.files.opening import coverage, headline, problem_line
from trainwatch_tui.files.side_changes import side_change_blocks

Entry = tuple[str, str, str, float]  # name, what happened, its style, and the length of its bar


def diff_overview(diff: Diff, layout: PageLayout, every_setting: bool = False) -> list[Cells]:
    kinds = ("changed", "unchanged", "added", "removed", "reshaped", "not_compared")
    figures = [f"{len(getattr(diff, kind)):,} {kind.replace('_', ' ')}" for kind in kinds if getattr(diff, kind)]
    lines = headline("Diff", figures, layout)
    for line in (*_verdicts(diff), *map(problem_line, diff.problems)):
        lines += wrap(line, layout.width, hang=2)
    lines += coverage(diff.checked, diff.not_checked, layout)
    room = layout.width - 7 if layout.clips else 600
    lines += labelled([(label, tail(text, room)) for label, text in _sides(diff)], layout.width)
    return stacked(
        lines,
        *side_change_blocks(diff.side, layout, every_setting),
        heat_map("Relative change", diff.layer_map, layout) if diff.changed and diff.layer_map else [],
    )


def _verdicts(diff: Diff) -> Iterator[Cells]:
    if broken := sum(math.isnan(change.relative_change) for change in diff.changed):
        yield literal(f"✖ NaN or Inf came or went in {plural(broken, 'tensor')}", "critical")
    if diff.problems or not (diff.changed or diff.unchanged):
        return
    tensors = "tensors that could be compared" if diff.not_compared else "tensors"
    if diff.kind == "merge" and not diff.tensors_differ:
        yield literal(f"✔ All {tensors} are base plus adapter, to within rounding", "ok")
    elif not diff.tensors_differ:
        yield literal(f"✔ All {tensors} are identical", "ok")
    elif diff.kind == "conversion" and not (diff.added or diff.removed or diff.reshaped):
        yield literal(f"✔ All {tensors} are their source's, to within rounding", "ok")
    if diff.kind == "conversion" and "prompts" in diff.checked:
        yield literal("✔ Both render the same prompts", "ok")


def _sides(diff: Diff) -> list[tuple[str, str]]:
    """Without the folders that all the paths share."""
    labels = {"adapter": ("Base", "With"), "merge": ("Adapter", "Merged", "Base")}.get(diff.kind, ("Before", "After"))
    paths = [path for path in (diff.before, diff.after, diff.base) if path]
    shared = next((parent for parent in diff.before.parents if all(parent in path.parents for path in paths)), None)
    return [
        (label, str(path.relative_to(shared) if shared else path)) for label, path in zip(labels, paths, strict=True)
    ]


def diff_page(diff: Diff, layout: PageLayout) -> Page:
    peak = max((c.relative_change for c in diff.changed if math.isfinite(c.relative_change)), default=1.0)
    entries: list[Entry] = [(t.name, f"added, {shape_of(t.shape)}", "ok", 0) for t in diff.added]
    entries += [(tensor.name, "removed", "critical", 0) for tensor in diff.removed]
    entries += [(a.name, f"{shape_of(a.shape)} → {shape_of(b.shape)}", "warning", 0) for a, b in diff.reshaped]
    for change in diff.changed:
        if math.isnan(change.relative_change):
            entries.append((change.name, "NaN/Inf", "strong critical", 0))
        elif math.isinf(change.relative_change):
            entries.append((change.name, "from zero", "secondary", 0))
        else:
            entries.append((change.name, number(change.relative_change), "", change.relative_change / peak))
    entries += [(name, "unchanged", "quiet", 0) for name in diff.unchanged]
    entries += [(name, "not compared", "warning", 0) for name in diff.not_compared]
    entries = [entry for entry in entries if layout.matches(entry[0])]
    width = min(40, layout.width // 5)
    fields: list[TableColumn[Entry]] = [
        TableColumn(
            "Change", widest((entry[1] for entry in entries), 6), lambda entry: literal(entry[1], entry[2]), need=3
        ),
        TableColumn("", width, lambda entry: bar(entry[3], width, "primary"), right=False),
    ]
    return Table(
        entries, TableColumn("Tensor", widest(entry[0] for entry in entries), lambda entry: entry[0]), fields, layout
    )
