"""Judges a run: the fixed rules, the adaptive detectors, their alerts and the verdict."""
