"""Choosing the sequences to train on, from one dataset or several."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import text_column
from gaitlu.pipeline.settings import Settings
from gaitlu.training.evaluation import Partition, split
from gaitlu.training.evaluation.labels import summarise

_MIN_FRAMES = 3  # gives two flow fields, the least from which two disjoint clips can be cut


class DataSettings(Settings):
    # These three choose the training subjects of the first dataset. Further datasets are used whole.
    protocol: str = ""
    partition: str = ""  # a JSON file
    subjects: str = ""  # labels, ranges and globs, between commas: "001-024,031"
    # Random subsets. With one seed, a smaller share is part of every larger one.
    sequence_share: float = Field(default=1, gt=0, le=1)
    subject_share: float = Field(default=1, gt=0, le=1)

    def chosen_partition(self) -> Partition | None:
        partition = Partition.read(self.partition) if self.partition else None
        if not self.subjects:
            return partition
        return replace(partition or Partition(), train=tuple(entry.strip() for entry in self.subjects.split(",")))


def refuse_expired(dataset: Dataset) -> None:
    seal = dataset.manifest.seal
    if seal and seal.expired:
        raise GaitluError(
            f"{dataset.store} was shared for use until {seal.expires}, so it may no longer be trained on. "
            "Nothing has been deleted. Ask its maker for new terms."
        )


class TrainingSet:
    """Sequences numbered across datasets. The same subject label in two datasets means two people."""

    def __init__(self, datasets: Sequence[Dataset], settings: DataSettings, labelled: bool, seed: int) -> None:
        if len({dataset.store.location for dataset in datasets}) < len(datasets):
            raise SettingsError("The same dataset is given twice")
        self.notes: list[str] = []
        first, *others = datasets
        self.parts = [
            self._usable(dataset, settings, labelled, seed) for dataset in (_training_side(first, settings), *others)
        ]
        self.frames = self.column("frames")
        self.part_numbers = np.repeat(np.arange(len(self.parts)), [len(part) for part in self.parts])
        self.part_rows = np.concatenate([np.arange(len(part)) for part in self.parts])
        self.subjects: list[str] = []
        labels = []
        for part in self.parts:
            encoded = pc.dictionary_encode(part.index["subject"]).combine_chunks()
            labels.append(pc.add(encoded.indices, len(self.subjects)).fill_null(-1).to_numpy())
            self.subjects += encoded.dictionary.to_pylist()
        self.labels = np.concatenate(labels).astype(np.int64)  # -1: none

    def __len__(self) -> int:
        return len(self.frames)

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([part.column(name) for part in self.parts])

    def fingerprint(self) -> str:
        """Changes with the sequences, their order or their subjects."""
        digest = hashlib.sha256(self.labels.tobytes())
        for part in self.parts:
            digest.update("".join(part.index["id"].to_pylist()).encode())
        return digest.hexdigest()

    def _usable(self, dataset: Dataset, settings: DataSettings, labelled: bool, seed: int) -> Dataset:
        if not len(dataset):
            raise GaitluError(f"{dataset.store} holds no sequences")
        keep = dataset.frames >= _MIN_FRAMES
        if short := (~keep).sum():
            self.notes.append(f"Left out of {dataset.store}: {short:,} sequences of under {_MIN_FRAMES} frames.")
        rng = np.random.default_rng([seed, 2])
        sequence_order = rng.permutation(len(dataset))
        if labelled or settings.subject_share < 1:
            subjects = text_column(dataset.index, "subject")
            if (subjects == "").all():
                raise GaitluError(
                    f"This recipe needs subject labels, and {dataset.store} has none. Build it from a CSV list with a "
                    "subject column, or use a pre-training recipe (see `gaitlu train --list`)."
                )
            if unlabelled := (subjects == "").sum():
                self.notes.append(f"Left out of {dataset.store}: {unlabelled:,} sequences with no subject.")
            names = rng.permutation(np.unique(subjects[subjects != ""]))
            keep &= np.isin(subjects, names[: max(1, round(settings.subject_share * len(names)))])
        keep &= sequence_order < settings.sequence_share * len(dataset)
        if not keep.any():
            raise GaitluError(f"No sequence of {dataset.store} is left to train on. {' '.join(self.notes)}".strip())
        return dataset if keep.all() else dataset.filter(keep)


def _training_side(dataset: Dataset, settings: DataSettings) -> Dataset:
    partition = settings.chosen_partition()
    if not settings.protocol and not partition:
        return dataset
    training = split(dataset, settings.protocol or "custom", partition)[0]
    if not len(training):
        found = text_column(dataset.index, "subject")
        raise GaitluError(
            f"{dataset.store} has none of the training subjects of "
            f"{settings.subjects or settings.partition or settings.protocol}. "
            + (f"Its subjects: {summarise(found)}." if (found != "").any() else "It has no subject labels.")
        )
    return training
