"""Fetching videos while others are being worked on, within the limits for hosts and for the disk."""

import shutil
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from gaitlu.building.settings import JobSettings
from gaitlu.cluster.tasks import VideoFile
from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.prober import PROBE_TIMEOUT_S, Prober
from gaitlu.sources import HostLimit, Source, fetch, fingerprint, stamp_of

_FILES_AT_ONCE = 4  # being hashed


@dataclass(frozen=True)
class Arrival:
    source: Source
    file: VideoFile
    stamp: str | None
    fetch_s: float


class Downloader:
    """Its methods belong to one thread, and only `close` waits. It empties `folder` first and last."""

    def __init__(self, sources: Sequence[Source], folder: Path, settings: JobSettings, hosts: HostLimit) -> None:
        self.remaining = len(sources)  # waiting or under way
        self._folder, self._settings, self._hosts = folder, settings, hosts
        self._probe = Prober(settings.video, PROBE_TIMEOUT_S)
        self._files = deque(source for source in sources if source.kind == "file")
        self._links: dict[str | None, deque[Source]] = {}  # by host, so that a busy one holds up no other
        for source in sources:
            if source.kind != "file":
                self._links.setdefault(source.host, deque()).append(source)
        self._threads: dict[Source, threading.Thread] = {}
        self._outcomes: SimpleQueue[tuple[Source, Arrival | Exception]] = SimpleQueue()
        self._bytes: dict[Path, int] = {}  # on disk, by download
        self._closed = False
        shutil.rmtree(folder, ignore_errors=True)

    def start_more(self, room: int) -> None:
        """Start on more videos, until `room` of them are under way."""
        limits, reading = self._settings.downloads, sum(source.kind == "file" for source in self._threads)
        most = min(room, reading + limits.parallel)
        for host, waiting in list(self._links.items()) if len(self._threads) < most else ():
            while (
                waiting
                and len(self._threads) < most
                and sum(self._bytes.values()) < limits.disk_gb * 1e9
                and self._hosts.try_acquire(waiting[0])
            ):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._bytes[self._folder / waiting[0].key] = 0
                self._start(waiting.popleft())
            if not waiting:
                del self._links[host]
        for _ in range(min(len(self._files), _FILES_AT_ONCE - reading, room - len(self._threads))):
            self._start(self._files.popleft())

    def finished(self) -> Iterator[tuple[Source, Arrival | str]]:
        """Each video that has arrived since the last call, or the cause of its failure."""
        while not self._outcomes.empty():
            source, outcome = self._outcomes.get()
            self.remaining -= 1
            del self._threads[source]
            if source.kind != "file":
                self._hosts.release(source)
            if isinstance(outcome, Arrival):
                yield source, outcome
                continue
            self.discard(source)
            if isinstance(outcome, OSError):
                raise outcome  # this machine's fault, such as a full disk: the next download would meet it too
            # The text of an unforeseen error could hold the link's credentials.
            known = isinstance(outcome, VideoError)
            yield source, str(outcome) if known else f"fetching it failed: {type(outcome).__name__}"

    def discard(self, source: Source) -> None:
        if self._bytes.pop(self._folder / source.key, None) is not None:
            shutil.rmtree(self._folder / source.key, ignore_errors=True)

    def close(self) -> None:
        self._closed = True
        self._probe.close()
        deadline = time.monotonic() + 1  # a read from object storage cannot be interrupted
        for thread in self._threads.values():
            thread.join(max(0, deadline - time.monotonic()))
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, source: Source) -> None:
        self._threads[source] = threading.Thread(target=self._work, args=(source,), daemon=True)
        self._threads[source].start()

    def _work(self, source: Source) -> None:
        try:
            self._outcomes.put((source, self._obtain(source)))
        except Exception as error:
            self._outcomes.put((source, error))

    def _obtain(self, source: Source) -> Arrival:
        folder, started_s, stamp = self._folder / source.key, time.perf_counter(), stamp_of(source)

        def count(new_bytes: int) -> None:
            if self._closed:
                raise VideoError("stopped")
            self._bytes[folder] += new_bytes

        path = fetch(source, folder, self._settings.fetch, count, self._hosts)
        fetch_s = time.perf_counter() - started_s
        downloaded = source.kind != "file"
        if downloaded:
            self._bytes[folder] = path.stat().st_size
        info = self._probe(path)
        try:
            return Arrival(source, VideoFile(path, fingerprint(path), info, downloaded), stamp, fetch_s)
        except OSError as error:
            raise VideoError(f"cannot read the file: {error.strerror}") from None
