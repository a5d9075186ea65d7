"""A pool of workers that follows the amount of work, and replaces those that die."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Protocol

from gaitlu.building.settings import WorkerSettings
from gaitlu.cluster.machines import Machines
from gaitlu.cluster.tasks import SpanRequest, SpanResult, VideoFile
from gaitlu.cluster.worker import WorkerFault
from gaitlu.pipeline.errors import GaitluError

Events = SimpleQueue[Callable[[], None]]  # other threads put calls here, and the scheduler's thread makes them
Outcome = SpanResult | Exception

_RECOUNT_S = 2.0
_IDLE_S = 120.0  # after which a worker gives its share of the cluster back


class Runner(Protocol):
    frames: int

    def start(self) -> None: ...
    def is_near(self, file: VideoFile) -> bool: ...
    def holds(self, file: VideoFile) -> bool: ...
    def run(self, task: SpanRequest) -> SpanResult: ...
    def release(self, file: VideoFile) -> None: ...
    def kill(self) -> None: ...


class Seat:
    """One worker, and the thread that waits on it."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.started = False
        self.busy = False
        self.idle_since = time.monotonic()
        self.orders: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while order := self.orders.get():
            order()


class Pool:
    """Its methods belong to the scheduler's thread."""

    def __init__(
        self, machines: Machines, hire: Callable[[int], Runner], settings: WorkerSettings, events: Events
    ) -> None:
        self._machines = machines
        self._hire = hire
        self._settings = settings
        self._events = events
        self.seats: list[Seat] = []
        self._leaving: list[Seat] = []
        self._failed_starts = 0
        self._counted_at = self._served_at = time.monotonic()
        self.limit = machines.limit(0)

    def idle(self) -> list[Seat]:
        return [seat for seat in self.seats if seat.started and not seat.busy]

    def started(self) -> int:
        return sum(seat.started for seat in self.seats)

    def frames_under_way(self) -> int:
        return sum(seat.runner.frames for seat in self.seats)

    def resize(self, tasks: int, coming: int) -> None:
        """`tasks` are running or ready to, and `coming` is a floor on those that will follow."""
        now = time.monotonic()
        if now - self._counted_at > _RECOUNT_S:
            self.limit, self._counted_at = self._machines.limit(self.started()), now
        # The first workers load their models while the first videos are fetched. Later ones are hired for real work.
        wanted = min(self.limit, tasks + (0 if self._leaving else coming))
        while len(self.seats) < wanted:
            seat = Seat(self._hire(self._machines.threads(min(self.limit, tasks + coming))))
            self.seats.append(seat)
            seat.orders.put(partial(self._start, seat))
        if len(self.seats) > tasks:
            spare = [seat for seat in self.seats if not seat.busy and now - seat.idle_since > _IDLE_S]
            for seat in sorted(spare, key=lambda seat: seat.started)[: len(self.seats) - max(tasks, 1)]:
                self._dismiss(seat)
        if not tasks or self.started():
            self._served_at = now
        elif now - self._served_at > self._settings.wait_s:
            needs = " and ".join(f"{amount:g} {name}" for name, amount in self._machines.request.items())
            raise GaitluError(
                f"Ray found no room for a worker of {needs} in {self._settings.wait_s:g} s (workers.wait_s). "
                "`ray status` shows what holds the cluster."
            )

    def assign(self, seat: Seat, task: SpanRequest, finished: Callable[[Outcome], None]) -> None:
        def run() -> None:
            try:
                outcome: Outcome = seat.runner.run(task)
            except Exception as error:
                outcome = error
            self._events.put(partial(report, outcome))

        def report(outcome: Outcome) -> None:
            seat.busy, seat.idle_since = False, time.monotonic()
            if isinstance(outcome, WorkerFault):
                self._dismiss(seat)
            finished(outcome)

        seat.busy = True
        seat.orders.put(run)

    def release(self, file: VideoFile) -> None:
        """Have the workers let go of their copies of a video."""
        for seat in self.seats:
            if seat.started and seat.runner.holds(file):
                seat.orders.put(partial(self._release, seat, file))

    def close(self) -> None:
        for seat in list(self.seats):
            self._dismiss(seat)
        for seat in self._leaving:
            seat.thread.join()

    def _start(self, seat: Seat) -> None:
        try:
            seat.runner.start()
        except Exception as error:
            self._events.put(partial(self._note_start, seat, error))
        else:
            self._events.put(partial(self._note_start, seat, None))

    def _note_start(self, seat: Seat, error: Exception | None) -> None:
        if seat not in self.seats:
            return
        if error is None:
            seat.started, seat.idle_since, self._failed_starts = True, time.monotonic(), 0
            return
        if not isinstance(error, WorkerFault):
            raise error
        self._failed_starts += 1
        # A node that dies takes all its starting workers with it, so one round of failures proves nothing.
        if not self.started() and self._failed_starts >= self._settings.attempts * len(self.seats):
            raise GaitluError(f"Workers cannot start: {error}")
        self._dismiss(seat)

    def _release(self, seat: Seat, file: VideoFile) -> None:
        with suppress(WorkerFault):  # its next task finds that out
            seat.runner.release(file)

    def _dismiss(self, seat: Seat) -> None:
        self.seats.remove(seat)
        self._leaving = [*(other for other in self._leaving if other.thread.is_alive()), seat]
        seat.runner.kill()
        seat.orders.put(None)
