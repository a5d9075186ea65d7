"""Embeddings with their labels, and the npz file that holds them."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, Self

import numpy as np

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.shard import locate_member
from gaitlu.pipeline.format.store import atomic_file

LABELS = ("id", "subject", "condition", "view")


class Embeddings:
    """`embeddings` [sequence, channel, part], and a text array for each label. A missing label is ""."""

    def __init__(
        self, embeddings: np.ndarray, id: Any = None, subject: Any = None, condition: Any = None, view: Any = None
    ) -> None:
        if embeddings.ndim not in (2, 3) or embeddings.dtype.kind not in "fiu" or 0 in embeddings.shape[1:]:
            raise GaitluError(
                f"Embeddings must be numbers shaped [sequence, channel, part], not {embeddings.dtype} "
                f"{list(embeddings.shape)}"
            )
        self.embeddings = embeddings if embeddings.ndim == 3 else embeddings[:, :, None]
        self.id = self._labels("id", id)
        self.subject = self._labels("subject", subject)
        self.condition = self._labels("condition", condition)
        self.view = self._labels("view", view)

    def __len__(self) -> int:
        return len(self.embeddings)

    def __repr__(self) -> str:
        return f"Embeddings({list(self.embeddings.shape)})"

    @classmethod
    def of(cls, dataset: Dataset, embeddings: np.ndarray) -> Self:
        """One embedding for each row of a dataset, labelled from its index."""
        return cls(embeddings, *(dataset.column(name) for name in LABELS))

    def save(self, path: str | os.PathLike[str]) -> None:
        labels: dict[str, Any] = {name: getattr(self, name) for name in LABELS if (getattr(self, name) != "").any()}
        with atomic_file(Path(path)) as file:
            np.savez(file, embeddings=self.embeddings, **labels)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Uncompressed embeddings are mapped, not read: OU-MVLP's take 9 GB."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                if "embeddings" not in arrays:
                    raise ValueError(f"it has no array named embeddings, only {', '.join(arrays) or 'none'}")
                labels = {name: arrays[name] for name in LABELS if name in arrays}
                assert arrays.zip is not None
                entry = arrays.zip.getinfo("embeddings.npy")
                if entry.compress_type != zipfile.ZIP_STORED:
                    return cls(arrays["embeddings"], **labels)
                return cls(locate_member(file, entry).map(path), **labels)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise GaitluError(f"{path} is not an embeddings file (npz of numbers and text): {error}") from None

    def _labels(self, name: str, values: Any) -> np.ndarray:
        if values is None:
            return np.full(len(self), "")
        labels = np.asarray(values)
        if labels.shape != (len(self),):
            raise GaitluError(f"There are {len(self)} embeddings, but {name} is shaped {list(labels.shape)}")
        if labels.dtype == object:
            labels = np.array(["" if label is None else str(label) for label in labels.tolist()], str)
        elif labels.dtype.kind == "f":  # MATLAB and pandas turn whole numbers into floats
            labels = np.array(["" if np.isnan(label) else f"{label:.15g}" for label in labels], str)
        return labels.astype(str)
