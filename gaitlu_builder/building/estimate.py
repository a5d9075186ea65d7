"""`--estimate`: build a few seconds of a few videos into a scratch dataset, and scale that up."""

import math
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gaitlu.building.build import BuildRun, PathLike, Videos
from gaitlu.building.download import Arrival
from gaitlu.building.plan import BuildPlan, Failure
from gaitlu.building.settings import JobSettings
from gaitlu.building.writer import DatasetWriter
from gaitlu.cluster.tasks import SpanResult
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.video.decode import VideoInfo, VideoSettings
from gaitlu.pipeline.video.spans import Span, middle_span
from gaitlu.scratch import scratch_folder
from gaitlu.sources import Listing
from gaitlu.sources.expansion import paced_s
from gaitlu.wording import format_duration, format_size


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
            "download": f"{format_size(total.download_bytes)}{spread('download_bytes')}"
            if total.download_bytes
            else "",
            "time": f"{format_duration(self.seconds)}{spread('work_s')} on {self.parallel} {unit}"
            + (", limited by downloading" if self.seconds > total.work_s / self.parallel else ""),
            "sequences": f"{total.sequences:,.0f}{spread('sequences')}, of {total.silhouettes:,.0f} silhouettes",
            "disk": format_size(total.dataset_bytes) + spread("dataset_bytes"),
        }
        title = f"Projected for {self.videos:,} videos, from a sample of {self.sampled}:"
        return "\n".join([title, *(f"  {name:<10} {text}" for name, text in rows.items() if text)])


class _SampleRun(BuildRun):
    def plan(self, listing: Listing, writer: DatasetWriter) -> BuildPlan:
        self.sources = listing.sources
        self.sample = random.Random(0).sample(self.sources, min(self.settings.estimate.videos, len(self.sources)))
        self.amounts: list[Amounts] = []
        return BuildPlan(replace(listing, sources=self.sample), writer, self.settings, self.progress, self._middle)

    def _middle(self, info: VideoInfo, _: VideoSettings) -> list[Span]:
        return [middle_span(info, self.settings.estimate.sample_s)]

    def observe(self, arrival: Arrival, span: Span, result: SpanResult) -> None:
        self.amounts.append(_whole_video(arrival, span, result, self.machines.device))


def estimate(videos: Videos, videos_list: PathLike | None, settings: JobSettings, **options: Any) -> Estimate:
    """What `build` would take and give for these inputs and options. No dataset of the user's is read or written."""
    run, parallel = _SampleRun(videos, videos_list, settings, **options), settings.downloads.parallel
    parent = (settings.downloads.folder or Path(tempfile.gettempdir())).expanduser().resolve()
    with scratch_folder(parent, "gaitlu-estimate-") as scratch:
        failures = run.into(Store(scratch / "dataset")).failures
    if not run.amounts:
        raise GaitluError("No sampled video could be read, so there is nothing to project from.")
    hosts = {source.host for source in run.sources if source.kind != "file"}
    downloads = parallel if None in hosts else min(parallel, max(1, len(hosts)) * settings.fetch.per_host)
    videos_count, sampled = len(run.sources), len(run.sample)
    total, error = project(run.amounts, sampled, videos_count)
    total = total._replace(
        download_s=max(total.download_s, downloads * max(paced_s(run.sources, settings.fetch).values()))
    )
    return Estimate(videos_count, sampled, failures, total, error, run.machines.device, run.parallel, downloads)


def project(samples: Sequence[Amounts], sampled: int, videos: int) -> tuple[Amounts, Amounts]:
    """Totals and their standard errors. A sampled video that failed stands for others that will give nothing."""
    table = np.zeros((sampled, len(Amounts._fields)))
    table[: len(samples)] = samples
    deviation = table.std(axis=0, ddof=1) if sampled > 1 else np.zeros(table.shape[1])
    error = videos * deviation * math.sqrt((1 - sampled / videos) / sampled)
    return Amounts(*(videos * table.mean(axis=0)).tolist()), Amounts(*error.tolist())


def _whole_video(arrival: Arrival, span: Span, result: SpanResult, device: str) -> Amounts:
    file = arrival.file
    scale = file.info.frames_between(0, math.inf) / max(1, file.info.frames_between(span.start_s, span.end_s))
    return Amounts(
        footage_s=file.info.frames_between(0, math.inf) / file.info.fps,
        work_s=scale * (result.wall_s if device == "cuda" else result.cpu_s),
        download_bytes=file.path.stat().st_size if file.downloaded else 0,
        download_s=arrival.fetch_s,
        sequences=scale * len(result.walks),
        silhouettes=scale * sum(len(walk.sequence.pixels) for walk in result.walks),
        dataset_bytes=scale * sum(walk.sequence.nbytes for walk in result.walks),
    )
