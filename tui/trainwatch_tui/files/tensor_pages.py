"""Tensors as a tree that folds, or as a list."""

from collections.abc import Callable, Iterator, Sequence

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import count, number, plural, size
from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.module_tree import Node
from trainwatch_core.inspection.statistics import Statistics
from trainwatch_core.inspection.tensors import Tensor
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.table import Table, TableColumn
from trainwatch_tui.drawing.text import bar, fit, labelled, literal, plain, tail, widest
from trainwatch_tui.files.figures import bars, histogram, percent, shape_of

Line = tuple[int, Node]  # depth and node


class TensorPage(Table[Line]):
    selectable = has_branches = True

    def __init__(self, report: ModelReport, layout: PageLayout, rows: list[Line], name: TableColumn[Line]) -> None:
        super().__init__(rows, name, _fields(report, layout), layout)
        self._layout = layout

    def detail(self, index: int, height: int) -> list[Cells]:
        node, layout = self.rows[index][1], self._layout
        lines = [literal(tail(node.path.rstrip("."), layout.width), "strong")]
        tensor = node.tensor
        if tensor is None:
            totals = [("tensors", f"{node.tensor_count:,}"), ("parameters", f"{node.parameters:,}")]
            lines += labelled([*totals, ("size", size(node.size_bytes))], layout.width)
            return lines + _largest_children(node, height - len(lines), layout)
        stats = tensor.stats
        facts = [("shape", shape_of(tensor.shape)), ("type", tensor.dtype), ("size", size(tensor.size_bytes))]
        if stats is None or not stats.count:
            return lines + labelled(facts, layout.width)
        figures = [(name, number(getattr(stats, name))) for name in ("mean", "std")]
        figures += [("zeros", percent(stats.zeros / stats.count))]
        figures += [(kind, f"{amount:,}") for kind, amount in (("NaN", stats.nan), ("Inf", stats.inf)) if amount]
        lines += labelled(facts + figures if height > 8 else figures, layout.width)
        rows = max(1, height - len(lines) - 1)
        return lines + histogram(stats, layout.width, rows, "primary", root=True)


def _largest_children(node: Node, most: int, layout: PageLayout) -> list[Cells]:
    children = sorted(node.children, key=lambda child: -child.parameters)[: max(0, most)]
    width = min(widest(child.label for child in children), layout.width // 2)
    return [
        fit(literal(child.label), width)
        + literal(f"  {count(child.parameters):>6}  ")
        + bar(child.parameters / (node.parameters or 1), max(1, layout.width - width - 10), "accent")
        for child in children
    ]


def tensor_list(report: ModelReport, tensors: Sequence[Tensor], layout: PageLayout) -> TensorPage:
    name: TableColumn[Line] = TableColumn(
        "Tensor", widest(tensor.name for tensor in tensors), lambda line: line[1].path
    )
    return TensorPage(report, layout, [(0, Node.of(tensor)) for tensor in tensors], name)


class TensorTree(TensorPage):
    """`unfolded` holds the paths of the open modules, and outlives the page."""

    def __init__(self, report: ModelReport, layout: PageLayout, unfolded: set[str]) -> None:
        self._root, self._unfolded = report.tree, unfolded
        width = widest(node.label + "  " * (depth + 1) for depth, node in _walk(report.tree, 0, None, most=64))
        super().__init__(
            report, layout, list(_walk(self._root, 0, unfolded)), TableColumn("Tensor", width, self._label)
        )
        self.first_cursor = next((index for index, (_, node) in enumerate(self.rows[:8]) if node.tensor), 0)

    def _label(self, line: Line) -> Cells:
        depth, node = line
        mark = "✖" if node.tensor else "▾" if node.path in self._unfolded else "▸"
        label = literal(f"{mark} " if node.has_nonfinite or not node.tensor else "  ", "quiet")
        label += literal(node.label, "" if node.tensor else "primary")
        if node.has_nonfinite:
            label = literal(plain(label), "strong critical")
        return literal("  " * depth) + label

    def fold(self, index: int, wanted_open: bool | None) -> int:
        depth, node = self.rows[index]
        is_open = node.path in self._unfolded
        if node.children and wanted_open != is_open:
            self._unfolded ^= {node.path}
            self.rows = list(_walk(self._root, 0, self._unfolded))
        elif wanted_open is False:
            return next((above for above in reversed(range(index)) if self.rows[above][0] < depth), index)
        return index


def first_unfolded(root: Node) -> set[str]:
    """Enough to show the structure: the first of each run of numbered modules, and little else."""
    unfolded: set[str] = set()
    pending, lines = [root], len(root.children)
    for node in pending:
        branches = [child for child in node.children if child.children]
        is_numbered = bool(branches) and branches[0].label.partition(".")[0].isdigit()
        for branch in branches[:1] if is_numbered else branches:
            if lines < 200:
                unfolded.add(branch.path)
                pending.append(branch)
                lines += len(branch.children)
    return unfolded


def _walk(node: Node, depth: int, unfolded: set[str] | None, most: int | None = None) -> Iterator[Line]:
    for child in node.children[:most]:
        yield depth, child
        if unfolded is None or child.path in unfolded:
            yield from _walk(child, depth + 1, unfolded, most and max(12, most // 4))


def _fields(report: ModelReport, layout: PageLayout) -> list[TableColumn[Line]]:
    def shape(line: Line) -> Cells | str:
        node = line[1]
        return shape_of(node.tensor.shape) if node.tensor else literal(plural(node.tensor_count, "tensor"), "quiet")

    def scanned(show: Callable[[Statistics], Cells | str]) -> Callable[[Line], Cells | str]:
        return lambda line: show(line[1].tensor.stats) if line[1].tensor and line[1].tensor.stats else ""

    def spread(stats: Statistics) -> Cells:
        if stats.finite < stats.count:
            return literal(f"{count(stats.nan)} NaN {count(stats.inf)} Inf", "strong critical")
        return bars(stats, 16, 1, "accent", root=True)[0]

    shapes = widest(
        map(shape_of, {tensor.shape for tensor in report.tensors}), len(plural(len(report.tensors), "tensor"))
    )
    dtypes = widest({tensor.dtype for tensor in report.tensors}, 4)
    fields: list[TableColumn[Line]] = [
        TableColumn("Shape", shapes, shape, need=9),
        TableColumn("Type", dtypes, lambda line: line[1].tensor.dtype if line[1].tensor else "", right=False, need=7),
        TableColumn("Params", 6, lambda line: count(line[1].parameters), need=8),
        TableColumn("Size", 8, lambda line: size(line[1].size_bytes)),
    ]
    if report.scanned:
        fields += [
            TableColumn("Min", 8, scanned(lambda stats: number(stats.min)), need=3),
            TableColumn("Max", 8, scanned(lambda stats: number(stats.max)), need=4),
            TableColumn("Mean", 8, scanned(lambda stats: number(stats.mean)), need=1),
            TableColumn("Std", 8, scanned(lambda stats: number(stats.std)), need=6),
            TableColumn("Zeros", 5, scanned(lambda stats: percent(stats.zeros / (stats.count or 1)))),
            TableColumn("Values", 16 if layout.clips else 22, scanned(spread), right=False, need=5),
        ]
    return fields
