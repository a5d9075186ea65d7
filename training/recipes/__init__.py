"""Recipes: typed settings that make a model, its loss and its batches."""
