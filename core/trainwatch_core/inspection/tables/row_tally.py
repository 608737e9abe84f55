"""How many rows have something wrong with them, and which are the first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from trainwatch_core.common.text import plural
from trainwatch_core.inspection.report import FIRST_FEW, Problem


@dataclass
class RowTally:
    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, rows: Sequence[int] | NDArray[Any]) -> None:
        """In order, and after those that it has."""
        self.count += len(rows)
        self.first += map(int, rows[: FIRST_FEW - len(self.first)])

    @property
    def in_words(self) -> str:
        return plural(self.count, "row")

    def problem(self, code: str, subject: str, message: str) -> Problem:
        return Problem("warning", code, subject, message, self.count, tuple(self.first))
