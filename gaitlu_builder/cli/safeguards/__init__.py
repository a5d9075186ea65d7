"""The commands that check a dataset, take people out of it, and prepare it for sharing."""
