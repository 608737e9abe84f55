"""What `probes=True` measures inside a model: activations, attention and the size of updates."""
