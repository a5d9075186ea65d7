"""Turning the public gait benchmarks, as downloaded, into datasets."""
