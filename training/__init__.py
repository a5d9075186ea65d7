"""Shards in, models and scores out."""
