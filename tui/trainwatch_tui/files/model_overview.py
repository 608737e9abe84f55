"""The first page on a model or an adapter."""

from dataclasses import replace

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import count, plural, size
from trainwatch_core.inspection.model import DtypeShare, ModelReport
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.table import Table, TableColumn
from trainwatch_tui.drawing.text import bar, block_width, labelled, side_by_side, stacked, widest
from trainwatch_tui.files.figures import figure, percent
from trainwatch_tui.files.heat_map import heat_map
from trainwatch_tui.files.opening import opening

_TWO_COLUMNS_FROM = 110
_MOST_ROLES = 8


def model_overview(report: ModelReport, layout: PageLayout, every_problem: bool = False) -> list[Cells]:
    figures = [plural(len(report.tensors), "tensor")]
    if report.parameter_count is None:
        figures.insert(0, "parameters unknown")
    elif report.parameter_count:
        figures.insert(0, f"{count(report.parameter_count)} {'trainable ' * bool(report.adapter)}parameters")
    all_clear = "No NaN, Inf or other problems" if report.scanned else "No problems found"
    head = opening(report, figures, all_clear, layout, every_problem) + labelled(_facts(report), layout.width)
    is_wide = layout.width >= _TWO_COLUMNS_FROM
    half = replace(layout, width=block_width(layout.width, 2), clips=True) if is_wide else layout
    mix = [_dtype_mix(report, half)] if len(report.dtypes) > 1 else []
    roles = [_roles(report, half)] if report.roles and report.is_count_known and not report.modules else []
    # Blocks pair up on a wide screen. A heat map that is left over takes the whole width.
    is_left_over = (len(mix) + len(roles) + len(report.layer_maps)) % 2
    maps = [heat_map(title, grid, half) for title, grid in report.layer_maps.items()]
    if not is_wide:
        return stacked(head, *mix, *maps, *roles)
    blocks, whole_width = maps + mix + roles, []
    if is_left_over and len(maps) == 1:
        blocks, whole_width = mix + roles, [heat_map(title, grid, layout) for title, grid in report.layer_maps.items()]
    pairs = (side_by_side(blocks[start : start + 2], half.width) for start in range(0, len(blocks), 2))
    return stacked(head, *pairs, *whole_width)


def _facts(report: ModelReport) -> list[tuple[str, str]]:
    facts = list(report.facts)
    if adapter := report.adapter:
        ranks = [module.rank for module in report.modules]
        targets = adapter.target_modules
        if not isinstance(targets, str):
            targets = ", ".join(sorted([*(targets or ()), *adapter.target_parameters]))
        settings = {
            "Rank": f"{min(ranks)}–{max(ranks)}" if len(set(ranks)) > 1 else adapter.rank,
            "Alpha": adapter.alpha,
            "Scale": adapter.scale,
            "Modules": len(report.modules) or None,
            "Base": adapter.base_model,
            "Targets": targets or None,
            "Saved whole": ", ".join(adapter.modules_to_save) or None,
        }
        known = {label: value for label, value in settings.items() if value is not None}
        facts[:0] = [(label, value if isinstance(value, str) else figure(value)) for label, value in known.items()]
    if len(report.dtypes) == 1:
        facts.append(("Type", report.dtypes[0].dtype))
    return facts


def _bar_width(layout: PageLayout) -> int:
    return min(24, max(8, layout.width // 4))


def _dtype_mix(report: ModelReport, layout: PageLayout) -> list[Cells]:
    total, width = sum(share.parameters for share in report.dtypes) or 1, _bar_width(layout)
    name: TableColumn[DtypeShare] = TableColumn(
        "Type", widest(share.dtype for share in report.dtypes), lambda share: share.dtype
    )
    fields: list[TableColumn[DtypeShare]] = [
        TableColumn("Tensors", 7, lambda share: f"{share.tensors:,}"),
        TableColumn("Size", 8, lambda share: size(share.size_bytes), need=1),
        TableColumn("Params", 6, lambda share: count(share.parameters), need=2),
        TableColumn("Share", 5, lambda share: percent(share.parameters / total), need=3),
        TableColumn("", width, lambda share: bar(share.parameters / total, width, "secondary"), False, 1),
    ]
    return list(Table(report.dtypes[:40], name, fields, layout).lines())


def _roles(report: ModelReport, layout: PageLayout) -> list[Cells]:
    roles, width = report.roles[:_MOST_ROLES], _bar_width(layout)
    total = sum(parameters for _, parameters in report.roles)
    name: TableColumn[tuple[str, int]] = TableColumn(
        "Largest modules", widest(name for name, _ in roles), lambda role: role[0]
    )
    fields: list[TableColumn[tuple[str, int]]] = [
        TableColumn("Params", 6, lambda role: count(role[1]), need=4),
        TableColumn("Share", 5, lambda role: percent(role[1] / total), need=1),
        TableColumn("", width, lambda role: bar(role[1] / roles[0][1], width, "accent"), False, 3),
    ]
    return list(Table(roles, name, fields, layout).lines())
