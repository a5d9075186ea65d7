"""The driver's loop: videos come in, their spans go to idle workers, and results go to the dataset.

The loop itself waits only on Ray. Downloads have their own threads, and one more thread owns the ledger and the
dataset, so that a commit holds up no worker.
"""

import math
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gaitlu.building.download import Arrival, Downloader
from gaitlu.building.plan import BuildPlan, Work
from gaitlu.building.progress import Progress
from gaitlu.building.settings import JobSettings
from gaitlu.cluster.tasks import SpanRequest, SpanResult
from gaitlu.cluster.worker import WorkerFault, WorkerGone
from gaitlu.pipeline.errors import GaitluError, VideoError
from gaitlu.pipeline.video.spans import Span

if TYPE_CHECKING:
    from gaitlu.cluster.pool import Outcome, Pool

SPARE_VIDEOS = 16  # fetched ahead, beyond two a worker. The costliest among them goes first.
_BUSY_WAIT_S, _IDLE_WAIT_S = 0.25, 0.01  # Ray cannot wake the loop for a download, so it looks often if a worker idles
_MAX_UNWRITTEN = 4096  # results in memory. With storage that slow, the workers have to wait.
_FAULTY_VIDEOS = 3  # errors on this many videos, with no span finished between, are not the videos' fault


@dataclass(eq=False)
class ActiveVideo:
    """A video that is on the driver's disk."""

    arrival: Arrival
    work: Work
    queue: deque[Span | None]  # None: see first whether it opens with nobody
    frames_left: float
    running: int = 0
    nodes: set[str] = field(default_factory=set)  # those that have it, or are getting it
    faults: Counter[Span | None] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)

    def priority(self, node: str) -> tuple[bool, bool, float]:
        """Finish what the node has, which frees its disk. Then what no node has, to spare copies: the costliest."""
        info = self.arrival.file.info
        return node in self.nodes, not self.nodes, self.frames_left * math.sqrt(info.width * info.height)


@dataclass(eq=False)
class Scheduler:
    plan: BuildPlan
    downloader: Downloader
    pool: "Pool"
    settings: JobSettings
    progress: Progress
    audit: bool
    observe: Callable[[Arrival, Span, SpanResult], None]

    def __post_init__(self) -> None:
        self.frames = self._admitted = self._admitted_frames = 0
        self._videos: dict[str, ActiveVideo] = {}  # by fingerprint
        self._ledger_thread = ThreadPoolExecutor(1, thread_name_prefix="gaitlu-ledger")
        self._admitting: deque[tuple[Arrival, Future[Work | None]]] = deque()
        self._writes: deque[Future[Any]] = deque()
        self._errors_in_a_row: list[ActiveVideo] = []

    def run(self, stop_requested: Callable[[], bool]) -> None:
        with self._ledger_thread:
            while self._videos or self._coming():
                if stop_requested():
                    raise KeyboardInterrupt
                self._take_in()
                self.pool.resize(sum(len(v.queue) + v.running for v in self._videos.values()), self._coming())
                self._dispatch()
                for request, outcome in self.pool.wait(_IDLE_WAIT_S if self.pool.idle() else _BUSY_WAIT_S):
                    self._finish(self._videos[request.file.fingerprint], request.span, outcome)
                while self._writes and (self._writes[0].done() or len(self._writes) > _MAX_UNWRITTEN):
                    self._writes.popleft().result()
                if not self._writes:
                    self._write(self.plan.writer.commit_if_due)
                if self.progress.is_due():
                    self._show_progress()
        for write in self._writes:
            write.result()

    def _coming(self) -> int:
        return self.downloader.remaining + len(self._admitting)

    def _write(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._writes.append(self._ledger_thread.submit(function, *arguments))

    def _take_in(self) -> None:
        for source, outcome in self.downloader.finished():
            if isinstance(outcome, Arrival):
                self._admitting.append((outcome, self._ledger_thread.submit(self.plan.admit, outcome)))
            else:
                self._write(self.plan.fail, source, outcome)
        while self._admitting and self._admitting[0][1].done():
            arrival, admission = self._admitting.popleft()
            if (work := admission.result()) is None:
                self.downloader.discard(arrival.source)
                continue
            # Otherwise the first span applies the rule itself, or an earlier run has applied it.
            screen = len(work.spans) > 1 and work.untouched and self.settings.video.nobody_s > 0
            frames = sum(arrival.file.info.frames_between(span.start_s, span.end_s) for span in work.spans)
            queue: deque[Span | None] = deque([None] if screen else work.spans)
            self._videos[arrival.file.fingerprint] = ActiveVideo(arrival, work, queue, frames)
            self._admitted, self._admitted_frames = self._admitted + 1, self._admitted_frames + round(frames)
        self.downloader.start_more(2 * self.pool.limit + SPARE_VIDEOS - len(self._videos) - len(self._admitting))

    def _dispatch(self) -> None:
        for worker in self.pool.idle():
            waiting = (video for video in self._videos.values() if video.queue)
            if (video := max(waiting, key=lambda video: video.priority(worker.node), default=None)) is None:
                return
            video.running += 1
            video.nodes.add(worker.node)
            self.progress.start_clock()
            self.pool.submit(worker, SpanRequest(video.arrival.file, video.queue.popleft(), self.audit))
        self._copy_ahead()

    def _copy_ahead(self) -> None:
        """Each other node is to hold a waiting span for each of its workers."""
        lacking = Counter(worker.node for worker in self.pool.workers if self.pool.transfers.is_remote(worker.node))
        for video in self._videos.values() if lacking else ():
            lacking.subtract(dict.fromkeys(video.nodes, len(video.queue)))
        if nodes := +lacking:
            unplaced = sorted((v for v in self._videos.values() if not v.nodes), key=lambda v: v.priority(""))
            for node, video in zip(nodes, reversed(unplaced)):
                video.nodes.add(node)
                self.pool.transfers.path_on(node, video.arrival.file)

    def _finish(self, video: ActiveVideo, span: Span | None, outcome: "Outcome") -> None:
        video.running -= 1
        if isinstance(outcome, SpanResult):
            self._record(video, span, outcome)
        elif isinstance(outcome, WorkerGone):
            video.queue.appendleft(span)
        elif isinstance(outcome, WorkerFault | VideoError):
            self._retry_or_give_up(video, span, outcome)
        else:
            raise outcome
        if not video.queue and not video.running:
            del self._videos[video.arrival.file.fingerprint]
            for node in video.nodes:
                self.pool.transfers.release(node, video.arrival.file)
            self.downloader.discard(video.arrival.source)
            self._write(self.plan.conclude, video.arrival, video.work.video, video.errors)

    def _record(self, video: ActiveVideo, span: Span | None, result: SpanResult) -> None:
        self._errors_in_a_row.clear()
        if span is None and not result.record.nobody:
            video.queue += video.work.spans
            return
        for done in [span] if span else video.work.spans:
            self._write(self.plan.writer.add, video.work.video, done.index, result)
            video.frames_left -= video.arrival.file.info.frames_between(done.start_s, done.end_s)
        self._write(self.plan.writer.commit_if_due)
        self.frames += sum(result.record.funnel.get("frames", {}).values())
        if span:
            self.observe(video.arrival, span, result)

    def _retry_or_give_up(self, video: ActiveVideo, span: Span | None, error: Exception) -> None:
        attempts, cause = self.settings.workers.attempts, str(error)
        if isinstance(error, WorkerFault):
            video.faults[span] += 1
            if video.faults[span] < attempts:
                self.progress.say(f"{video.arrival.source}: {cause}; trying again on a new worker")
                video.queue.appendleft(span)
                return
            cause = f"given up after {attempts} attempts: {cause}"
            self._errors_in_a_row += [video] if error.traceback else []
            if len(set(self._errors_in_a_row)) >= _FAULTY_VIDEOS:
                raise GaitluError(f"Workers fail on every video. What was finished is saved.\n{error.traceback}")
            for line in error.traceback.splitlines() if not video.errors else ():
                self.progress.say(line)
        video.errors.append(f"from {span.start_s:.0f} s on, {cause}" if span and span.index else cause)
        if len(video.errors) >= attempts:  # one bad stretch need not cost the rest, but this is the whole video
            video.queue.clear()

    def _show_progress(self) -> None:
        under_way = sum(worker.frames for worker in self.pool.workers)
        unseen = self._coming() * self._admitted_frames / max(self._admitted, 1)
        total = round(self.frames + max(under_way, sum(v.frames_left for v in self._videos.values())) + unseen)
        videos, workers = len(self.plan.wanted), len(self.pool.loaded())
        done = videos - self._coming() - len(self._videos)
        self.progress.show(self.frames + under_way, total, done, videos, self.plan.writer.added, workers)
