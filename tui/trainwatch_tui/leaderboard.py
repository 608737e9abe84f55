"""The leaderboard as lines, for the Runs tab and for `compare`."""

from collections.abc import Callable, Sequence

import numpy as np

from trainwatch_core.charts.axes import fit
from trainwatch_core.charts.raster import Cells
from trainwatch_core.common.text import number
from trainwatch_core.compare.effects import Effect
from trainwatch_core.compare.leaderboard import Entry, Leaderboard
from trainwatch_core.compare.varied import spelled
from trainwatch_core.postmortem.claims import claim_of
from trainwatch_tui import wording
from trainwatch_tui.drawing.page import PageLayout
from trainwatch_tui.drawing.sparks import spark_cells
from trainwatch_tui.drawing.table import Filler, Table, TableColumn
from trainwatch_tui.drawing.text import bar, fitted, flow, kept_distinct, literal, plain, shortened, widest, wrap

_WIDEST_SETTING, _WIDEST_TITLE, _WIDEST_NAME = 18, 20, 40
_EFFECTS_LISTED = 4
_SHARE_BAR = 16
_DIGITS = 4

Mark = Callable[[Entry], tuple[str, str]]


def sort_columns(board: Leaderboard) -> dict[str, str]:
    """What the rows can be sorted by, each with its title."""
    settings = {
        f"/{key}": title for key, title in zip(board.columns, kept_distinct(board.columns, _WIDEST_TITLE), strict=True)
    }
    standing = {"state": "state", "health": "health", **settings}
    if board.group_keys is None:
        return {"best": "best", **standing, "best_step": "best at", "step": "step", "run": "run"}
    return {"best": "mean", "spread": "spread", "runs": "runs", **standing, "step": "step", "run": "run"}


def family_heading(board: Leaderboard, width: int) -> list[Cells]:
    title = literal(board.count_words, "strong") + literal(f" {board.ranking_words}", "quiet")
    winner = [literal(board.winner_words, "accent")] if board.winner_words else []
    return flow([title, *winner], width, literal("   "))


def leaderboard_table(
    board: Leaderboard,
    rows: Sequence[Entry],
    layout: PageLayout,
    now: float,
    mark: Mark | None = None,
    arrows: dict[str, str] | None = None,
    in_line_with: Sequence[Entry] = (),
) -> Table[Entry]:
    """The first columns are as wide as the rows of `in_line_with` need, so that several tables line up."""
    measured = in_line_with or rows
    titles = {key: title + (arrows or {}).get(key, "") for key, title in sort_columns(board).items()}
    names = [entry.name for entry in measured]
    short = dict(
        zip(names, kept_distinct(names, min(_WIDEST_NAME, layout.width // 3)) if layout.clips else names, strict=True)
    )
    digits = len(str(len(measured)))

    def name_cell(entry: Entry) -> Cells:
        has_won = entry.place == 1 and len(rows) > 1 and entry.health == "ok"
        place = literal(f"{entry.place or '':>{digits}} ", "strong ok" if has_won else "quiet")
        return [
            *place,
            *([mark(entry)] if mark else []),
            *literal(short[entry.name], "strong" if has_won else ""),
        ]

    def column(
        key: str, cell: Callable[[Entry], Cells | str], width: int, need: int, right: bool = True
    ) -> TableColumn[Entry]:
        return TableColumn(titles[key], widest([titles[key]], width), cell, right, need)

    def setting(key: str, need: int) -> TableColumn[Entry]:
        values = {spelled(value) for value in {entry.setting(key) for entry in rows}}
        width = min(_WIDEST_SETTING, widest(values)) if layout.clips else widest(values)
        return column(
            f"/{key}", lambda entry: literal(shortened(spelled(entry.setting(key)), width, True), "accent"), width, need
        )

    def state(entry: Entry) -> Cells:
        return wording.state_and_time(entry.run, now)

    columns = [column("best", _best, _best_width(measured), need=9)]
    if board.group_keys is None:
        later = [setting(key, need=8 if place < 3 else 3) for place, key in enumerate(board.columns)]
        later.append(column("best_step", lambda entry: literal(_whole(entry.best_step), "quiet"), 7, need=1))
    else:
        columns.append(column("spread", _spread, widest(map(_spread, measured), 8), need=8))
        columns.append(column("runs", lambda entry: str(len(entry.runs)), 4, need=5))
        later = [setting(key, need=0) for key in board.columns]
    columns += [
        column("state", state, widest({plain(state(entry)) for entry in measured}), need=10, right=False),
        column("health", _health, widest(map(wording.verdict, set(map(_claim, measured)))), need=9, right=False),
        *later,
        column("step", lambda entry: _whole(entry.run.step), 7, need=2),
    ]

    def curve(width: int, entry: Entry) -> Cells:
        series = board.objective.series_in(entry.run) if board.objective else None
        return spark_cells(series, width, mark(entry)[1] if mark else "primary")

    name_width = digits + 1 + (2 if mark else 0) + widest(short.values())
    name = TableColumn[Entry](" " * (name_width - widest(short.values())) + titles["run"], name_width, name_cell)
    return Table(rows, name, columns, layout, Filler("", curve, most=24))


def _whole(amount: int | None) -> str:
    return "" if amount is None else f"{amount:,}"


def _best(entry: Entry) -> Cells:
    return [] if entry.best is None else literal(number(entry.best, _DIGITS), "strong")


def _best_width(rows: Sequence[Entry]) -> int:
    """The longest number is among the extremes, so the others need not be spelled."""
    values = [best for entry in rows if (best := entry.best) is not None]
    extremes = [min(values), max(values), min(values, key=abs)] if values else []
    return widest((number(value, _DIGITS) for value in extremes), 8)


def _spread(entry: Entry) -> str:
    return "" if entry.spread is None else f"± {number(entry.spread, 2)}"


def _claim(entry: Entry) -> str:
    return claim_of(entry.run, entry.health)


def _health(entry: Entry) -> Cells:
    return literal(wording.verdict(_claim(entry)), wording.ink(_claim(entry)))


def effect_lines(board: Leaderboard, width: int) -> list[Cells]:
    """The finding, the metric against the leading setting, and each setting's share. None if nothing can be said."""
    if not board.effects or board.objective is None:
        return []
    lines = wrap(literal(board.what_mattered), width)
    effects = board.effects[:_EFFECTS_LISTED]
    labels = [*(level.label for level in effects[0].levels), *(effect.key for effect in effects)]
    margin = min(widest(labels), width // 3)
    lines += [[], *_strips(effects[0], board.objective.metric, margin, width), []]
    for effect, key in zip(effects, kept_distinct([effect.key for effect in effects], margin), strict=True):
        share = bar(effect.share, _SHARE_BAR, "primary" if effect.is_clear else "quiet")
        lines.append([*literal(f"{key:>{margin}} {effect.share:4.0%} ", "" if effect.is_clear else "quiet"), *share])
    return lines


def _strips(effect: Effect, metric: str, margin: int, width: int) -> list[Cells]:
    """A line for each value of the setting, with a dot for each run."""
    room = max(8, min(width - margin - 2, 60))
    scores = np.array([score for level in effect.levels for score in level.scores])
    scale = fit([(scores, scores)], log=bool(0 < 10 * scores.min() < scores.max()))
    lines = []
    for level in effect.levels:
        shares = scale.share(np.array(level.scores))
        marks = {
            round(min(max(share, 0), 1) * (room - 1)): "●" if -1e-9 <= share <= 1 + 1e-9 else "»«"[share < 0]
            for share in shares.tolist()
        }
        dots = [(marks[place], "primary") if place in marks else ("┈", "frame") for place in range(room)]
        lines.append([(shortened(level.label, margin).rjust(margin), "accent"), (" │", "frame"), *dots])
    low, high = (number(10**end if scale.log else end) for end in (scale.low, scale.high))
    between = fitted(metric.center(max(0, room - len(low) - len(high))), room - len(low) - len(high))
    return [*lines, literal(f"{shortened(effect.key, margin, True):>{margin}}  {low}{between}{high}", "quiet")]
