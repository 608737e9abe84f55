"""A run's settings: read from files, flattened and masked."""
