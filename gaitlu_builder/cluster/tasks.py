"""What the driver asks of a worker, and what it gets back. No link and no frame is among it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gaitlu.ledger.database import SpanRecord
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.format.sequence import PackedSequence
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
    audit: np.ndarray | None  # float32 [T, (frame number, left, top, width, height)]
    open_start: bool = False  # its track comes unbroken from the span before
    open_end: bool = False  # and goes on into the next


@dataclass(frozen=True)
class SpanResult:
    record: SpanRecord
    walks: list[FoundWalk] = field(default_factory=list)
    wall_s: float = 0.0
    cpu_s: float = 0.0


def carry_out(
    request: SpanRequest, path: Path, models: Models, settings: BuildSettings, count_frames: Callable[[int], None]
) -> SpanResult:
    started_s, cpu_s = time.perf_counter(), time.process_time()
    if request.span is None:
        return SpanResult(SpanRecord({}, opens_with_nobody(path, models, settings)))
    walks: list[Walk] = []
    summary = process_span(path, request.span, models, settings, walks.append, count_frames)
    audits = _audit_rows(path, walks) if request.audit and walks else [None] * len(walks)
    size = request.file.info.width, request.file.info.height
    found = [
        FoundWalk(walk.sequence, Trajectory.of(walk.times_s, walk.boxes, *size), audit)
        for walk, audit in zip(walks, audits)
    ]
    record = SpanRecord(summary.funnel, summary.nobody, summary.warning)
    return SpanResult(record, found, time.perf_counter() - started_s, time.process_time() - cpu_s)


def _audit_rows(path: Path, walks: list[Walk]) -> list[Any]:
    numbers = frame_numbers(path, np.concatenate([walk.times_s for walk in walks]))
    boxes = np.concatenate([walk.boxes for walk in walks])
    rows = np.column_stack([numbers, boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype("<f4")
    return np.split(rows, np.cumsum([len(walk.times_s) for walk in walks])[:-1])
