"""What the driver asks of a worker, and what it gets back. No link and no frame is among it."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gaitlu.ledger.database import SpanRecord
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.format.sequence import PackedSequence
from gaitlu.pipeline.video.decode import VideoInfo
from gaitlu.pipeline.video.spans import Span

_GLIMPSE_BYTES = 2**16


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


@dataclass(frozen=True)
class SpanResult:
    record: SpanRecord
    walks: list[FoundWalk] = field(default_factory=list)
    wall_s: float = 0.0
    cpu_s: float = 0.0


def glimpse(path: Path) -> str:
    """Tells a file from its namesake on another node, without reading all of it."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in (0, size // 2, max(0, size - _GLIMPSE_BYTES)):
            file.seek(offset)
            digest.update(file.read(_GLIMPSE_BYTES))
    return digest.hexdigest()
