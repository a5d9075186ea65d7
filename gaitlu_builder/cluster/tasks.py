"""What the driver asks of a worker, and what it gets back. No link is among it, and no picture but an audit's."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.audit import DroppedSamples, audit_rows
from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.format.sequence import PackedSequence
from gaitlu.pipeline.funnel import SpanRecord
from gaitlu.pipeline.models.bundle import Models
from gaitlu.pipeline.process import Walk, opens_with_nobody, process_span
from gaitlu.pipeline.video.decode import VideoInfo, frame_numbers
from gaitlu.pipeline.video.spans import Span


@dataclass(frozen=True)
class VideoFile:
    """A video on the driver's disk."""

    path: Path
    fingerprint: str
    info: VideoInfo
    downloaded: bool


@dataclass(frozen=True)
class SpanRequest:
    file: VideoFile
    span: Span | None  # None: only see whether the video opens with nobody in it
    audit: bool = False


@dataclass(frozen=True)
class FoundWalk:
    sequence: PackedSequence
    trajectory: Trajectory
    audit: np.ndarray | None  # see `audit_rows`
    open_start: bool = False  # its track comes unbroken from the span before
    open_end: bool = False  # and goes on into the next


@dataclass(frozen=True)
class SpanResult:
    record: SpanRecord
    walks: list[FoundWalk] = field(default_factory=list)
    wall_s: float = 0.0
    cpu_s: float = 0.0
    dropped: DroppedSamples = field(default_factory=DroppedSamples)


def carry_out(
    request: SpanRequest, path: Path, models: Models, settings: BuildSettings, count_frames: Callable[[int], None]
) -> SpanResult:
    started_s, cpu_s, info, dropped = time.perf_counter(), time.process_time(), request.file.info, DroppedSamples()
    if request.span is None:
        return SpanResult(SpanRecord({}, opens_with_nobody(path, models, settings, info)))
    found = []

    def add(walk: Walk) -> None:
        trajectory = Trajectory.of(walk.times_s, walk.boxes, info.width, info.height)
        audit = audit_rows(frame_numbers(path, walk.times_s, info), walk.boxes) if request.audit else None
        found.append(FoundWalk(walk.sequence, trajectory, audit, walk.open_start, walk.open_end))

    samples = dropped if request.audit else None
    record = process_span(path, request.span, models, settings, add, count_frames, info, samples)
    return SpanResult(record, found, time.perf_counter() - started_s, time.process_time() - cpu_s, dropped)
