"""From frames to sequences: a module for each stage, with its settings beside it."""
