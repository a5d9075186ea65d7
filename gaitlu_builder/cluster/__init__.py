"""Ray: the worker, its pool, resources, and a local Ray."""
