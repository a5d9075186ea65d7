"""From datasets to batches: selection, sampling and loading."""
