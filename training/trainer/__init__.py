"""The training loop, with its step, processes, checkpoints and logs."""
