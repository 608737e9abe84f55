"""What the NVIDIA driver says of this machine's GPUs: their load, and their faults."""
