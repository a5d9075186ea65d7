"""Choosing the sequences to train on, from one dataset or several."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import read_index, text_column
from gaitlu.pipeline.settings import Settings, without_folders
from gaitlu.training.data.order import content_order
from gaitlu.training.evaluation import Partition, split
from gaitlu.training.evaluation.labels import summarise, unmatched
from gaitlu.training.provenance import DataRecord, describe_dataset

_MIN_FRAMES = 3  # gives two flow fields, the least from which two disjoint clips can be cut


class DataSettings(Settings):
    # These three choose the training subjects of the first dataset. Further datasets are used whole.
    protocol: str = ""
    partition: str = ""  # a JSON file
    subjects: str = ""  # labels, ranges and globs, between commas: "001-024,031"
    # The least that a sequence must have. A stricter choice than the build's thus needs no rebuild.
    min_frames: int = Field(default=0, ge=0)
    min_quality: float = Field(default=0, ge=0, le=1)
    min_height_px: int = Field(default=0, ge=0)
    # Random subsets, of whole walkers and whole subjects. With one seed, a smaller share is part of every larger one.
    sequence_share: float = Field(default=1, gt=0, le=1)
    subject_share: float = Field(default=1, gt=0, le=1)

    def chosen_partition(self) -> Partition | None:
        partition = Partition.read(self.partition) if self.partition else None
        if not self.subjects:
            return partition
        return replace(partition or Partition(), train=tuple(entry.strip() for entry in self.subjects.split(",")))

    def describe_split(self) -> str:
        limits = ("min_frames", "min_quality", "min_height_px", "sequence_share", "subject_share")
        chosen = {"protocol": self.protocol, "partition": without_folders(self.partition)}
        chosen |= self.model_dump(include=set(limits), exclude_defaults=True) | {"subjects": self.subjects}
        return ", ".join(f"{name} {value}" for name, value in chosen.items() if value)


def find_rewritten(datasets: Iterable[Dataset]) -> GaitluError | None:
    """The error to stop with, if a dataset has lost a shard since it was opened. Removing a sequence does that."""
    for dataset in datasets:
        try:
            shards = read_index(dataset.store, ["shard"])["shard"].unique()
        except GaitluError:
            continue  # an index that cannot be read just now is no reason to end a run whose shards can
        if not pc.all(pc.is_in(dataset.index["shard"].unique(), shards)).as_py():
            return GaitluError(
                f"{dataset.store} was changed while the run read it, as by `gaitlu forget` or `gaitlu seal`. To go on "
                "with what is left, add --set loop.allow_changed_data=true. The weights keep what they have learnt "
                "from any removed sequences, so only a new run is free of them."
            )
    return None


def refuse_expired(dataset: Dataset) -> None:
    seal = dataset.manifest.seal
    if seal and seal.expired:
        raise GaitluError(
            f"{dataset.store} was shared for use until {seal.expires}, so it may no longer be trained on. "
            "Nothing has been deleted. Ask its maker for new terms."
        )


class TrainingSet:
    """Sequences numbered across datasets. The same subject label in two datasets means two people.

    They are ordered by content, so that random ids have no effect on a run. A run that gaitlu 0.1.0
    began goes on in the `stored_order`.
    """

    def __init__(
        self, datasets: Sequence[Dataset], settings: DataSettings, labelled: bool, seed: int, stored_order: bool = False
    ) -> None:
        if len({dataset.store.location for dataset in datasets}) < len(datasets):
            raise SettingsError("The same dataset is given twice")
        self.notes: list[str] = []
        chosen = [_training_side(datasets[0], settings, self.notes), *datasets[1:]]
        chosen = [self._select(dataset, settings) for dataset in chosen]
        if not stored_order:
            chosen = [dataset.take(content_order(dataset)) for dataset in chosen]
        self.parts = [self._usable(dataset, settings, labelled, seed) for dataset in chosen]
        self._chosen = chosen
        self.frames = self.column("frames")
        self.part_numbers = np.repeat(np.arange(len(self.parts)), [len(part) for part in self.parts])
        self.part_rows = np.concatenate([np.arange(len(part)) for part in self.parts])
        self.subjects: list[str] = []
        labels, walkers, self.walker_count = [], [], 0
        for part in self.parts:
            encoded = pc.dictionary_encode(part.index["subject"]).combine_chunks()
            labels.append(pc.add(encoded.indices, len(self.subjects)).fill_null(-1).to_numpy())
            self.subjects += encoded.dictionary.to_pylist()
            walkers.append(_walker_numbers(part) + self.walker_count)
            self.walker_count = int(walkers[-1].max()) + 1
        self.labels = np.concatenate(labels).astype(np.int64)  # -1: none
        self.walkers = np.concatenate(walkers)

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

    def records(self) -> tuple[DataRecord, ...]:
        """For the provenance. Fingerprints are from before the random shares, so that the seed does not change them."""
        return tuple(describe_dataset(chosen, used) for chosen, used in zip(self._chosen, self.parts))

    def keep_classes(self, earlier: Sequence[str]) -> None:
        """Number the subjects as a saved classifier does. One who has left keeps the number, and loses the name."""
        places: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(earlier):
            places[name].append(place)
        classes, numbers = [""] * len(earlier), []
        for name in self.subjects:
            numbers.append(places[name].pop(0) if places[name] else len(classes))
            classes[numbers[-1] : numbers[-1] + 1] = [name]
        self.subjects, self.labels = classes, np.array(numbers)[self.labels]

    def _select(self, dataset: Dataset, settings: DataSettings) -> Dataset:
        if not len(dataset):
            raise GaitluError(f"{dataset.store} holds no sequences")
        selected = dataset.select(settings.min_frames, settings.min_quality, settings.min_height_px)
        if not len(selected):
            raise GaitluError(f"No sequence of {dataset.store} has the length, quality and height asked for")
        if dropped := len(dataset) - len(selected):
            self.notes.append(f"Left out of {dataset.store}: {dropped:,} sequences, by length, quality or height.")
        return selected

    def _usable(self, dataset: Dataset, settings: DataSettings, labelled: bool, seed: int) -> Dataset:
        keep = dataset.frames >= _MIN_FRAMES
        if short := (~keep).sum():
            self.notes.append(f"Left out of {dataset.store}: {short:,} sequences of under {_MIN_FRAMES} frames.")
        rng = np.random.default_rng([seed, 2])
        walkers = _walker_numbers(dataset)
        walker_order = rng.permutation(walkers.max() + 1)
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
        keep &= walker_order[walkers] < settings.sequence_share * len(walker_order)
        if not keep.any():
            raise GaitluError(f"No sequence of {dataset.store} is left to train on. {' '.join(self.notes)}".strip())
        return dataset if keep.all() else dataset.filter(keep)


def _walker_numbers(dataset: Dataset) -> np.ndarray:
    """From zero, in order of first appearance, so they do not depend on the random ids."""
    return np.asarray(pc.dictionary_encode(dataset.index["walker"]).combine_chunks().indices.to_numpy(), np.int64)


def _training_side(dataset: Dataset, settings: DataSettings, notes: list[str]) -> Dataset:
    partition = settings.chosen_partition()
    if not settings.protocol and not partition:
        return dataset
    training = split(dataset, settings.protocol or "custom", partition)[0]
    found = text_column(dataset.index, "subject")
    if not len(training):
        raise GaitluError(
            f"{dataset.store} has none of the training subjects of "
            f"{settings.subjects or settings.partition or settings.protocol}. "
            + (f"Its subjects: {summarise(found)}." if (found != "").any() else "It has no subject labels.")
        )
    # A mistyped training subject is left out. A mistyped test subject may be trained on.
    if partition and (absent := unmatched(found, [*(partition.train or ()), *(partition.test or ())])):
        notes.append(f"The split names subjects that {dataset.store} lacks: {summarise(absent)}.")
    return training
