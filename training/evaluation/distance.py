"""Distances from probes to a gallery, a chunk of probes at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gaitlu.pipeline.errors import GaitluError, SettingsError

DISTANCES = ("euclidean", "cosine")
_CHUNK_VALUES = 2**23  # float32 values in a chunk of probes, and in its distances
_CENTRE_SAMPLE = 64
_TILE = 512  # a tile of distances stays in the CPU's cache while the parts are summed


class Gallery:
    """Some rows of embeddings [sequence, channel, part], laid out so that a part's distances are one matrix product.

    Euclidean is the mean over parts of each part's distance. Cosine is one minus the mean of the parts' cosines.
    """

    def __init__(
        self,
        vectors: np.ndarray,
        rows: np.ndarray,
        distance: str,
        device: str = "cpu",
        groups: np.ndarray | None = None,
    ) -> None:
        """`groups` has a number for each of the vectors. By default each is in a group of its own."""
        if distance not in DISTANCES:
            raise SettingsError(f"Unknown distance {distance!r}. Known: {', '.join(DISTANCES)}")
        self.rows = rows
        self._vectors = vectors
        self._groups = np.arange(len(vectors)) if groups is None else groups
        self._cosine = distance == "cosine"
        self._device = device
        self._arrays: Any = np  # torch takes seconds to import, and is no faster on a CPU
        if device != "cpu":
            import torch

            self._arrays = torch
        # Points are centred first. |p|² + |g|² - 2pg loses its precision in float32 when they lie close together
        # and far from the origin, as an untrained encoder's do.
        self._centre = self._points(rows[:_CENTRE_SAMPLE])[0].mean(axis=1, keepdims=True)
        tile = _TILE if device == "cpu" else 16 * _TILE
        self._tiles = [self._prepare(rows[start : start + tile], probes=False) for start in range(0, len(rows), tile)]

    def distances(self, probes: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """For each slice of the probe rows, float32 [probe, gallery]. A probe is infinitely far from its own group."""
        step = int(np.clip(_CHUNK_VALUES // max(len(self.rows), self._vectors[0].size), 1, _TILE))
        enrolled = self._groups[self.rows]
        for start in range(0, len(probes), step):
            chunk = probes[start : start + step]
            prepared = self._prepare(chunk, probes=True)
            joined = self._arrays.concatenate([self._between(prepared, tile) for tile in self._tiles], axis=1)
            distances = joined if self._arrays is np else joined.cpu().numpy()
            for position in np.flatnonzero(np.isin(self._groups[chunk], enrolled)):
                distances[position, enrolled == self._groups[chunk[position]]] = np.inf
            yield slice(start, start + len(chunk)), distances

    def _points(self, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """Points [part, row, channel], and what to add to each one's squared distances.

        One minus a cosine is half the squared distance between unit vectors, so cosine's parts join into one.
        """
        block = np.asarray(self._vectors[rows], np.float32)
        squares = np.einsum("ncp,ncp->np", block, block)
        if not (finite := np.isfinite(squares).all(axis=1)).all():
            raise GaitluError(f"Embedding {rows[~finite][0]} holds NaN or infinity, so no score would mean anything.")
        if not self._cosine:
            return block.transpose(2, 0, 1), 0
        block /= np.sqrt(2 * block.shape[2] * squares)[:, None].clip(1e-12)
        return block.reshape(1, len(rows), -1), (squares == 0).mean(axis=1) / 2  # a part of zeros has cosine 0

    def _prepare(self, rows: np.ndarray, probes: bool) -> Any:
        """[part, row, channel + 2], such that a probe (-2p, 1, |p|²) times (g, |g|², 1) is their squared distance."""
        points, extra = self._points(rows)
        parts, count, channels = points.shape
        prepared = np.ones((parts, count, channels + 2), np.float32)
        centred = np.subtract(points, self._centre, out=prepared[..., :channels])
        prepared[..., channels + probes] = np.einsum("pnc,pnc->pn", centred, centred) + extra
        if probes:
            centred *= -2
        return self._arrays.asarray(prepared, device=self._device)

    def _between(self, probes: Any, gallery: Any) -> Any:
        arrays = self._arrays
        total = probes[0] @ gallery[0].T
        if self._cosine:
            return total
        arrays.sqrt(arrays.abs(total, out=total), out=total)  # rounding can leave a square just under zero
        part = arrays.empty_like(total)
        for probe_part, gallery_part in zip(probes[1:], gallery[1:]):
            arrays.matmul(probe_part, gallery_part.T, out=part)
            total += arrays.sqrt(arrays.abs(part, out=part), out=part)
        total /= len(probes)
        return total
