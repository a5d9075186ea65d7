"""Ordering and identifying sequences by their content.

A dataset's rows follow its random ids, so they differ between two builds of the same videos. This order does not.
"""

import hashlib

import numpy as np

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import LABELS, text_column

_NUMBERS = ("frames", "fps", "height_px", "quality")
_SAMPLED_SEQUENCES = 16


def content_order(dataset: Dataset) -> np.ndarray:
    """Row numbers, sorted by what the index says of each sequence. Pixels are read only to break ties."""
    keys = _keys(dataset)
    order = np.lexsort(keys[::-1])
    tied = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys])
    if not tied.any():
        return order
    digests = np.zeros(len(dataset), np.uint64)
    for row in np.union1d(order[1:][tied], order[:-1][tied]).tolist():
        digests[row] = int.from_bytes(_pixel_digest(dataset, row)[:8])
    return np.lexsort([digests, *keys[::-1]])


def content_fingerprint(dataset: Dataset) -> str:
    """A digest of every sequence's labels and measures, and of the pixels of a few spread over the dataset."""
    order, digest = content_order(dataset), hashlib.sha256()
    for key in _keys(dataset):
        digest.update("\n".join(key[order].tolist()).encode() if key.dtype.kind == "U" else key[order].tobytes())
    for row in order[:: max(1, len(order) // _SAMPLED_SEQUENCES)].tolist():
        digest.update(_pixel_digest(dataset, row))
    return digest.hexdigest()[:16]


def _keys(dataset: Dataset) -> list[np.ndarray]:
    numbers = [np.nan_to_num(dataset.column(name).astype("<f8"), nan=-1) for name in _NUMBERS]
    return [*(text_column(dataset.index, name) for name in LABELS), *numbers]


def _pixel_digest(dataset: Dataset, row: int) -> bytes:
    return hashlib.sha256(dataset.pixels(row).tobytes()).digest()
