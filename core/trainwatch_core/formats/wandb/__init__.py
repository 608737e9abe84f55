"""The `.wandb` file that Weights & Biases keeps of every run, online or offline."""
