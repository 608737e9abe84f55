"""The checkpoints in a run's folders, and whether one is safe to resume from."""
