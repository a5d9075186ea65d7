"""What a model's weights came from. Checkpoints, embeddings files and results all carry this record.

It holds no path and no list of subjects, only a supervised run's `--subjects` as typed. Reading it needs no torch.
"""

import hashlib
import importlib.metadata
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import text_column
from gaitlu.pipeline.settings import without_folders
from gaitlu.training.data.order import content_fingerprint

PROVENANCE_NAME = "provenance.json"
UNNAMED_SUBJECTS = "chosen by label"  # stands in for `--subjects` in a self-supervised run


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class DataRecord(Record):
    """The sequences of one dataset that were used."""

    name: str = ""  # of its folder
    layout: str | None = None  # of an import
    sequences: int | None = None
    subjects: int = 0
    fingerprint: str = ""  # of the content, so two builds of the same videos share it
    # Salted with the fingerprint. They tell whether a given label was used, without listing the labels.
    subject_hashes: tuple[str, ...] = ()

    def with_subjects(self, labels: Iterable[str]) -> Self:
        hashes = sorted({self._hash(label) for label in labels if label})
        return self.model_copy(update={"subjects": len(hashes), "subject_hashes": tuple(hashes)})

    def seen(self, labels: Iterable[str]) -> set[str]:
        hashes = set(self.subject_hashes)
        return {label for label in labels if self._hash(label) in hashes}

    def _hash(self, label: str) -> str:
        return hashlib.sha256(f"{self.fingerprint}/{label}".encode()).hexdigest()[:16]


class Stage(Record):
    """One training run, as far as it had come."""

    recipe: str
    step: int = 0
    seed: int | None = None
    settings: str = ""  # a digest of those that decide the result, apart from the seed; empty if unknown
    version: str = ""  # of gaitlu; empty for weights that it did not train
    datasets: tuple[DataRecord, ...] = ()
    split: str = ""  # how the training subjects were chosen; empty if all were used
    weights: str = ""  # a digest of them

    def describe(self) -> str:
        data = " + ".join(record.name for record in self.datasets if record.name)
        return (
            f"{self.recipe} at step {self.step:,}" + f" on {data}" * bool(data) + f" ({self.split})" * bool(self.split)
        )


class Provenance(Record):
    stages: tuple[Stage, ...]  # oldest first: each was the `--init` of the next
    complete: bool = True  # false if the first stage may have had data or an `--init` that nobody recorded

    @property
    def last(self) -> Stage:
        return self.stages[-1]

    def with_last(self, **changes: Any) -> Self:
        return self.model_copy(update={"stages": (*self.stages[:-1], self.last.model_copy(update=changes))})

    def followed_by(self, stage: Stage) -> Self:
        return self.model_copy(update={"stages": (*self.stages, stage)})

    def without_names(self) -> Self:
        """With no `--subjects` as typed. A split names them last."""
        splits = (
            re.sub(r"(^|, )subjects .*", rf"\1subjects {UNNAMED_SUBJECTS}", s.split, flags=re.S) for s in self.stages
        )
        stages = (stage.model_copy(update={"split": split}) for stage, split in zip(self.stages, splits))
        return self.model_copy(update={"stages": tuple(stages)})

    def seen(self, labels: Iterable[str]) -> set[str]:
        """Those of these subject labels that any stage trained on, with labels or without."""
        distinct = {str(label) for label in labels}
        return {label for stage in self.stages for record in stage.datasets for label in record.seen(distinct)}

    def summary(self) -> dict[str, Any]:
        """As JSON, without the hashes of the subjects."""
        hashes = {"stages": {"__all__": {"datasets": {"__all__": {"subject_hashes"}}}}}
        return self.model_dump(mode="json", exclude=hashes)

    def describe(self) -> str:
        return ", from ".join(stage.describe() for stage in reversed(self.stages))


def describe_dataset(dataset: Dataset, used: Dataset | None = None) -> DataRecord:
    """If only a part was `used`, the counts and subjects are that part's."""
    used = dataset if used is None else used
    record = DataRecord(
        name=without_folders(dataset.store.location),
        layout=dataset.manifest.layout,
        sequences=len(used),
        fingerprint=content_fingerprint(dataset),
    )
    return record.with_subjects(np.unique(text_column(used.index, "subject")).tolist())


def read_provenance(run: Path) -> Provenance | None:
    """That of a run's latest checkpoint. None for a run that gaitlu 0.1.0 saved last."""
    try:
        return Provenance.model_validate_json((run / PROVENANCE_NAME).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise GaitluError(f"{run / PROVENANCE_NAME} is damaged") from None


def gaitlu_version() -> str:
    try:
        return importlib.metadata.version("gaitlu")
    except importlib.metadata.PackageNotFoundError:  # imported from a copy of the source
        return "unknown"
