"""The baseline that needs no training: a sequence's mean silhouette, also called its gait energy image."""

import numpy as np

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.stages.normalise import SIZE_PX
from gaitlu.training.evaluation.embeddings import Embeddings

BASELINE = "mean-silhouette"


def mean_silhouettes(dataset: Dataset) -> Embeddings:
    """Embeddings of one part: the 4,096 pixels of the mean silhouette, from 0 to 1."""
    means = np.empty((len(dataset), SIZE_PX * SIZE_PX, 1), np.float32)
    for row, mean in enumerate(means):
        silhouettes = dataset.silhouettes(row)
        mean[:] = silhouettes.sum(axis=0, dtype=np.uint32).reshape(-1, 1) / (255 * len(silhouettes))
    return Embeddings.of(dataset, means).made_by(BASELINE)
