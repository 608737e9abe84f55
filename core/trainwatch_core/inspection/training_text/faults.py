"""What can be wrong with an example. Each check takes a table of turns, and gives the rows that fail it."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trainwatch_core.inspection.training_text.shapes import Shape
from trainwatch_core.inspection.training_text.turn_table import CHOSEN, REJECTED, SHARED

# What is said of the rows that have each fault.
FAULTS = {
    "empty_prompt": "an empty prompt",
    "empty_reply": "an empty reply",
    "missing_reply": "no reply at the end",
    "unknown_role": "an unknown role",
    "turn_order": "turns out of order",
    "same_pair": "the same chosen and rejected",
    "empty_text": "no text",
}
Rows = NDArray[np.int64]
_ROW, _PART, _SIDE, _IS_EMPTY = map(pl.col, ("row", "part", "side", "is_empty"))


def faulty_rows(turns: pl.DataFrame, rows: int, shape: Shape) -> dict[str, Rows]:
    """For each fault that rows of this shape can have."""
    if shape.kind == "text":
        return {"empty_text": _all_but(rows_where(turns, ~_IS_EMPTY), rows)}
    found = {
        "empty_prompt": _with_empty_prompt(turns, rows, shape),
        "empty_reply": rows_where(turns, _IS_EMPTY & (_SIDE == "assistant")),
        "unknown_role": rows_where(turns, has_unknown_role(shape)),
    }
    endings = (CHOSEN, REJECTED) if shape.pair else (SHARED,)
    if shape.has_replies:
        found["missing_reply"] = _in_any([_all_but(_answered(turns, ending), rows) for ending in endings])
    if shape.has_messages:
        found["turn_order"] = _in_any([_out_of_order(turns, ending) for ending in endings])
    if shape.pair:
        found["same_pair"] = _with_same_sides(turns)
    return found


def rows_where(turns: pl.DataFrame, condition: pl.Expr) -> Rows:
    return np.unique(turns.select(_ROW.filter(condition)).to_series().to_numpy())


def has_unknown_role(shape: Shape) -> pl.Expr:
    return ~pl.col("role").is_in(list(shape.roles))


def _all_but(some: Rows, rows: int) -> Rows:
    return np.flatnonzero(np.bincount(some, minlength=rows) == 0)


def _in_any(found: list[Rows]) -> Rows:
    return np.unique(np.concatenate(found))


def _with_empty_prompt(turns: pl.DataFrame, rows: int, shape: Shape) -> Rows:
    """An empty column gives no turn at all."""
    empty = rows_where(turns, _IS_EMPTY & (_SIDE == "user"))
    if not any(role == "user" for _, role in shape.sources):
        return empty
    return _in_any([empty, _all_but(rows_where(turns, _SIDE.is_null() | (_SIDE == "user")), rows)])


def _answered(turns: pl.DataFrame, ending: int) -> Rows:
    """A turn of an unknown role may be the reply, and has a fault of its own."""
    speaks = _SIDE.is_null() | _SIDE.is_in(["user", "assistant"])
    spoken = turns.select("row", "part", "side").filter(_PART.eq(ending) & speaks)
    is_last = _ROW.ne_missing(_ROW.shift(-1))
    return spoken.filter(is_last & _SIDE.ne_missing("user"))["row"].to_numpy()


def _out_of_order(turns: pl.DataFrame, ending: int) -> Rows:
    """Strict templates refuse these, and the others train on them wrongly."""
    calls_a_tool = (pl.col("extras") != "") | (pl.col("role") == "function_call")
    outline = turns.select("row", "part", "side", "is_message", calls=calls_a_tool)
    is_first = _ROW.ne_missing(_ROW.shift())
    before = _SIDE.shift()
    opens = is_first | (before == "system")
    follows_a_message = ~is_first & pl.col("is_message").shift()
    is_about_a_call = pl.col("calls") | pl.col("calls").shift()  # some sets give each call a turn of its own
    is_wrong = (
        ((_SIDE == "system") & ~opens)
        | ((_SIDE == "user") & (before == "user") & follows_a_message)
        | ((_SIDE == "assistant") & opens)
        | ((_SIDE == "assistant") & (before == "assistant") & ~is_about_a_call)
        | ((_SIDE == "tool") & (opens | (before == "user")))
    )
    return rows_where(outline.filter(_PART.is_in([SHARED, ending])), is_wrong & pl.col("is_message"))


def _with_same_sides(turns: pl.DataFrame) -> Rows:
    said = pl.concat_str("role", pl.lit(":"), pl.concat_str("reasoning", "text", "extras").str.strip_chars())
    chosen, rejected = (
        turns.filter(_PART.eq(part)).group_by("row").agg(said=said.hash()) for part in (CHOSEN, REJECTED)
    )
    return np.sort(chosen.join(rejected, on=["row", "said"])["row"].to_numpy())
