"""What runs in a Ray actor: the models, loaded once, and the pipeline's function."""

import os
import tempfile
import time
import traceback
from importlib.metadata import version
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from gaitlu.cluster.tasks import FoundWalk, SpanRequest, SpanResult, glimpse
from gaitlu.ledger.database import SpanRecord
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.video.decode import frame_numbers

if TYPE_CHECKING:
    from gaitlu.pipeline.config import BuildSettings
    from gaitlu.pipeline.models.bundle import ModelBundle
    from gaitlu.pipeline.process import Walk


class WorkerFault(Exception):
    """The worker died, hung or met an unforeseen error. It is replaced, and its task is tried again."""


class WorkerGone(WorkerFault):
    """It died while idle, which is no fault of the task that found out."""


class Worker:
    """`frames` is called from a second thread. Errors are returned, not raised, so Ray's logs name no video."""

    def __init__(self) -> None:
        self._frames = 0
        self._held: IO[bytes] | None = None

    def load(
        self, bundle: "ModelBundle", settings: "BuildSettings", device: Any, threads: int, driver_version: str
    ) -> GaitluError | None:
        import trackers  # noqa: F401 (slow, and `--estimate` would count it as work on a video)

        from gaitlu.pipeline.models.bundle import Models

        if version("gaitlu") != driver_version:
            return GaitluError(f"A node has gaitlu {version('gaitlu')}, and the build runs {driver_version}.")
        self._settings = settings
        try:
            self._models = Models(bundle, device, threads)
        except GaitluError as error:
            return error
        return None

    def node(self) -> str:
        import ray

        return str(ray.get_runtime_context().get_node_id())

    def frames(self) -> int:
        """Of the task under way."""
        return self._frames

    def run(self, task: SpanRequest, path: Path) -> SpanResult | Exception:
        started_s, cpu_s = time.perf_counter(), time.process_time()
        try:
            record, walks = self._process(task, path)
        except GaitluError as error:
            return error
        except Exception as error:  # after a CUDA error, say, this process is of no more use
            place = traceback.extract_tb(error.__traceback__)[-1]
            return WorkerFault(f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}")
        finally:
            self._frames = 0
        return SpanResult(record, walks, time.perf_counter() - started_s, time.process_time() - cpu_s)

    def _process(self, task: SpanRequest, path: Path) -> tuple[SpanRecord, list[FoundWalk]]:
        from gaitlu.pipeline.process import opens_with_nobody, process_span

        if task.span is None:
            return SpanRecord({}, opens_with_nobody(path, self._models, self._settings)), []
        walks: list[Walk] = []
        summary = process_span(path, task.span, self._models, self._settings, walks.append, self._count)
        audits = _audit_rows(path, walks) if task.audit and walks else [None] * len(walks)
        size = task.file.info.width, task.file.info.height
        found = [
            FoundWalk(walk.sequence, Trajectory.of(walk.times_s, walk.boxes, *size), audit)
            for walk, audit in zip(walks, audits)
        ]
        return SpanRecord(summary.funnel, summary.nobody, summary.warning), found

    def _count(self, frames: int) -> None:
        self._frames += frames

    # On another node than the driver's, a worker holds one video at a time, as an open file. A copy has no name on
    # the disk, so it is gone as soon as its last holder lets go or dies.

    def hold(self, candidates: list[Path], expected_glimpse: str) -> Path | None:
        """Take the video from a shared disk, or from a worker of the same node that holds it."""
        self.release()
        for candidate in candidates:
            try:
                self._held = candidate.open("rb")
                if glimpse(self._held_path()) == expected_glimpse:
                    return self._held_path()
            except OSError:
                pass
            self.release()
        return None

    def receive(self, chunk: bytes) -> Path:
        """Append to a copy of the video."""
        self._held = self._held or tempfile.TemporaryFile()  # noqa: SIM115 (closed by `release`)
        self._held.write(chunk)
        self._held.flush()
        return self._held_path()

    def release(self) -> None:
        if self._held:
            self._held.close()
        self._held = None

    def _held_path(self) -> Path:
        assert self._held
        return Path(f"/proc/{os.getpid()}/fd/{self._held.fileno()}")


def _audit_rows(path: Path, walks: "list[Walk]") -> list[Any]:
    numbers = frame_numbers(path, np.concatenate([walk.times_s for walk in walks]))
    boxes = np.concatenate([walk.boxes for walk in walks])
    rows = np.column_stack([numbers, boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype("<f4")
    return np.split(rows, np.cumsum([len(walk.times_s) for walk in walks])[:-1])
