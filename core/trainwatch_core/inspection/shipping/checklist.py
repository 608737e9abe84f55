"""What the checks found, and what they could not look at."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trainwatch_core.inspection.model import ModelReport
from trainwatch_core.inspection.report import Problem, Severity


@dataclass
class Checklist:
    problems: list[Problem] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=dict)  # a reason -> the topics that it kept us from

    def add(self, severity: Severity, code: str, subject: str, fault: str, fix: str = "") -> None:
        """`fault` follows the subject, and says what will happen."""
        self.problems.append(Problem(severity, code, subject, f"{fault}. {fix}." if fix else fault))

    def done(self, topic: str) -> None:
        self.checked.append(topic)

    def skip(self, reason: str, *topics: str) -> None:
        self.skipped.setdefault(reason, []).extend(topics)

    @property
    def not_checked(self) -> tuple[str, ...]:
        return tuple(f"{in_words(topics)} ({reason})" for reason, topics in self.skipped.items() if topics)

    def applied_to(self, report: ModelReport) -> ModelReport:
        return replace(
            report,
            problems=tuple(dict.fromkeys([*report.problems, *self.problems])),
            checked=tuple(dict.fromkeys([*report.checked, *self.checked])),
            not_checked=(*self.not_checked, *report.not_checked),
        )


def in_words(items: Sequence[str]) -> str:
    *first, last = dict.fromkeys(items)
    return f"{', '.join(first)} and {last}" if first else last


def and_more(items: Sequence[object]) -> str:
    """To follow the first of several."""
    return f" (and {len(items) - 1:,} more)" if len(items) > 1 else ""
