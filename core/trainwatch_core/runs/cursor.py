"""How far one input has come with one rank of one run."""

from dataclasses import dataclass, field

from trainwatch_core.runs.repeats import RepeatFilter
from trainwatch_core.runs.run import Rank
from trainwatch_core.runs.steps import StepCounter
from trainwatch_core.runs.summaries import SummaryFilter


@dataclass
class Cursor:
    rank: Rank
    counter: StepCounter
    repeats: RepeatFilter = field(default_factory=RepeatFilter)
    summaries: SummaryFilter = field(default_factory=SummaryFilter)
    restarts: bool = False  # its first metrics begin a new attempt
