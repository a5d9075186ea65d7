"""Ordering and identifying sequences by their content.

A dataset's rows follow its random ids, so they differ between two builds of the same videos. This order does not.
"""

import hashlib

import numpy as np

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import LABELS, text_column
from gaitlu.pipeline.progress import progress_bar

_NUMBERS = ("frames", "fps", "height_px", "quality")
_SAMPLED_SEQUENCES = 16


def content_order(dataset: Dataset) -> np.ndarray:
    """Row numbers, sorted by what the index says of each sequence. Pixels are read only to break ties."""
    ranks = _ranks(_keys(dataset))
    for whole in (False, True):  # one frame settles nearly every tie, at a hundredth of the reading
        tied = np.flatnonzero(np.bincount(ranks)[ranks] > 1)
        if not len(tied):
            break
        digests = np.zeros(len(dataset), np.uint64)
        with progress_bar("Ordering", len(tied), "sequences", delay_s=3) as bar:
            for row in tied.tolist():
                digests[row] = _pixel_digest(dataset, row, whole)
                bar.update(1)
        ranks = _ranks([ranks, digests])
    return np.argsort(ranks, kind="stable")


def content_fingerprint(dataset: Dataset) -> str:
    """A digest of every sequence's labels and measures, and of some pixels of a few spread over the dataset."""
    keys, digest = _keys(dataset), hashlib.sha256()
    ranks = _ranks(keys)
    order = np.argsort(ranks)
    for key in keys:
        digest.update("\n".join(key[order].tolist()).encode() if key.dtype.kind == "U" else key[order].tobytes())
    sampled = np.isin(ranks, ranks[order[:: max(1, len(order) // _SAMPLED_SEQUENCES)]])  # with all that tie with them
    digest.update(str(sorted(_pixel_digest(dataset, row, False) for row in np.flatnonzero(sampled).tolist())).encode())
    return digest.hexdigest()[:16]


def sequence_digests(dataset: Dataset) -> list[str]:
    """For each sequence, a digest of its length and its middle frame."""
    return [f"{_pixel_digest(dataset, row, False) ^ frames:016x}" for row, frames in enumerate(dataset.frames.tolist())]


def _keys(dataset: Dataset) -> list[np.ndarray]:
    numbers = [np.nan_to_num(dataset.column(name).astype("<f8"), nan=-1) for name in _NUMBERS]
    return [*(text_column(dataset.index, name) for name in LABELS), *numbers]


def _ranks(keys: list[np.ndarray]) -> np.ndarray:
    """Each row's place when sorted by the first key, then the second, and so on. Equal rows share a place."""
    order = np.lexsort(keys[::-1])
    ranks = np.zeros(len(order), np.int64)
    ranks[order[1:]] = np.logical_or.reduce([key[order[1:]] != key[order[:-1]] for key in keys]).cumsum()
    return ranks


def _pixel_digest(dataset: Dataset, row: int, whole: bool) -> int:
    pixels = dataset.pixels(row) if whole else dataset.pixels(row, int(dataset.frames[row]) // 2, 1)
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8])
