"""The manifest: a dataset's format version, and how the dataset was made."""

import datetime
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.stages.flow import FlowSource

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"

LabelPolicy = Literal["keep", "rename", "drop"]  # from the least strict to the most


class Seal(BaseModel):
    """The terms under which a sealed dataset is shared."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    purpose: str
    terms: str
    expires: datetime.date  # the last day of use
    labels: LabelPolicy = "keep"  # what was done with them

    @property
    def expired(self) -> bool:
        return self.expires < datetime.date.today()


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: int = FORMAT_VERSION
    kind: Literal["built", "imported", "rendered"]
    layout: str | None = None  # of an import: casia-b, grew, ...
    flow_source: FlowSource | None = None  # None: no flow is stored
    rules_version: int | None = None  # of a build: `RULES_VERSION` of the release that made its sequences
    settings: dict[str, Any] = {}
    models: dict[str, str] = {}  # SHA-256 by role: detector, segmenter, view
    # Counts by unit (videos, frames, boxes, tracks, sequences), then by outcome: "kept" or a reason for dropping.
    funnel: dict[str, dict[str, int]] = {}
    ledger_mark: str | None = None  # of a build: a random value that only its own ledger knows
    seal: Seal | None = None
    sealing: Seal | None = None  # what an unfinished `gaitlu seal` was asked for

    def write(self, store: Store) -> None:
        current = self.model_copy(update={"format_version": FORMAT_VERSION})
        store.write(MANIFEST_NAME, f"{current.model_dump_json(indent=2)}\n".encode())


def read_manifest(store: Store) -> Manifest:
    try:
        values = json.loads(store.read(MANIFEST_NAME))
        if values["format_version"] > FORMAT_VERSION:
            raise GaitluError(
                f"{store} has format version {values['format_version']}, and this gaitlu reads up to "
                f"{FORMAT_VERSION}. Upgrade gaitlu."
            )
        if values["format_version"] == 1 and values["kind"] == "built":
            values["rules_version"] = 1  # the only rules that wrote this format
        return Manifest.model_validate(values)
    except (FileNotFoundError, NotADirectoryError):
        raise GaitluError(
            f"{store} is not a dataset: it has no {MANIFEST_NAME}. Make one with `gaitlu build` or `gaitlu import`."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise GaitluError(f"The manifest of {store} is damaged: {error}") from None
