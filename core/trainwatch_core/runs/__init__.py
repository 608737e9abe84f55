"""Batches become runs: a series for each metric, across restarts and ranks."""
