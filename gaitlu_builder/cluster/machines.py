"""Where workers run, this machine or a Ray cluster, and how many of them fit there."""

import math
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal, Protocol

from pydantic import Field

from gaitlu.cluster.local_ray import init_ray, local_ray
from gaitlu.cluster.nodes import Nodes, Resources, nodes_up, read_nodes
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.hardware import usable_cores, usable_gpus, usable_memory
from gaitlu.pipeline.settings import Settings

Device = Literal["cpu", "cuda"]

USUAL_WORKER_BYTES = {"cpu": 1.5e9, "cuda": 3e9}  # the peak on 1080p; and with CUDA's libraries, an estimate
LEAST_WORKER_BYTES = 0.3e9
_MOST_PER_GPU = 8  # decoding and mask work need that many cores to fill a GPU, and each worker takes GPU memory
_LEAST_THREADS = {"cpu": 1, "cuda": 2}  # a GPU worker's second thread goes on while its first waits for the device
_CONNECT_TIMEOUT_S = 10


class WorkerSettings(Settings):
    cpus: int = Field(default=1, ge=1)  # what each worker reserves on a cluster
    per_gpu: int = Field(default=0, ge=0, le=64)  # 0: one for each of the GPU's share of the node's CPUs, up to 8
    nvdec: bool = False  # decode on the GPU. Frames then cross to the host and back, which may well be slower.
    threads: int = Field(default=0, ge=0)  # 0: enough to fill the cores
    attempts: int = Field(default=3, ge=1)  # for a span that crashes or hangs its worker
    stall_s: float = Field(default=600, gt=0)  # a worker that finishes no frame for this long has hung
    wait_s: float = Field(default=1800, gt=0)  # with work to do and no worker, as while nodes boot


class Machines(Protocol):
    device: Device
    request: Resources  # what one worker reserves
    remark: str  # why the device is not the one that the user would expect

    def running(self) -> AbstractContextManager[None]:
        """Ray is up within this."""

    def capacity(self) -> int:
        """How many workers the build may run on the nodes that are up."""

    def limit(self, started: int) -> int:
        """How many workers to ask for. Those that do not fit yet are what makes an autoscaler add nodes."""

    def threads(self, workers: int) -> int:
        """For each worker, while this many are busy."""

    def cores(self) -> int:
        """How many the workers can keep busy."""


@contextmanager
def find_machines(
    address: str | None, device: str, workers: int | None, settings: WorkerSettings
) -> Iterator[Machines]:
    """A program that has connected to Ray already gets that cluster."""
    if device not in ("auto", "cpu", "cuda"):
        raise SettingsError(f"The device is auto, cpu or cuda, not {device}")
    if workers is not None and workers < 1:
        raise SettingsError(f"A build needs at least one worker, not {workers}")
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield Cluster(read_nodes(), device, workers, settings)
    elif address in (None, "local"):
        yield ThisMachine(device, workers, settings)
    else:
        with _joined(str(address)):
            yield Cluster(read_nodes(), device, workers, settings)


class ThisMachine:
    def __init__(self, device: str, workers: int | None, settings: WorkerSettings) -> None:
        self._settings = settings
        self._cores = usable_cores()
        self._gpus, why_none = (0, None) if device == "cpu" else usable_gpus()
        self.remark = f" The GPU cannot be used: {why_none}" if why_none else ""
        if device == "cuda" and not self._gpus:
            raise GaitluError(f"--device cuda needs 1 GPU, and torch finds 0 here. Use --device cpu.{self.remark}")
        self.device: Device = "cuda" if self._gpus else "cpu"
        memory = usable_memory()
        if workers is not None and workers * LEAST_WORKER_BYTES > memory:
            raise GaitluError(
                f"{workers} workers need at least {workers * LEAST_WORKER_BYTES / 1e9:.0f} GB of memory, "
                f"and this machine has {memory / 1e9:.0f} GB."
            )
        by_gpu = self._gpus * (settings.per_gpu or _MOST_PER_GPU) or self._cores
        room = min(self._cores, by_gpu, int(memory / USUAL_WORKER_BYTES[self.device]))
        self._workers = workers or max(1, room)
        self.request: Resources = {"CPU": 1, "GPU": _share(math.ceil(self._workers / self._gpus)) if self._gpus else 0}

    def running(self) -> AbstractContextManager[None]:
        return local_ray(self._workers, self._gpus)

    def capacity(self) -> int:
        return self._workers

    def limit(self, started: int) -> int:
        return self._workers

    def threads(self, workers: int) -> int:
        return self._settings.threads or max(math.ceil(self._cores / workers), _LEAST_THREADS[self.device])

    def cores(self) -> int:
        return min(self._cores, self._workers * self.threads(self._workers))


class Cluster:
    remark = ""

    def __init__(self, nodes: Nodes, device: str, workers: int | None, settings: WorkerSettings) -> None:
        self._settings = settings
        self._workers = workers
        self.device: Device = "cuda" if device == "cuda" or (device == "auto" and nodes.total("GPU")) else "cpu"
        # One share serves every node, so the node with most CPUs to a GPU sets it. On the others, CPUs run out first.
        kinds = [node for node in (*nodes.up, *(kind for kind, _ in nodes.obtainable or ())) if node.get("GPU")]
        cpus_per_gpu = max((node.get("CPU", 0) / node["GPU"] for node in kinds), default=math.inf)
        self._per_gpu = settings.per_gpu or int(min(max(cpus_per_gpu / settings.cpus, 1), _MOST_PER_GPU))
        gpu_share = _share(self._per_gpu) if self.device == "cuda" else 0
        self.request: Resources = {"CPU": settings.cpus, "GPU": gpu_share}
        grown = sys.maxsize if nodes.obtainable is None else sum(self._fits(node) * n for node, n in nodes.obtainable)
        self._most = max(sum(map(self._fits, nodes.up)), grown)
        if self._most < (workers or 1):
            raise GaitluError(
                f"The cluster can never run {workers or 1} worker(s) of {settings.cpus} CPU and {gpu_share:.2g} GPU "
                f"each: it has at most {nodes.total('CPU'):g} CPUs and {nodes.total('GPU'):g} GPUs, "
                f"with room for {self._most}."
            )

    def running(self) -> AbstractContextManager[None]:
        return nullcontext()

    def capacity(self) -> int:
        return self._workers or max(1, sum(map(self._fits, nodes_up())))

    def limit(self, started: int) -> int:
        return self._workers or max(self.capacity(), min(self._most, 2 * started + 4))

    def threads(self, workers: int) -> int:
        return self._settings.threads or max(self._settings.cpus, _LEAST_THREADS[self.device])

    def cores(self) -> int:
        return self.capacity() * self._settings.cpus

    def _fits(self, node: Resources) -> int:
        by_cpu = int(node.get("CPU", 0) // self._settings.cpus)
        return min(by_cpu, int(node.get("GPU", 0)) * self._per_gpu) if self.device == "cuda" else by_cpu


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if "://" in address:
        raise SettingsError(
            "--ray-address takes auto or HOST:PORT of the head's GCS, not a Ray Client or dashboard URL. "
            "Run the build on a node of the cluster."
        )
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise SettingsError(f"--ray-address takes auto or HOST:PORT, not {address}")
        try:  # Ray would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
        except OSError as error:
            raise GaitluError(f"No Ray cluster answers at {address}: {error.strerror or error}") from None
    import ray

    try:
        try:
            init_ray(address)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise GaitluError(f"Cannot join the Ray cluster at {address}: {error}") from None
        yield
    finally:
        ray.shutdown()


def _share(workers_per_gpu: int) -> float:
    return (10_000 // workers_per_gpu) / 10_000  # Ray counts in ten-thousandths
