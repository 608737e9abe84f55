"""The checkpoints in a run's folders, and whether one is safe to resume from."""

from trainwatch_core.inspection.checkpoints.finding import Checkpoint, find_checkpoints
from trainwatch_core.inspection.checkpoints.soundness import Soundness, examine
from trainwatch_core.inspection.checkpoints.steps import RunTimeline

__all__ = ["Checkpoint", "RunTimeline", "Soundness", "examine", "find_checkpoints"]
