"""Copying videos from the driver's node to the workers' nodes, through Ray."""

import hashlib
import shutil
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gaitlu.cluster.tasks import VideoFile
from gaitlu.pipeline.errors import VideoError
from gaitlu.scratch import self_removing_folder

CHUNK_BYTES = 8 * 2**20
_CHUNKS_IN_FLIGHT = 4
_SAMPLE_BYTES = 2**16

Contents = list[tuple[Path, int, str]]  # of each file: its path within the video, its size, and a hash of samples


class Transfers:
    """The driver's side. No method waits: a path on another node is a reference, which Ray resolves for the worker."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._home = ray.get_runtime_context().get_node_id()
        self._server: Any = None
        self._caches: dict[str, Any] = {}

    def is_remote(self, node: str) -> bool:
        return node not in ("", self._home)

    def path_on(self, node: str, file: VideoFile) -> Any:
        """Starts a copy unless the node has one."""
        if not self.is_remote(node):
            return file.path
        if node not in self._caches:
            self._server = self._server or _actor_on(self._home, FileServer)
            self._caches[node] = _actor_on(node, VideoCache, self._timeout_s)
        return self._caches[node].path_of.remote(file, self._server)

    def release(self, node: str, file: VideoFile) -> None:
        if node in self._caches:
            self._caches[node].remove.remote(file.fingerprint)

    def leave(self, node: str) -> None:
        """Remove a node's copies and its cache, which would keep an autoscaler from giving the node back."""
        if node in self._caches:
            ray.kill(self._caches.pop(node))


def _actor_on(node: str, kind: type, *arguments: Any) -> Any:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    actor: Any = ray.remote(kind)
    options = {"num_cpus": 0, "max_concurrency": 64, "max_restarts": -1, "max_task_retries": 1}
    return actor.options(scheduling_strategy=there, **options).remote(*arguments)


class FileServer:
    """Runs on the driver's node. Its errors name no file, since Ray may log them."""

    def describe(self, path: Path) -> Contents | None:
        return describe(path)

    def read(self, path: Path, offset: int) -> bytes | None:
        try:
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(CHUNK_BYTES)
        except OSError:
            return None


class VideoCache:
    """One node's copies, which its workers share. They go when this actor ends, however it ends."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._folder = self_removing_folder("gaitlu-videos-")
        self._paths: dict[str, Path] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def path_of(self, file: VideoFile, server: Any) -> Path | VideoError:
        with self._locks[file.fingerprint]:
            try:
                if file.fingerprint not in self._paths:
                    self._paths[file.fingerprint] = self._obtain(file, server)
                return self._paths[file.fingerprint]
            except OSError as error:
                return VideoError(f"it cannot be copied to a worker's node: {error.strerror or error}")

    def remove(self, fingerprint: str) -> None:
        with self._locks[fingerprint]:
            self._paths.pop(fingerprint, None)
            shutil.rmtree(self._folder / fingerprint, ignore_errors=True)

    def _obtain(self, file: VideoFile, server: Any) -> Path:
        contents = self._receive([server.describe.remote(file.path)])
        if not file.downloaded and describe(file.path) == contents:  # a shared disk
            return file.path
        copy = self._folder / file.fingerprint / file.path.name
        for name, size, _ in contents:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            with (copy / name).open("wb") as target:
                chunks = []
                for offset in range(0, size, CHUNK_BYTES):
                    chunks.append(server.read.remote(file.path / name, offset))
                    if len(chunks) == _CHUNKS_IN_FLIGHT:
                        target.write(self._receive(chunks))
                while chunks:
                    target.write(self._receive(chunks))
        return copy

    def _receive(self, calls: list[Any]) -> Any:
        """Takes the first call off the list, and waits for its answer."""
        answer = ray.get(calls.pop(0), timeout=self._timeout_s)
        if answer is None:
            raise OSError("the driver can no longer read it")
        return answer


def describe(video: Path) -> Contents | None:
    """Enough to tell a file, or a folder of frames, from its namesake on another node. None if it is unreadable."""
    contents = []
    try:
        for path in sorted(filter(Path.is_file, video.rglob("*"))) if video.is_dir() else [video]:
            size, samples = path.stat().st_size, hashlib.sha256()
            with path.open("rb") as file:
                for offset in (0, size // 2, max(0, size - _SAMPLE_BYTES)):
                    file.seek(offset)
                    samples.update(file.read(_SAMPLE_BYTES))
            contents.append((path.relative_to(video), size, samples.hexdigest()))
    except OSError:
        return None
    return contents
