"""What every report has: what the thing is, and what is wrong with it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from trainwatch_core.inspection.files import FileError, Stamp

Severity = Literal["error", "warning", "info"]
_SEVERITIES = ("error", "warning", "info")
FIRST_FEW = 20


@dataclass(frozen=True)
class Problem:
    severity: Severity
    code: str
    subject: str
    message: str
    count: int | None = None  # of the rows or lines that have it
    rows: tuple[int, ...] = ()  # the first few, counted from 0
    lines: tuple[int, ...] = ()  # the first few, counted from 1

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value not in (None, ())}

    @classmethod
    def of(cls, error: FileError) -> "Problem":
        return cls("warning" if error.code == "not_opened" else "error", error.code, error.path.name, error.cause)

    @classmethod
    def of_changed(cls, stamp: Stamp) -> "Problem":
        message = "changed while it was being read, so these figures may mix two versions"
        return cls("warning", "changed", stamp.path.name, message)


@dataclass(frozen=True, kw_only=True)
class Report:
    path: Path
    kind: str
    format: str  # in words
    size_bytes: int
    problems: tuple[Problem, ...] = ()
    facts: tuple[tuple[str, str], ...] = ()  # labelled details that only this format has
    checked: tuple[str, ...] = ()  # what a tick rests on, each in a few words
    not_checked: tuple[str, ...] = ()  # each as "what (why not)"

    @property
    def has_errors(self) -> bool:
        return self.fails("error")

    def fails(self, fail_on: Severity) -> bool:
        """Whether any problem is this severe, or worse."""
        return any(_SEVERITIES.index(problem.severity) <= _SEVERITIES.index(fail_on) for problem in self.problems)

    @property
    def worst_first(self) -> list[Problem]:
        return sorted(self.problems, key=lambda problem: _SEVERITIES.index(problem.severity))

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "kind": self.kind,
            "format": self.format,
            "size_bytes": self.size_bytes,
            "problems": [problem.to_json() for problem in self.worst_first],
            "checked": self.checked,
            "not_checked": self.not_checked,
        }
