"""Drives the whole pipeline, from the sources that a user names to immutable views of their runs."""
