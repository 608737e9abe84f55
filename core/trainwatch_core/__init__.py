"""Reads training logs, judges them and inspects model and data files. Imports no UI library."""
