"""`trainwatch-tui run`. The wrapper starts the job and relays its output and signals, and does nothing else.

All reading and judging is done by the watcher, a process of its own, so that no fault there can reach the job.
"""
