"""One incident in full: its charts, what moved first, the batch, the console, and where to resume."""

from trainwatch_core.charts import plot
from trainwatch_core.charts.curves import DrawnCurve
from trainwatch_core.charts.raster import Cells
from trainwatch_core.charts.ruler import Ruler
from trainwatch_core.charts.viewport import Viewport
from trainwatch_core.compare.charts import marks_of
from trainwatch_core.postmortem.incident import Postmortem
from trainwatch_core.watch.views import RunView
from trainwatch_tui import wording
from trainwatch_tui.drawing.stacks import stack_lines
from trainwatch_tui.drawing.text import block_width, literal, shortened, side_by_side, stacked, widest, wrap, wrapped

_NARROWEST_CHART = 34
_CHART_ROWS = 5, 16
_TWO_COLUMNS_FROM = 104
_BATCH_ITEMS, _BATCH_LINES = 8, 12
_SHORT_ITEM = 24


def page_lines(page: Postmortem, run: RunView, width: int, height: int) -> list[Cells]:
    """The charts take the room that the words leave."""
    stacks = stack_lines(page.lead.stacks, width) if page.lead.stacks else []
    top, bottom = stacked(_what_to_do(page, width), stacks), _evidence(page, width)
    rows = min(max(height - len(top) - len(bottom) - 3, _CHART_ROWS[0]), _CHART_ROWS[1])
    return stacked(top, _charts(page, run, width, rows), bottom)


def _what_to_do(page: Postmortem, width: int) -> list[Cells]:
    lines = wrap(literal(page.lead.message, "strong"), width)
    lines += wrap(literal(f"→ {page.lead.advice}", "accent"), width, hang=2)
    if page.checkpoint_note:
        keys = literal("  o opens it · d diffs it with the next", "quiet") if page.lead.checkpoint else []
        lines += wrap(literal(f"◆ {page.checkpoint_note}", "ok" if keys else "warning") + keys, width, hang=2)
    return lines


def _charts(page: Postmortem, run: RunView, width: int, rows: int) -> list[Cells]:
    metrics = page.metrics[: max(1, (width + 4) // (_NARROWEST_CHART - 8))]
    if not metrics:
        return []
    each = block_width(width, len(metrics))
    view, marks, blocks = Viewport(smoothing="off", cursor=page.moves[0].step), marks_of(run, Ruler()), []
    for name, ink in zip(metrics, ("curve0", "curve2", "curve1"), strict=False):
        series = run.metrics[name]
        log = True if name == run.roles.grad_norm and series.low > 0 else None
        drawn = plot.draw([DrawnCurve(name, series, ink)], marks, view, page.span, log, (each, rows))
        blocks.append(
            [literal(" " * drawn.gutter + shortened(name, each - drawn.gutter, True), f"strong {ink}"), *drawn.rows]
        )
    return side_by_side(blocks, each)


def _evidence(page: Postmortem, width: int) -> list[Cells]:
    if width < _TWO_COLUMNS_FROM or not page.batch:
        return stacked(_moves(page), _batch(page, width), _console(page, width))
    each = block_width(width, 2)
    return stacked(side_by_side([_moves(page), _batch(page, each)], each), _console(page, width))


def _moves(page: Postmortem) -> list[Cells]:
    if len(page.moves) < 2:
        return []
    digits, widest_what = widest(f"{move.step:,}" for move in page.moves), widest(move.what for move in page.moves)
    lines = [literal("What moved, in order", "strong")]
    for move in page.moves:
        symbol, ink = (wording.SYMBOLS[move.severity], move.severity) if move.severity else ("○", "")
        step = literal(f"step {move.step:>{digits},} ", "quiet")
        lines.append(step + literal(f"{symbol} {move.what:<{widest_what}}  ", ink) + literal(move.how, "quiet"))
    return lines


def _batch(page: Postmortem, width: int) -> list[Cells]:
    if not page.batch:
        return []
    lines = [literal(f"The batch of step {page.batch_step:,}", "strong")]
    if max(map(len, page.batch)) <= _SHORT_ITEM:
        return lines + wrap(literal(", ".join(page.batch)), width)
    most = max(1, _BATCH_LINES // len(page.batch))
    for item in page.batch[:_BATCH_ITEMS]:
        lines += [[("│ ", "frame"), (line, "")] for line in wrapped(" ".join(item.split()), width - 2, most)]
    if left_out := len(page.batch[_BATCH_ITEMS:]):
        lines.append(literal(f"{left_out:,} more; check --json has them", "quiet"))
    return lines


def _console(page: Postmortem, width: int) -> list[Cells]:
    if not page.console:
        return []
    digits = len(str(page.console[-1].number))
    return [literal("Console", "strong") + literal("  c opens it there", "quiet")] + [
        literal(f"{line.number:>{digits}} ", "frame")
        + literal(shortened(line.text, width - digits - 1), page.lead.severity if line.is_the_one else "quiet")
        for line in page.console
    ]
