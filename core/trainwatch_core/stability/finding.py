"""What a rule reports. The verdict, and not the rule, decides how grave it is."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from trainwatch_core.processes.stacks import JobStacks
from trainwatch_core.stability.describe.samples import Span
from trainwatch_core.stability.evidence import Evidence

# What a finding shows by itself: no harm, what may be an accident of logging, a real effect, or the end of the run.
Effect = Literal["harmless", "doubtful", "real", "fatal"]

# Harm is the share of what was learnt that has been lost again. It is 1 at the level of the untrained model.
TOTAL_HARM, FAR_BEYOND_UNTRAINED = 0.8, 3


class Checkup(NamedTuple):
    """A moment at which a change for the worse was large, had lasted, and was not mending."""

    key: int
    harm: float
    is_sudden: bool = False


@dataclass(frozen=True)
class Finding:
    kind: str
    metric: str | None
    span: Span
    evidence: Evidence | str
    effect: Effect = "real"

    explanation: Evidence | None = None  # what the log itself gives as the reason
    is_shift: bool = False  # a metric left its level, so the other metrics may bear on it
    is_sudden: bool = True
    checkups: tuple[Checkup, ...] = ()

    layer: str | None = None
    rank: int | None = None
    line: int | None = None  # in the console
    number: int = 0  # tells apart findings of one kind, metric and step
    is_old: bool = False  # all its evidence was written before the watching began
    is_pending: bool = False  # the next lines, or their absence, will settle it
    error: str = ""  # of a crash, as the job printed it
    causes: tuple[Evidence, ...] = ()
    stacks: JobStacks | None = None
