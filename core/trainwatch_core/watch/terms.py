"""What holds for every run of a session."""

from dataclasses import dataclass

from trainwatch_core.inputs.head_start import HeadStart
from trainwatch_core.watch.config import Config
from trainwatch_core.watch.process import JobProcess
from trainwatch_core.watch.resume import CheckpointChecker
from trainwatch_core.watch.views import RunView


@dataclass(frozen=True)
class Terms:
    config: Config
    following: bool
    began: float
    checker: CheckpointChecker
    process: JobProcess | None = None
    baseline: RunView | None = None
    head_start: HeadStart | None = None
