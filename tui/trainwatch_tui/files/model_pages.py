"""A model's other pages: LoRA modules, metadata and the chat template."""

import json
import math

from rich.cells import chop_cells

from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import printable
from trainwatch_core.inspection.lora import LoraModule
from trainwatch_core.inspection.model import ModelReport
from trainwatch_tui.drawing.page import LazyPage, Page, PageLayout
from trainwatch_tui.drawing.table import Table, TableColumn
from trainwatch_tui.drawing.text import bar, fit, literal, matches_inked, measured_cells, tail, widest
from trainwatch_tui.files.figures import figure, shape_of

CHAT_TEMPLATE = "tokenizer.chat_template"
_LONGEST_VALUE = 2_000
_LONGEST_TEMPLATE = 200_000


def module_page(report: ModelReport, layout: PageLayout) -> Page:
    modules = [module for module in report.modules if layout.matches(module.name)]
    peak = max((m.delta_norm for m in report.modules if m.delta_norm and math.isfinite(m.delta_norm)), default=1.0)

    def share(value: float | None, whole: float, width: int, style: str) -> Cells:
        return bar(value / whole if value and math.isfinite(value) else 0, width, style)

    fields: list[TableColumn[LoraModule]] = [
        TableColumn("A", widest(shape_of(m.down.shape) for m in modules), lambda m: shape_of(m.down.shape)),
        TableColumn("B", widest(shape_of(m.up.shape) for m in modules), lambda m: shape_of(m.up.shape)),
        TableColumn("Rank", 4, lambda m: str(m.rank), need=2),
        TableColumn("Scale", 5, lambda m: "?" if m.scale is None else figure(m.scale), need=2),
    ]
    if report.scanned:
        fields += [
            TableColumn("‖ΔW‖", 7, lambda m: measured_cells(m.delta_norm), need=5),
            TableColumn("", 16, lambda m: share(m.delta_norm, peak, 16, "primary"), right=False, need=1),
            TableColumn("Eff. rank", 9, lambda m: measured_cells(m.effective_rank), need=4),
            TableColumn("", 10, lambda m: share(m.effective_rank, m.rank, 10, "accent"), right=False),
        ]
    return Table(modules, TableColumn("Module", widest(m.name for m in modules), lambda m: m.name), fields, layout)


def metadata_page(report: ModelReport, layout: PageLayout, whole_values: bool = True) -> Page:
    """Long values wrap if `whole_values`, and are otherwise cut to a line."""
    keys = [key for key in report.metadata if layout.matches(key)]
    key_width = min(widest(keys), layout.width * 3 // 5) if layout.clips else widest(keys)
    room = max(12, layout.width - key_width - 2)
    rows = []
    for key in keys:
        text = _in_words(report.metadata[key])
        is_cut = not whole_values or key == CHAT_TEMPLATE or len(text) <= room // 2
        parts = [text] if is_cut else chop_cells(text, room)
        rows += [("" if index else key, part) for index, part in enumerate(parts)]

    def draw(row: tuple[str, str]) -> Cells:
        return fit(literal(tail(row[0], key_width), "accent"), key_width + 2) + fit(literal(row[1]), room)

    return LazyPage(rows, draw)


def _in_words(value: object) -> str:
    if isinstance(value, dict) and value.keys() == {"length", "first"} and isinstance(value["length"], int):
        return f"{value['length']:,} items: {_in_words(value['first']).removesuffix(']')}, …]"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable(text[:_LONGEST_VALUE]) + "…" * (len(text) > _LONGEST_VALUE)


def template_page(report: ModelReport, layout: PageLayout) -> Page:
    lines = str(report.metadata[CHAT_TEMPLATE])[:_LONGEST_TEMPLATE].expandtabs(4).splitlines()

    def draw(line: str) -> Cells:
        return matches_inked(line, {r"\{%.*?(%\}|$)": "secondary", r"\{\{.*?(\}\}|$)": "accent"})

    return LazyPage(
        [part for line in lines for part in chop_cells(printable(line), max(8, layout.width)) or [""]], draw
    )
