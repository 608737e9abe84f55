"""Data files: each reader gives Arrow batches, and one analysis serves them all."""
