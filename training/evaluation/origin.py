"""What embeddings came from. It travels in their file, and from there into every result."""

import hashlib
from collections.abc import Collection
from typing import Any, Self

from gaitlu.training.provenance import Provenance, Record


class EmbeddedData(Record):
    name: str
    sequences: int
    fingerprint: str

    @classmethod
    def of(cls, name: str, digests: Collection[str]) -> Self:
        """`digests` has one for each sequence, in any order."""
        fingerprint = hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest()[:16]
        return cls(name=name, sequences=len(digests), fingerprint=fingerprint)


class Origin(Record):
    """Whatever is None is unknown, as all of it is for another program's embeddings."""

    version: str | None = None  # of gaitlu
    checkpoint: str | None = None  # the name of the run, the file or the baseline
    weights: Provenance | None = None
    dataset: EmbeddedData | None = None


class Split(Record):
    """The labels that were scored, shortened for reading."""

    subjects: str
    gallery: str
    probes: str
    within_recordings: bool
    fingerprint: str  # changes with any label in the gallery, or among any score's probes

    def describe(self) -> str:
        text = f"subjects {self.subjects}; gallery {self.gallery}; probes {self.probes}"
        return text + "; within recordings" * self.within_recordings


class Scored(Origin):
    """A result's provenance. Its dataset is the test subjects' sequences, whatever else was embedded."""

    split: Split | None = None

    @property
    def step(self) -> int | None:
        return self.weights.last.step if self.weights else None

    def as_json(self) -> dict[str, Any]:
        """Without the hashes of the training subjects, which have served their purpose."""
        return self.model_dump(mode="json") | {"weights": self.weights and self.weights.summary(), "step": self.step}

    def describe(self) -> dict[str, str]:
        """The model, the dataset and the split in words, where they are known."""
        lines = {"Model": self.checkpoint or ""}
        if self.weights:
            lines["Model"] = f"{lines['Model']} [{self.weights.last.weights[:8]}]: {self.weights.describe()}".strip()
        if self.dataset:
            lines["Dataset"] = f"{self.dataset.name} [{self.dataset.fingerprint[:8]}]"
        if self.split:
            lines["Split"] = self.split.describe()
        return {name: text for name, text in lines.items() if text}
