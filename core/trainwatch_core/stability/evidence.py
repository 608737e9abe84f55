"""What a rule saw, kept as figures. The sentence is made from them when somebody reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from string import Formatter

from trainwatch_core.common.text import number
from trainwatch_core.runs.keys import step_of

Figure = float | int | str


def at_step(key: int) -> str:
    return f"step {step_of(key):,}"


@dataclass(frozen=True)
class Wording:
    """How to say what a rule found, and what to do about it if that is not what its kind advises.

    Both texts are templates. `{x}` is a measured value, `{x:rough}` one to two digits, `{x:step}` a key as its step,
    and `{x:count}` a whole number. `{metric}`, `{began}` and `{rank}` come from the alert.
    """

    sentence: str
    advice: str = ""

    def of(self, **figures: Figure) -> "Evidence":
        return Evidence(self, tuple(figures.items()))


@dataclass(frozen=True)
class Evidence:
    wording: Wording
    figures: tuple[tuple[str, Figure], ...] = ()

    def fill(self, template: str, about_alert: Mapping[str, Figure]) -> str:
        return _Writer().vformat(template, (), {**about_alert, **dict(self.figures)})


class _Writer(Formatter):
    def format_field(self, value: Figure, format_spec: str) -> str:
        if isinstance(value, str):
            return value
        if format_spec == "step":
            return at_step(int(value))
        if format_spec == "count":
            return f"{round(value):,}"
        if format_spec == "rough":
            return number(value, 2)
        return format(value, format_spec) if format_spec else number(value)
