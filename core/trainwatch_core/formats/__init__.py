"""Bytes become column batches."""
