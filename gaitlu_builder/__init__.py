"""Build gait datasets from walking videos, then train and score models on them."""
