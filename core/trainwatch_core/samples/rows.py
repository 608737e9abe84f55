"""The rows of a table as text samples, whatever its trainer calls the columns."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from trainwatch_core.inspection.training_text.turns import Turn, turns_in
from trainwatch_core.samples.items import Sample, TextSample

Fields = Mapping[str, Any]

# In each, the first that a row has is taken.
_PROMPTS = ("prompt", "input", "query", "question", "instruction")
_COMPLETIONS = ("completion", "output", "response", "generation", "prediction", "text", "answer")
_TOTALS = ("reward", "score", "total_reward")
_CUTS = ("cut", "truncated", "is_truncated", "clipped")
_STEPS = ("step", "global_step")
_NO_REWARDS = re.compile(r"advantages?|gts|ground_truth|answer|pred|label|epoch|rank|(?:.*_)?(?:u?id|idx|index)")
_NUMBERED = re.compile(r"(input|output|score)_(\d+)")


def text_samples(rows: Sequence[Fields]) -> list[Sample]:
    """Some trainers log the whole table again with each new row, so only its last step is taken."""
    last_step = _step_of(rows[-1]) if rows else None
    if any(_NUMBERED.fullmatch(name) or name == "text" for name in (rows[0] if rows else ())):
        rows = [row for row in rows if _step_of(row) == last_step]
    return [_sample(fields) for row in rows for fields in _unfolded(row)]


def turns_of(value: object, role: str) -> tuple[Turn, ...]:
    if value is None or value == "":
        return ()
    turns = turns_in(value, role)
    # A model may well write a list of objects, which is no conversation unless each has a role.
    return tuple(turns) if turns and all(turn.role for turn in turns) else (Turn(role, str(value), role),)


def _step_of(row: Fields) -> object:
    return next((row[name] for name in _STEPS if name in row), None)


def _unfolded(row: Fields) -> Iterator[Fields]:
    """verl puts the samples of a step side by side: input_1, output_1, score_1, input_2 and so on."""
    numbered: dict[str, dict[str, Any]] = {}
    for name, value in row.items() if "input_1" in row and "output_1" in row else ():
        if match := _NUMBERED.fullmatch(name):
            numbered.setdefault(match[2], {})[match[1]] = value
    yield from numbered.values() or [row]


def _sample(row: Fields) -> TextSample:
    rest = dict(row)
    spelled = {name.lower(): name for name in row}

    def take(names: tuple[str, ...]) -> Any:
        return next((rest.pop(spelled[name]) for name in names if name in spelled), None)

    take(_STEPS)
    prompt, completion, total, is_cut = map(take, (_PROMPTS, _COMPLETIONS, _TOTALS, _CUTS))
    if isinstance(total, str):
        with suppress(ValueError):
            total = float(total)
    if is_cut is None and "finish_reason" in rest:
        is_cut = rest.pop("finish_reason") == "length"
    if isinstance(rest.get("rewards"), dict):
        parts = rest.pop("rewards")
    else:
        names = [name for name in rest if _is_number(rest[name]) and not _NO_REWARDS.fullmatch(name.lower())]
        parts = {name: rest.pop(name) for name in names}
    return TextSample(
        turns_of(prompt, "user"),
        turns_of(completion, "assistant"),
        reward=float(total) if _is_number(total) else None,
        rewards={name: float(value) for name, value in parts.items() if _is_number(value)},
        is_cut=None if is_cut is None else bool(is_cut),
        details={name: _spelled(value) for name, value in rest.items() if value is not None and value == value},
    )


def _is_number(value: object) -> bool:
    """TRL writes NaN for a reward that does not apply to a prompt."""
    return (isinstance(value, int) and abs(value) < 1 << 63) or (isinstance(value, float) and not math.isnan(value))


def _spelled(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
