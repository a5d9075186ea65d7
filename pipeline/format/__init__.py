"""The dataset format: a manifest, an index and shards, on disk or on object storage."""
