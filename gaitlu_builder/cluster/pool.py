"""A pool of Ray actors that follows the amount of work, and replaces those that die or hang."""

import time
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import ray

from gaitlu.cluster.machines import Machines, WorkerSettings
from gaitlu.cluster.tasks import SpanRequest, SpanResult
from gaitlu.cluster.transfer import Transfers
from gaitlu.cluster.worker import Worker, WorkerFault, WorkerGone
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.models.bundle import ModelBundle

Outcome = SpanResult | Exception

_RECOUNT_S = 2.0
_IDLE_S = 120.0  # after which a worker gives its share of the cluster back
_LOAD_S = 900.0
_POLL_S = 0.5
_POLLS_PER_S = 100  # over all workers


@dataclass(eq=False)
class WorkerHandle:
    actor: Any
    call: Any  # `load` or `run`; None while idle
    status: Any  # the status call that is unanswered, if any
    idle_since: float
    node: str = ""  # known once Ray has found room for it
    loaded: bool = False
    request: SpanRequest | None = None
    path: Any = None  # of the request's video
    acknowledged: bool = False  # it has answered since it was given the request
    frames: int = 0
    stalled_s: float = 0.0


class Pool:
    """Only `wait` blocks."""

    def __init__(self, machines: Machines, bundle: ModelBundle, settings: WorkerSettings) -> None:
        self.workers: list[WorkerHandle] = []
        self.limit = machines.limit(0)
        self.transfers = Transfers(settings.stall_s)
        self._machines, self._settings = machines, settings
        needs = machines.request
        self._kind: Any = ray.remote(Worker).options(num_cpus=needs["CPU"], num_gpus=needs["GPU"], max_concurrency=2)
        self._setup = ray.put(bundle), machines.device, settings.nvdec
        self._version = version("gaitlu")
        self._failed_starts = 0
        self._has_shrunk = False
        self._counted_at = self._served_at = self._polled_at = time.monotonic()

    def loaded(self) -> list[WorkerHandle]:
        return [worker for worker in self.workers if worker.loaded]

    def idle(self) -> list[WorkerHandle]:
        return [worker for worker in self.workers if worker.call is None]

    def resize(self, spans: int, coming: int) -> None:
        """`spans` are running or ready to, and `coming` is a floor on those that will follow."""
        now = time.monotonic()
        if now - self._counted_at > _RECOUNT_S:
            self.limit, self._counted_at = self._machines.limit(len(self.loaded())), now
        # The first workers load their models while the first videos are fetched. Later ones start for real work.
        while len(self.workers) < min(self.limit, spans + (0 if self._has_shrunk else coming)):
            actor, threads = self._kind.remote(), self._machines.threads(min(self.limit, spans + coming))
            status, load = actor.status.remote(), actor.load.remote(*self._setup, threads, self._version)
            self.workers.append(WorkerHandle(actor, load, status, now))
        spare = [worker for worker in self.workers if not worker.request and now - worker.idle_since > _IDLE_S]
        for worker in sorted(spare, key=lambda worker: worker.loaded)[: max(0, len(self.workers) - max(spans, 1))]:
            self._remove(worker)
        if not spans or self.loaded():
            self._served_at = now
        elif now - self._served_at > self._settings.wait_s:
            needs = " and ".join(f"{amount:g} {name}" for name, amount in self._machines.request.items())
            raise GaitluError(
                f"Ray found no room for a worker of {needs} in {self._settings.wait_s:g} s (workers.wait_s). "
                "`ray status` shows what holds the cluster."
            )

    def submit(self, worker: WorkerHandle, request: SpanRequest) -> None:
        worker.request, worker.acknowledged, worker.stalled_s = request, False, 0.0
        worker.path = self.transfers.path_on(worker.node, request.file)
        worker.status = worker.actor.status.remote(self._threads())
        worker.call = worker.actor.run.remote(request, worker.path, worker.status)

    def wait(self, timeout_s: float) -> list[tuple[SpanRequest, Outcome]]:
        """Until a call ends or the time is up. Returns the requests that have ended, well or badly."""
        calls = [worker.call for worker in self.workers if worker.call is not None]
        if calls:
            ray.wait(calls, timeout=timeout_s)
        else:
            time.sleep(timeout_s)
        calls += [worker.status for worker in self.workers if worker.status is not None]
        ready = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ())
        ended = [(worker, self._collect(worker)) for worker in self.workers if worker.call in ready]
        for worker in self.workers:
            if worker.status in ready:
                self._read_status(worker)
        ended += self._find_hung(but=[worker for worker, _ in ended])
        return [(request, outcome) for worker, outcome in ended if (request := self._end_call(worker, outcome))]

    def close(self) -> None:
        for worker in list(self.workers):
            self._remove(worker)

    def _threads(self) -> int:
        return self._machines.threads(max(1, sum(bool(w.request or not w.loaded) for w in self.workers)))

    def _collect(self, worker: WorkerHandle) -> Any:
        if worker.status is not None and not worker.acknowledged:  # asked before the call, so it has ended too
            self._read_status(worker)
        try:
            return ray.get(worker.call)
        except ray.exceptions.OutOfMemoryError:
            return WorkerFault("the worker's node ran out of memory")
        except ray.exceptions.RayError as error:
            # Before it has loaded, the reason is what the user needs: often, gaitlu is not on that node.
            reason = "" if worker.loaded else f": {str(error).strip().splitlines()[-1]}"
            return (WorkerFault if worker.acknowledged else WorkerGone)(f"the worker or its node died{reason}")

    def _read_status(self, worker: WorkerHandle) -> None:
        status, worker.status = worker.status, None
        try:
            worker.node, frames = ray.get(status, timeout=self._settings.stall_s)
        except ray.exceptions.RayError:  # its call fails too, with the reason
            return
        worker.acknowledged = True
        if frames > worker.frames:
            worker.frames, worker.stalled_s = frames, 0.0

    def _find_hung(self, but: list[WorkerHandle]) -> list[tuple[WorkerHandle, WorkerFault]]:
        """A worker whose count of frames has stopped. Waiting for room, or for a copy of its video, is no hang."""
        elapsed_s, period_s = time.monotonic() - self._polled_at, max(_POLL_S, len(self.workers) / _POLLS_PER_S)
        if elapsed_s < period_s:
            return []
        self._polled_at += elapsed_s
        copies = [worker.path for worker in self.workers if isinstance(worker.path, ray.ObjectRef)]
        copying = set(ray.wait(copies, num_returns=len(copies), timeout=0)[1] if copies else ())
        hung, threads = [], self._threads()
        for worker in self.workers:
            if worker.call is not None and worker.node and worker.path not in copying and worker not in but:
                worker.status = worker.status or worker.actor.status.remote(threads if worker.loaded else 0)
                worker.stalled_s += min(elapsed_s, 4 * period_s)  # a driver that slept saw no hang
                if worker.stalled_s > (limit_s := self._settings.stall_s if worker.loaded else _LOAD_S):
                    hung.append((worker, WorkerFault(f"the worker hung: no progress in {limit_s:g} s")))
        return hung

    def _end_call(self, worker: WorkerHandle, outcome: Any) -> SpanRequest | None:
        request = worker.request
        worker.call = worker.status = worker.request = worker.path = None
        worker.frames, worker.idle_since = 0, time.monotonic()
        if request is None:
            self._end_loading(worker, outcome)
        if isinstance(outcome, WorkerFault):
            self._remove(worker)
        return request

    def _end_loading(self, worker: WorkerHandle, error: Exception | None) -> None:
        if error is None:
            worker.loaded, self._failed_starts = True, 0
            return
        if not isinstance(error, WorkerFault):
            raise error
        self._failed_starts += 1
        # A node that dies takes all its starting workers with it, so one round of failures proves nothing.
        if not self.loaded() and self._failed_starts >= self._settings.attempts * len(self.workers):
            raise GaitluError(f"Workers cannot start: {error}\n{error.traceback}".strip())

    def _remove(self, worker: WorkerHandle) -> None:
        self.workers.remove(worker)
        self._has_shrunk = True
        ray.kill(worker.actor)
        if all(other.node != worker.node for other in self.workers):
            self.transfers.leave(worker.node)
