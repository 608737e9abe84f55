"""What the log itself explains: a new stage, a warm-up, a learning rate that comes back."""
