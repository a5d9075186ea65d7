"""The driver's loop: videos come in, their spans go to idle workers, and results go to the recorder.

All its state is changed on one thread. Fetching and waiting on workers happen on others, which send it events.
"""

import math
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from gaitlu.building.download import Arrival, Downloader
from gaitlu.building.plan import BuildPlan
from gaitlu.building.progress import Progress
from gaitlu.building.settings import JobSettings
from gaitlu.building.stopping import StopRequest
from gaitlu.cluster.pool import Events, Outcome, Pool, Seat
from gaitlu.cluster.tasks import SpanRequest, SpanResult
from gaitlu.cluster.worker import WorkerFault, WorkerGone
from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.spans import Span

_TICK_S = 0.25
_SPARE_VIDEOS = 16  # fetched ahead, beyond two a worker. The costliest among them goes first.


@dataclass(eq=False)
class ActiveVideo:
    """A video that is on the driver's disk."""

    arrival: Arrival
    video: int
    spans: list[Span]  # those that this run has to do
    queue: deque[Span | None]  # None: see first whether it opens with nobody
    frames_left: float
    running: int = 0
    begun: bool = False
    faults: Counter[Span | None] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)

    @property
    def cost(self) -> float:
        info = self.arrival.file.info
        return self.frames_left * math.sqrt(info.width * info.height)


class Scheduler:
    def __init__(
        self,
        roster: BuildPlan,
        settings: JobSettings,
        downloads: Path,
        progress: Progress,
        audit: bool = False,
        observe: Callable[[Arrival, Span, SpanResult], None] = lambda *_: None,
    ) -> None:
        self.events: Events = SimpleQueue()
        self.intake = Downloader(roster.wanted, downloads, settings, self.events, self._admit, roster.fail)
        self.frames = 0
        self._roster = roster
        self._settings = settings
        self.progress = progress
        self._audit = audit
        self._observe = observe
        self._jobs: list[ActiveVideo] = []
        self._admitted = self._admitted_frames = 0
        self.intake.take_in(_SPARE_VIDEOS)

    def run(self, pool: Pool, stop: StopRequest) -> None:
        self._pool = pool
        with closing(pool):
            while self._jobs or self.intake.remaining:
                stop.check()
                self.intake.take_in(2 * pool.limit + _SPARE_VIDEOS - len(self._jobs))
                pool.resize(sum(len(job.queue) + job.running for job in self._jobs), self.intake.remaining)
                self._handle_events()
                self._dispatch()
                self._roster.recorder.commit_if_due()
                if self.progress.is_due():
                    self._show_progress()

    def _handle_events(self) -> None:
        with suppress(Empty):
            self.events.get(timeout=_TICK_S)()
        for _ in range(self.events.qsize()):
            self.events.get()()

    def _admit(self, arrival: Arrival) -> None:
        work = self._roster.admit(arrival)
        if work is None:
            self.intake.discard(arrival)
            return
        # Otherwise the first span applies the rule itself, or an earlier run has applied it.
        screen = len(work.spans) > 1 and work.untouched and self._settings.video.nobody_s > 0
        frames = sum(_frames_of(arrival, span) for span in work.spans)
        self._jobs.append(ActiveVideo(arrival, work.video, work.spans, deque([None] if screen else work.spans), frames))
        self._admitted += 1
        self._admitted_frames += round(frames)

    def _dispatch(self) -> None:
        for seat in self._pool.idle():
            job = max((job for job in self._jobs if job.queue), key=partial(_priority, seat), default=None)
            if job is None:
                return
            span = job.queue.popleft()
            job.running, job.begun = job.running + 1, True
            self.progress.start_clock()
            self._pool.assign(
                seat, SpanRequest(job.arrival.file, span, self._audit), partial(self._finish_task, job, span)
            )

    def _finish_task(self, job: ActiveVideo, span: Span | None, outcome: Outcome) -> None:
        job.running -= 1
        if isinstance(outcome, SpanResult):
            self._record(job, span, outcome)
        elif isinstance(outcome, WorkerGone):
            job.queue.appendleft(span)
        elif isinstance(outcome, WorkerFault | VideoError):
            self._retry_or_give_up(job, span, outcome)
        else:
            raise outcome
        if not job.queue and not job.running:
            self._jobs.remove(job)
            self._pool.release(job.arrival.file)
            self.intake.discard(job.arrival)
            self._roster.conclude(job.arrival, job.video, job.errors)

    def _record(self, job: ActiveVideo, span: Span | None, result: SpanResult) -> None:
        if span is None and not result.record.nobody:
            job.queue += job.spans
            return
        for done in [span] if span else job.spans:
            self._roster.recorder.add(job.video, done.index, result)
            job.frames_left -= _frames_of(job.arrival, done)
        self.frames += sum(result.record.funnel.get("frames", {}).values())
        if span:
            self._observe(job.arrival, span, result)

    def _retry_or_give_up(self, job: ActiveVideo, span: Span | None, error: Exception) -> None:
        attempts, cause = self._settings.workers.attempts, str(error)
        if isinstance(error, WorkerFault):
            job.faults[span] += 1
            if job.faults[span] < attempts:
                self.progress.say(f"{job.arrival.source}: {cause}; trying again on a new worker")
                job.queue.appendleft(span)
                return
            cause = f"given up after {attempts} attempts: {cause}"
        job.errors.append(f"from {span.start_s:.0f} s on, {cause}" if span and span.index else cause)
        if len(job.errors) >= attempts:  # one bad stretch need not cost the rest, but this is the whole video
            job.queue.clear()

    def _show_progress(self) -> None:
        under_way = self._pool.frames_under_way()
        unseen = self.intake.remaining * self._admitted_frames / max(self._admitted, 1)
        total = round(self.frames + max(under_way, sum(job.frames_left for job in self._jobs)) + unseen)
        videos = len(self._roster.wanted)
        done = videos - self.intake.remaining - len(self._jobs)
        sequences = self._roster.recorder.added
        self.progress.show(self.frames + under_way, total, done, videos, sequences, self._pool.started())


def _priority(seat: Seat, job: ActiveVideo) -> tuple[bool, bool, float]:
    """Finish what is begun, which frees its disk, unless that takes one more copy of it. Then the costliest."""
    return job.begun and seat.runner.is_near(job.arrival.file), not job.begun, job.cost


def _frames_of(arrival: Arrival, span: Span) -> float:
    info = arrival.file.info
    return (min(span.end_s, info.duration_s) - span.start_s) * info.fps
