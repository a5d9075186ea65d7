"""A whole build, as a function."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from gaitlu.building.audit import prepare_audit_folder, write_audit
from gaitlu.building.plan import BuildPlan, Failure
from gaitlu.building.progress import Progress
from gaitlu.building.request import (
    Changes,
    PathLike,
    Videos,
    explaining_full_disk,
    read_inputs,
    read_models,
    read_settings,
    run_on_ray,
)
from gaitlu.building.schedule import Scheduler
from gaitlu.building.settings import JobSettings
from gaitlu.building.stopping import stop_on_signals
from gaitlu.building.writer import DatasetWriter, check_destination, describe_build
from gaitlu.cluster.machines import find_machines
from gaitlu.ledger.database import Ledger, open_ledger
from gaitlu.ledger.lock import DatasetLock, digest
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.funnel import Funnel
from gaitlu.sources import expand


@dataclass(frozen=True)
class BuildResult:
    dataset: str  # its location
    sequences: int  # in the whole dataset
    silhouettes: int
    funnel: Funnel
    inputs: int  # of this run, once folders and playlists are expanded
    already_built: int
    failures: list[Failure]
    notes: list[str]
    added_sequences: int
    frames_read: int
    seconds: float


def build(
    videos: Videos = (),
    output: PathLike = "dataset",
    *,
    videos_list: PathLike | None = None,
    preset: str | None = None,
    settings: Changes = None,
    models: PathLike | None = None,
    device: str = "auto",
    workers: int | None = None,
    ray_address: str | None = None,
    audit: PathLike | None = None,
    quiet: bool = False,
) -> BuildResult:
    """Build a dataset from files, folders and links, or add what it lacks of them.

    `settings` takes the keys of `--set`, as in `{"video.span_s": 60}`. An input that fails is listed in the result.
    GaitluError means that the build as a whole could not go on; what it had finished is kept.
    """
    started_s = time.perf_counter()
    chosen, listing, store = read_settings(preset, settings), read_inputs(videos, videos_list), Store(output)
    check_destination(store)
    audit_folder = None if audit is None else Path(audit).expanduser().resolve()
    if audit_folder:
        prepare_audit_folder(audit_folder, store)
    with (
        stop_on_signals() as stop,
        explaining_full_disk(),
        closing(Progress(quiet)) as progress,
        find_machines(ray_address, device, workers, chosen.workers) as machines,
    ):
        bundle = read_models(chosen, models, machines)
        with open_ledger(store) as ledger:
            wanted = describe_build(chosen.of_pipeline(), bundle.hashes)
            recorder = DatasetWriter(store, ledger, wanted, chosen.commit.every_s, progress.note)
            listing = expand(listing, chosen.fetch, _KeptPlaylists(ledger))  # type: ignore[arg-type]
            ledger.save()
            roster = BuildPlan(listing, recorder, chosen, progress)
            scheduler = Scheduler(roster, chosen, _downloads_folder(chosen, ledger.lock), progress, bool(audit_folder))
            try:
                run_on_ray(scheduler, machines, bundle, chosen, stop)
            except BaseException:
                with suppress(OSError, GaitluError):  # the first error is the one to report
                    recorder.commit()
                raise
            with stop.held_back():
                recorder.commit()
            roster.note_withheld_subjects()
            if audit_folder:
                write_audit(audit_folder, listing.sources, store, ledger, progress.note)
    return BuildResult(
        dataset=store.location,
        sequences=recorder.index.num_rows,
        silhouettes=pc.sum(recorder.index["frames"]).as_py() or 0,
        funnel=recorder.manifest.funnel,
        inputs=len(listing.sources) + len(listing.failures),
        already_built=roster.already_built,
        failures=roster.failures,
        notes=progress.notes,
        added_sequences=recorder.added,
        frames_read=scheduler.frames,
        seconds=time.perf_counter() - started_s,
    )


def _downloads_folder(settings: JobSettings, lock: DatasetLock) -> Path:
    """The same on every run, so that one clears up after the last."""
    if settings.downloads.folder is None:
        return lock.folder / "downloads"
    return settings.downloads.folder.expanduser().resolve() / f"gaitlu-{digest(str(lock.folder))[:16]}"


class _KeptPlaylists:
    """The ledger, as the table in which `expand` keeps what it has listed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def get(self, key: str) -> str | None:
        return self._ledger.expansion(key)

    def __setitem__(self, key: str, entries: str) -> None:
        self._ledger.keep_expansion(key, entries)
