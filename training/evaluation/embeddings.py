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
from gaitlu.pipeline.settings import without_folders
from gaitlu.training.data.order import sequence_digests
from gaitlu.training.evaluation.origin import EmbeddedData, Origin
from gaitlu.training.provenance import Provenance, gaitlu_version

LABELS = ("id", "subject", "condition", "view")
_TEXTS = (*LABELS, "digest")


class Embeddings:
    """`embeddings` [sequence, channel, part], and a text array for each label. A missing label is "".

    `digest` stands for each sequence's pixels. It tells whether two results were scored on the same sequences.
    """

    def __init__(
        self,
        embeddings: np.ndarray,
        id: Any = None,
        subject: Any = None,
        condition: Any = None,
        view: Any = None,
        *,
        digest: Any = None,
        origin: Origin | None = None,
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
        self.digest = self._labels("digest", digest)
        self.origin = origin or Origin()

    def __len__(self) -> int:
        return len(self.embeddings)

    def __repr__(self) -> str:
        return f"Embeddings({list(self.embeddings.shape)})"

    @classmethod
    def of(cls, dataset: Dataset, embeddings: np.ndarray, provenance: Provenance | None = None) -> Self:
        """One embedding for each row of a dataset, labelled from its index. `provenance` is that of the weights."""
        digests = sequence_digests(dataset)
        data = EmbeddedData.of(without_folders(dataset.store.location), digests)
        origin = Origin(version=gaitlu_version(), weights=provenance, dataset=data)
        return cls(embeddings, **{name: dataset.column(name) for name in LABELS}, digest=digests, origin=origin)

    def made_by(self, checkpoint: str | os.PathLike[str]) -> Self:
        """Record the name of the run or the checkpoint file. The folders above a run are not recorded."""
        path = Path(checkpoint).resolve()
        name = f"{path.parent.name}/{path.name}" if path.is_file() else path.name
        self.origin = self.origin.model_copy(update={"checkpoint": name})
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        labels: dict[str, Any] = {name: getattr(self, name) for name in _TEXTS if (getattr(self, name) != "").any()}
        with atomic_file(Path(path)) as file:
            np.savez(file, embeddings=self.embeddings, provenance=self.origin.model_dump_json(), **labels)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Uncompressed embeddings are mapped, not read: OU-MVLP's take 9 GB."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                if "embeddings" not in arrays:
                    raise ValueError(f"it has no array named embeddings, only {', '.join(arrays) or 'none'}")
                labels: dict[str, Any] = {name: arrays[name] for name in _TEXTS if name in arrays}
                if "provenance" in arrays:
                    labels["origin"] = Origin.model_validate_json(str(arrays["provenance"]))
                assert arrays.zip is not None
                entry = arrays.zip.getinfo("embeddings.npy")
                if entry.compress_type != zipfile.ZIP_STORED:
                    return cls(arrays["embeddings"], **labels)
                _check_crc(arrays.zip, entry)
                return cls(locate_member(file, entry).map(path), **labels)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            advice = ". Save labels from pandas with .to_numpy(str)." * str(error).startswith("Object arrays")
            raise GaitluError(
                f"{path} is damaged or is not an embeddings file (npz of numbers and text): {error}{advice}"
            ) from None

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


def _check_crc(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
    """zipfile checks a member as it is read to the end. Mapping it would skip that."""
    with archive.open(entry) as member:
        while member.read(2**24):
            pass
