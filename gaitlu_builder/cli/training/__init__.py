"""The commands that train models and score them."""
