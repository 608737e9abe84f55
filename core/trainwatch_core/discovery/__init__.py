"""Finds what belongs to each run: its metrics, its console, its settings and the folders with its checkpoints."""
