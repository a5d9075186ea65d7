"""Settings of how a build runs. Unlike those of the pipeline, they may change from one run to the next."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from gaitlu.cluster.machines import WorkerSettings
from gaitlu.pipeline.config import PRESETS, BuildSettings
from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.settings import Settings
from gaitlu.sources import FetchSettings

DEFAULT_PRESET = "street"


class DownloadSettings(Settings):
    parallel: int = Field(default=8, ge=1)  # over all hosts
    disk_gb: float = Field(default=20, gt=0)  # no download starts while this much is on disk
    folder: Path | None = None  # default: with the ledger


class LabelSettings(Settings):
    # Who gets a video's subject when two of its sequences overlap in time, and so show two people.
    several_people: Literal["none", "all"] = "none"


class CommitSettings(Settings):
    every_s: float = Field(default=30, ge=0)  # shorter loses less in a crash, and makes smaller shards


class EstimateSettings(Settings):
    videos: int = Field(default=5, ge=1)
    sample_s: float = Field(default=20, ge=2)  # from the middle of each


class JobSettings(BuildSettings):
    """Everything that `--config` and `--set` reach."""

    fetch: FetchSettings = FetchSettings()
    downloads: DownloadSettings = DownloadSettings()
    workers: WorkerSettings = WorkerSettings()
    labels: LabelSettings = LabelSettings()
    commit: CommitSettings = CommitSettings()
    estimate: EstimateSettings = EstimateSettings()

    def of_pipeline(self) -> BuildSettings:
        """The part that decides the result."""
        return BuildSettings.model_validate(self.model_dump(include=set(BuildSettings.model_fields)))


def choose_settings(
    preset: str | None = None,
    config: Path | None = None,
    assignments: Iterable[str] = (),
    changes: Mapping[str, Any] | None = None,
) -> JobSettings:
    """A preset, changed by a TOML file, then by assignments, then by `changes`. Any of them may name the preset."""
    assignments = tuple(assignments)

    def starting_from(name: str) -> JobSettings:
        if name not in PRESETS:
            raise SettingsError(f"Unknown preset {name}. Known: {', '.join(PRESETS)}")
        base = JobSettings.model_validate(PRESETS[name].model_dump())
        return base.configured(config, assignments).changed(changes or {})

    if preset is not None:
        return starting_from(preset).changed({"preset": preset})
    return starting_from(starting_from(DEFAULT_PRESET).preset)
