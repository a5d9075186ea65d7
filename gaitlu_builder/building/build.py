"""A whole build, as a function."""

import errno
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from gaitlu.building.audit import prepare_audit_folder, write_audit
from gaitlu.building.download import Arrival, Downloader
from gaitlu.building.plan import BuildPlan, Failure
from gaitlu.building.progress import Progress
from gaitlu.building.schedule import SPARE_VIDEOS, Scheduler
from gaitlu.building.settings import JobSettings, choose_settings
from gaitlu.building.writer import DatasetWriter
from gaitlu.cluster.machines import find_machines
from gaitlu.cluster.tasks import SpanResult
from gaitlu.ledger.database import open_ledger
from gaitlu.ledger.opening import describe_build
from gaitlu.ledger.outcomes import VideoYield
from gaitlu.ledger.ownership import check_destination
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.funnel import Funnel
from gaitlu.pipeline.models.bundle import ModelBundle, prepare_models
from gaitlu.pipeline.signals import interruptible, stop_requests
from gaitlu.pipeline.video.spans import Span
from gaitlu.sources import HostLimit, Listing, expand, read_sources

PathLike = str | os.PathLike[str]
Videos = PathLike | Iterable[PathLike]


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
    yields: list[VideoYield]  # of this run's labelled videos


def build(
    videos: Videos = (),
    output: PathLike = "dataset",
    *,
    videos_list: PathLike | None = None,
    preset: str | None = None,
    settings: JobSettings | Mapping[str, Any] | None = None,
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
    chosen = settings if isinstance(settings, JobSettings) else choose_settings(preset, changes=settings)
    run = BuildRun(videos, videos_list, chosen, models, device, workers, ray_address, quiet)
    return run.into(Store(output), None if audit is None else Path(audit).expanduser().resolve())


@dataclass
class BuildRun:
    """The steps of a build. An estimate takes the same ones, with its own `plan` and `observe`."""

    videos: Videos
    videos_list: PathLike | None
    settings: JobSettings
    models: PathLike | None = None
    device: str = "auto"
    workers: int | None = None
    ray_address: str | None = None
    quiet: bool = False

    def plan(self, listing: Listing, writer: DatasetWriter) -> BuildPlan:
        return BuildPlan(listing, writer, self.settings, self.progress)

    def observe(self, arrival: Arrival, span: Span, result: SpanResult) -> None:
        """Sees each finished span."""

    def into(self, store: Store, audit: Path | None = None) -> BuildResult:
        started_s, settings, listing = time.perf_counter(), self.settings, self._read_inputs()
        self._hosts = HostLimit(settings.fetch)
        check_destination(store)
        if audit:
            prepare_audit_folder(audit, store)
        with (
            _explaining_stops(),
            closing(Progress(self.quiet)) as self.progress,
            find_machines(self.ray_address, self.device, self.workers, settings.workers) as self.machines,
        ):
            folder = self.models or os.environ.get("GAITLU_MODELS")
            pipeline, note = settings.of_pipeline(), self.progress.note
            bundle = prepare_models(pipeline, Path(folder).expanduser() if folder else None, self.machines.device)
            with open_ledger(store) as ledger:
                wanted = describe_build(pipeline, bundle.hashes)
                writer = DatasetWriter(store, ledger, wanted, settings.commit.every_s, note)
                listing = expand(listing, settings.fetch, ledger.playlists, self._hosts)  # type: ignore[arg-type]
                ledger.save()
                plan = self.plan(listing, writer)
                downloads = ledger.downloads_folder(settings.downloads.folder)
                try:
                    frames = self._work(plan, bundle, downloads, bool(audit)) if plan.wanted else 0
                except BaseException:
                    with suppress(OSError, GaitluError):  # the first error is the one to report
                        writer.commit()
                    raise
                with stop_requests():
                    yields = plan.finish()
                if audit:
                    write_audit(audit, listing.sources, store, ledger, note)
                    writer.dropped.write(audit / "dropped")
        return BuildResult(
            dataset=store.location,
            sequences=writer.index.num_rows,
            silhouettes=pc.sum(writer.index["frames"]).as_py() or 0,
            funnel=writer.manifest.funnel,
            inputs=len(listing.sources) + len(listing.failures),
            already_built=plan.already_built,
            failures=plan.failures,
            notes=self.progress.notes,
            added_sequences=writer.added,
            frames_read=frames,
            seconds=time.perf_counter() - started_s,
            yields=yields,
        )

    def _read_inputs(self) -> Listing:
        videos = [self.videos] if isinstance(self.videos, str | os.PathLike) else self.videos
        names = [os.fspath(video) for video in videos]
        if not names and self.videos_list is None:
            raise SettingsError("Name at least one video, folder or link, or give --videos-list.")
        return read_sources(names, None if self.videos_list is None else Path(self.videos_list))

    def _work(self, plan: BuildPlan, bundle: ModelBundle, downloads: Path, audit: bool) -> int:
        """Returns the count of frames read. The first videos are fetched and probed while Ray starts."""
        settings, machines = self.settings, self.machines
        self.progress.say(f"Videos to work on: {len(plan.wanted):,}. Device: {machines.device}.{machines.remark}")
        with closing(Downloader(plan.wanted, downloads, settings, self._hosts)) as downloader, stop_requests() as stop:
            downloader.start_more(SPARE_VIDEOS)
            from gaitlu.cluster.pool import Pool  # imports Ray, which a build with nothing to do is spared

            with machines.running(), closing(Pool(machines, bundle, settings.workers)) as pool:
                scheduler = Scheduler(plan, downloader, pool, settings, self.progress, audit, self.observe)
                scheduler.run(stop.is_set)
                self.parallel = machines.capacity() if machines.device == "cuda" else machines.cores()
                return scheduler.frames


@contextmanager
def _explaining_stops() -> Iterator[None]:
    try:
        with interruptible():
            yield
    except KeyboardInterrupt:
        raise GaitluError("Stopped. What was finished is saved, and the same command goes on from there.") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise GaitluError(
            f"The disk is full ({error.strerror}). What was saved is intact. Make room for the dataset, its ledger "
            "and the downloads, and run the same command again."
        ) from error
