"""Weights, model files, and the two runtimes that run them."""
