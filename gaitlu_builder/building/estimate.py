"""`--estimate`: build a few seconds of a few videos into a scratch dataset, and scale that up."""

import math
import random
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gaitlu.building.download import Arrival
from gaitlu.building.plan import BuildPlan, Failure
from gaitlu.building.progress import Progress, format_duration
from gaitlu.building.request import (
    Changes,
    PathLike,
    Videos,
    read_inputs,
    read_models,
    read_settings,
    run_on_ray,
)
from gaitlu.building.schedule import Scheduler
from gaitlu.building.stopping import stop_on_signals
from gaitlu.building.writer import DatasetWriter, describe_build
from gaitlu.cluster.machines import find_machines
from gaitlu.cluster.tasks import SpanResult
from gaitlu.ledger.database import open_ledger
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.video.decode import VideoInfo, VideoSettings
from gaitlu.pipeline.video.spans import OVERLAP_S, Span
from gaitlu.scratch import scratch_folder
from gaitlu.sources import Listing, expand


class Amounts(NamedTuple):
    footage_s: float
    work_s: float  # of one core, or of one GPU worker
    download_bytes: float
    download_s: float
    sequences: float
    silhouettes: float
    dataset_bytes: float


@dataclass(frozen=True)
class Estimate:
    videos: int
    sampled: int
    failures: list[Failure]
    total: Amounts
    error: Amounts  # the standard error that comes from choosing these videos; 0 if all or only one were sampled
    device: str
    parallel: int  # cores, or GPU workers
    parallel_downloads: int

    @property
    def seconds(self) -> float:
        """Fetching and computing overlap, so the slower of the two sets the time."""
        return max(self.total.work_s / self.parallel, self.total.download_s / self.parallel_downloads)

    def __str__(self) -> str:
        def spread(name: str) -> str:
            total, error = getattr(self.total, name), getattr(self.error, name)
            return f" (±{error / total:.0%})" if error else ""

        total, unit = self.total, "GPU workers" if self.device == "cuda" else "cores"
        rows = {
            "footage": format_duration(total.footage_s) + spread("footage_s"),
            "download": f"{_size(total.download_bytes)}{spread('download_bytes')}" if total.download_bytes else "",
            "time": f"{format_duration(self.seconds)}{spread('work_s')} on {self.parallel} {unit}"
            + (", limited by downloading" if self.seconds > total.work_s / self.parallel else ""),
            "sequences": f"{total.sequences:,.0f}{spread('sequences')}, of {total.silhouettes:,.0f} silhouettes",
            "disk": _size(total.dataset_bytes) + spread("dataset_bytes"),
        }
        title = f"Projected for {self.videos:,} videos, from a sample of {self.sampled}:"
        return "\n".join([title, *(f"  {name:<10} {text}" for name, text in rows.items() if text)])


def estimate(
    videos: Videos = (),
    *,
    videos_list: PathLike | None = None,
    preset: str | None = None,
    settings: Changes = None,
    models: PathLike | None = None,
    device: str = "auto",
    workers: int | None = None,
    ray_address: str | None = None,
    quiet: bool = False,
) -> Estimate:
    """What `build` would take and give for these inputs. No dataset is read or written."""
    chosen, listing = read_settings(preset, settings), read_inputs(videos, videos_list)
    samples: list[Amounts] = []
    parent = (chosen.downloads.folder or Path(tempfile.gettempdir())).expanduser().resolve()

    def plan(info: VideoInfo, _: VideoSettings) -> list[Span]:
        spare_s = info.duration_s - chosen.estimate.sample_s
        return [Span(1, spare_s / 2, info.duration_s - spare_s / 2) if spare_s > 2 * OVERLAP_S else Span()]

    with (
        stop_on_signals() as stop,
        closing(Progress(quiet)) as progress,
        find_machines(ray_address, device, workers, chosen.workers) as machines,
        scratch_folder(parent, "gaitlu-estimate-") as scratch,
        open_ledger(store := Store(scratch / "dataset")) as ledger,
    ):
        bundle = read_models(chosen, models, machines)
        listing = expand(listing, chosen.fetch, {})
        sample = random.Random(0).sample(listing.sources, min(chosen.estimate.videos, len(listing.sources)))
        recorder = DatasetWriter(
            store, ledger, describe_build(chosen.of_pipeline(), bundle.hashes), math.inf, progress.note
        )
        roster = BuildPlan(Listing(sample, listing.failures, listing.notes), recorder, chosen, progress, plan)
        scheduler = Scheduler(
            roster,
            chosen,
            scratch / "downloads",
            progress,
            observe=lambda arrival, span, result: samples.append(_whole_video(arrival, span, result, machines.device)),
        )
        run_on_ray(scheduler, machines, bundle, chosen, stop)
        parallel = machines.capacity() if machines.device == "cuda" else machines.cores()
    if not samples:
        raise GaitluError("None of the sampled videos could be read, so there is nothing to project from.")
    hosts = {source.host for source in listing.sources if source.kind != "file"}
    downloads = chosen.downloads.parallel if None in hosts else max(1, len(hosts)) * chosen.fetch.per_host
    total, error = project(samples, len(sample), len(listing.sources))
    return Estimate(
        videos=len(listing.sources),
        sampled=len(sample),
        failures=roster.failures,
        total=total,
        error=error,
        device=machines.device,
        parallel=parallel,
        parallel_downloads=min(downloads, chosen.downloads.parallel),
    )


def project(samples: Sequence[Amounts], sampled: int, videos: int) -> tuple[Amounts, Amounts]:
    """Totals and their standard errors. A sampled video that failed stands for others that will give nothing."""
    table = np.zeros((sampled, len(Amounts._fields)))
    table[: len(samples)] = samples
    deviation = table.std(axis=0, ddof=1) if sampled > 1 else np.zeros(table.shape[1])
    error = videos * deviation * math.sqrt((1 - sampled / videos) / sampled)
    return Amounts(*(videos * table.mean(axis=0)).tolist()), Amounts(*error.tolist())


def _whole_video(arrival: Arrival, span: Span, result: SpanResult, device: str) -> Amounts:
    file = arrival.file
    scale = file.info.duration_s / (span.end_s - span.start_s) if span.index else 1
    return Amounts(
        footage_s=file.info.duration_s,
        work_s=scale * (result.wall_s if device == "cuda" else result.cpu_s),
        download_bytes=file.path.stat().st_size if file.downloaded else 0,
        download_s=arrival.fetch_s,
        sequences=scale * len(result.walks),
        silhouettes=scale * sum(len(walk.sequence.pixels) for walk in result.walks),
        dataset_bytes=scale * sum(walk.sequence.nbytes for walk in result.walks),
    )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
