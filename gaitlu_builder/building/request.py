"""What `build` and `estimate` share: reading their inputs, and running the scheduler on Ray."""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from gaitlu.building.schedule import Scheduler
from gaitlu.building.settings import JobSettings, choose_settings
from gaitlu.building.stopping import StopRequest
from gaitlu.cluster.actors import Actors
from gaitlu.cluster.machines import Machines
from gaitlu.cluster.pool import Pool
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.models.bundle import ModelBundle, prepare_models
from gaitlu.sources import Listing, read_sources

PathLike = str | os.PathLike[str]
Videos = PathLike | Iterable[PathLike]
Changes = JobSettings | Mapping[str, Any] | None


def read_inputs(videos: Videos, videos_list: PathLike | None) -> Listing:
    names = [os.fspath(video) for video in ([videos] if isinstance(videos, str | os.PathLike) else videos)]
    if not names and videos_list is None:
        raise SettingsError("Name at least one video, folder or link, or give --videos-list.")
    return read_sources(names, None if videos_list is None else Path(videos_list))


def read_settings(preset: str | None, changes: Changes) -> JobSettings:
    return changes if isinstance(changes, JobSettings) else choose_settings(preset, changes=changes)


def read_models(settings: JobSettings, folder: PathLike | None, machines: Machines) -> ModelBundle:
    folder = folder or os.environ.get("GAITLU_MODELS")
    return prepare_models(settings.of_pipeline(), Path(folder).expanduser() if folder else None, machines.device)


def run_on_ray(
    scheduler: Scheduler, machines: Machines, bundle: ModelBundle, settings: JobSettings, stop: StopRequest
) -> None:
    """The first videos are fetched and probed while Ray starts. With nothing to do, it is not started."""
    with closing(scheduler.intake):
        if scheduler.intake.remaining:
            scheduler.progress.say(f"Videos to work on: {scheduler.intake.remaining:,}. Device: {machines.device}.")
            with stop.held_back(), machines.running():
                pool = Pool(machines, Actors(machines, bundle, settings), settings.workers, scheduler.events)
                scheduler.run(pool, stop)


@contextmanager
def explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise GaitluError(
            f"The disk is full ({error.strerror}). What was saved is intact. Make room for the dataset, its ledger "
            "and the downloads, and run the same command again."
        ) from error
