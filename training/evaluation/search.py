"""Looking probes up in galleries. Of equally near gallery sequences, the earlier one wins."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaitlu.training.evaluation.distance import Gallery
from gaitlu.training.evaluation.embeddings import Embeddings


def numbered(*labels: np.ndarray) -> np.ndarray:
    """A number for each row, shared by the rows that are equal in all of these labels."""
    numbers = np.zeros(len(labels[0]), np.int64)
    for column in labels:
        distinct, codes = np.unique(column, return_inverse=True)
        numbers = np.unique(numbers * len(distinct) + codes, return_inverse=True)[1]
    return numbers


def recordings(embeddings: Embeddings, within_recordings: bool) -> np.ndarray:
    """A number for each row. Rows that share one are never matched against each other.

    Sequences with equal labels are one recording, such as the passes in one video. They share clothes, light and
    segmentation faults, so matching them is far easier than recognising a person.
    """
    if within_recordings:
        return np.arange(len(embeddings))
    return numbered(embeddings.subject, embeddings.condition, embeddings.view)


@dataclass(frozen=True)
class Search:
    """Probes and galleries are given as rows of `vectors`."""

    vectors: np.ndarray
    subjects: np.ndarray  # a number for each row
    groups: np.ndarray  # likewise. A probe does not see its own group, which lies within its subject.
    distance: str = "euclidean"
    device: str = "cpu"
    advance: Callable[[int], object] = lambda pairs: None

    def matchable(self, gallery: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Whether the gallery has a sequence of each probe's subject outside the probe's group."""
        of_subject, of_group = (
            np.bincount(numbers[gallery], minlength=numbers.max() + 1)[numbers[probes]]
            for numbers in (self.subjects, self.groups)
        )
        return np.asarray(of_subject > of_group)

    def hits(self, gallery: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Whether each probe's nearest gallery sequence is of the same subject."""
        nearest = np.empty(len(probes), np.int64)
        for chunk, distances in self._gallery(gallery).distances(probes):
            nearest[chunk] = gallery[distances.argmin(axis=1)]
            self.advance(distances.size)
        return self._is_match(nearest, probes)

    def match_ranks(self, gallery: np.ndarray, probes: np.ndarray) -> list[np.ndarray]:
        """For each probe, the ranks from 1 of all its true matches. Every probe must be matchable."""
        ranks = []
        for chunk, distances in self._gallery(gallery).distances(probes):
            for probe, row in zip(probes[chunk], distances):
                true = self._is_match(gallery, probe)
                near = np.flatnonzero(row <= row[true].max())  # nothing past the last match needs sorting
                ranks.append(np.flatnonzero(true[near[np.argsort(row[near], kind="stable")]]) + 1)
            self.advance(distances.size)
        return ranks

    def _gallery(self, rows: np.ndarray) -> Gallery:
        return Gallery(self.vectors, rows, self.distance, self.device, self.groups)

    def _is_match(self, rows: np.ndarray, probes: np.ndarray) -> np.ndarray:
        return np.asarray((self.subjects[rows] == self.subjects[probes]) & (self.groups[rows] != self.groups[probes]))
