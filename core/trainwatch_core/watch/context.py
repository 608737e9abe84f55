"""What all the runs of a session share."""

from dataclasses import dataclass

from trainwatch_core.watch.config import Config
from trainwatch_core.watch.process import JobProcess
from trainwatch_core.watch.resume import CheckpointChecker
from trainwatch_core.watch.views import RunView


@dataclass(frozen=True)
class SessionContext:
    config: Config
    following: bool
    began: float  # when the watching did
    checker: CheckpointChecker
    process: JobProcess | None = None
    baseline: RunView | None = None
