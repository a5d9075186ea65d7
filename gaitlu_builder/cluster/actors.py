"""The driver's hold on one Ray actor: blocking calls that notice a crash or a hang."""

import math
import threading
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakSet

from gaitlu.building.settings import JobSettings
from gaitlu.cluster.machines import Machines
from gaitlu.cluster.tasks import SpanRequest, SpanResult, VideoFile, glimpse
from gaitlu.cluster.worker import Worker, WorkerFault, WorkerGone
from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.models.bundle import ModelBundle

CHUNK_BYTES = 16 * 2**20
_POLL_S = 0.5
_LOAD_S = 900.0


class Actors:
    """Makes the actors of one build. The weights travel to each node through Ray's object store."""

    def __init__(self, machines: Machines, bundle: ModelBundle, settings: JobSettings) -> None:
        import ray

        request = machines.request
        self.kind: Any = ray.remote(Worker).options(num_cpus=request["CPU"], num_gpus=request["GPU"], max_concurrency=2)
        self.setup = (ray.put(bundle), settings.of_pipeline(), machines.device)
        self.version = version("gaitlu")
        self.driver_node = ray.get_runtime_context().get_node_id()
        self.stall_s = settings.workers.stall_s
        self.members: WeakSet[Actor] = WeakSet()
        self.members_lock = threading.Lock()

    def __call__(self, threads: int) -> "Actor":
        actor = Actor(self, threads)
        with self.members_lock:
            self.members.add(actor)
        return actor

    def held_on(self, node: str | None, fingerprint: str) -> list[Path]:
        with self.members_lock:
            holdings = [actor.holding for actor in self.members if actor.node == node]
        return [holding[1] for holding in holdings if holding and holding[0] == fingerprint]


class Actor:
    """`start`, `run` and `release` belong to one thread. `kill` may come from any, and ends their wait."""

    def __init__(self, actors: Actors, threads: int) -> None:
        self._actors = actors
        self._threads = threads
        self._handle = actors.kind.remote()
        self._killed = False
        self.node: str | None = None
        self.holding: tuple[str, Path] | None = None  # a video's fingerprint, and its path on the actor's node
        self.frames = 0
        self._heard_at = 0.0

    def start(self) -> None:
        """Waits for as long as Ray has no room for the actor."""
        self.node = self._get(self._handle.node.remote(), limit_s=math.inf)
        self._get(self._handle.load.remote(*self._actors.setup, self._threads, self._actors.version), limit_s=_LOAD_S)

    def is_near(self, file: VideoFile) -> bool:
        """Whether the video is on this actor's node already."""
        return self.node == self._actors.driver_node or bool(self._actors.held_on(self.node, file.fingerprint))

    def holds(self, file: VideoFile) -> bool:
        holding = self.holding
        return holding is not None and holding[0] == file.fingerprint

    def run(self, task: SpanRequest) -> SpanResult:
        if time.monotonic() - self._heard_at > _POLL_S:
            try:
                self._get(self._handle.frames.remote())
            except WorkerFault as fault:
                raise WorkerGone(fault) from None
        path = task.file.path if self.node == self._actors.driver_node else self._deliver(task.file)
        try:
            result: SpanResult = self._get(self._handle.run.remote(task, path), ask=self._handle.frames.remote)
        finally:
            self.frames = 0
        return result

    def release(self, file: VideoFile) -> None:
        if self.holds(file):
            self.holding = None
            self._get(self._handle.release.remote())

    def kill(self) -> None:
        import ray

        self._killed, self.holding = True, None
        ray.kill(self._handle)

    def _deliver(self, file: VideoFile) -> Path:
        if self.holding and self.holds(file):
            return self.holding[1]
        self.holding = None
        candidates = self._actors.held_on(self.node, file.fingerprint) + ([] if file.downloaded else [file.path])
        try:
            path: Path | None = self._get(self._handle.hold.remote(candidates, glimpse(file.path)))
            if path is None:
                with file.path.open("rb") as source:
                    while chunk := source.read(CHUNK_BYTES):
                        path = self._get(self._handle.receive.remote(chunk))
        except OSError as error:
            raise VideoError(f"cannot read the file: {error.strerror}") from None
        if path is None:
            raise VideoError("the file is empty")
        self.holding = (file.fingerprint, path)
        return path

    def _get(self, call: Any, ask: Callable[[], Any] | None = None, limit_s: float | None = None) -> Any:
        """The call's result. `ask` gives the count of frames, whose growth shows that the actor has not hung."""
        import ray

        question, idle_s, limit_s = None, 0.0, limit_s or self._actors.stall_s
        try:
            while True:
                asked_at = time.monotonic()
                try:
                    result = ray.get(call, timeout=_POLL_S)
                    break
                except ray.exceptions.GetTimeoutError:
                    idle_s += min(time.monotonic() - asked_at, 4 * _POLL_S)  # a driver that slept saw no hang
                if self._killed:
                    raise WorkerFault("it was stopped")
                if question is not None and ray.wait([question], timeout=0)[0]:
                    frames, question = ray.get(question), None
                    if frames > self.frames:
                        self.frames, idle_s = frames, 0.0
                if ask and question is None:
                    question = ask()
                if idle_s > limit_s:
                    raise WorkerFault(f"the worker hung: no progress in {limit_s:g} s")
        except ray.exceptions.OutOfMemoryError:
            raise WorkerFault("the worker's node ran out of memory") from None
        except ray.exceptions.RayTaskError as error:
            raise WorkerFault(f"{type(error.cause).__name__}: {error.cause}") from None
        except ray.exceptions.RayError as error:
            # Before it has answered once, the reason is what the user needs: often, gaitlu is not on that node.
            reason = f": {str(error).strip().splitlines()[-1]}" if self.node is None else ""
            raise WorkerFault(f"the worker or its node died{reason}") from None
        self._heard_at = time.monotonic()
        if isinstance(result, Exception):
            raise result
        return result
