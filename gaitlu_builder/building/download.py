"""Fetching videos while others are being worked on, within the limits for hosts and for the disk."""

import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gaitlu.building.settings import JobSettings
from gaitlu.cluster.pool import Events
from gaitlu.cluster.tasks import VideoFile
from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.prober import Prober
from gaitlu.sources import HostLimit, Source, fetch, fingerprint

_FILES_AT_ONCE = 4  # being hashed
_PROBE_S = 600.0  # a video that states no duration is read to its end


@dataclass(frozen=True)
class Arrival:
    source: Source
    file: VideoFile
    stamp: str | None
    fetch_s: float


def stamp_of(source: Source) -> str | None:
    """Changes when the user's own file does. None for a link, and for a file that has gone."""
    try:
        status = Path(source.location).stat() if source.kind == "file" else None
    except (OSError, ValueError):
        return None
    return status and f"{status.st_size} {status.st_mtime_ns}"


class Downloader:
    """Its methods belong to the scheduler's thread. Downloads go below `folder`, which it empties first and last."""

    def __init__(
        self,
        sources: Iterable[Source],
        folder: Path,
        settings: JobSettings,
        events: Events,
        arrived: Callable[[Arrival], None],
        failed: Callable[[Source, str], None],
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._events = events
        self._arrived, self._failed = arrived, failed
        self._hosts = HostLimit(settings.fetch)
        self._probe = Prober(settings.video, _PROBE_S)
        self._files: deque[Source] = deque()
        self._links: dict[str | None, deque[Source]] = {}  # by host, so that a busy one holds up no other
        self.remaining = 0  # waiting or under way
        for source in sources:
            (self._files if source.kind == "file" else self._links.setdefault(source.host, deque())).append(source)
            self.remaining += 1
        self._reading = self._downloading = 0
        self._bytes: dict[Path, int] = {}  # on disk, by download
        self._threads: list[threading.Thread] = []
        self._closed = False
        shutil.rmtree(folder, ignore_errors=True)

    def take_in(self, room: int) -> None:
        """Start on more videos, until `room` of them are under way."""
        limits = self._settings.downloads
        for host in list(self._links) if self._downloading < min(room, limits.parallel) else ():
            waiting = self._links[host]
            while (
                waiting
                and self._downloading < min(room - self._reading, limits.parallel)
                and sum(self._bytes.values()) < limits.disk_gb * 1e9
                and self._hosts.try_acquire(waiting[0])
            ):
                self._downloading += 1
                self._start(waiting.popleft())
            if not waiting:
                del self._links[host]
        while self._files and self._reading < min(room - self._downloading, _FILES_AT_ONCE):
            self._reading += 1
            self._start(self._files.popleft())

    def discard(self, arrival: Arrival) -> None:
        self._discard(arrival.source)

    def close(self) -> None:
        self._closed = True
        self._probe.close()
        deadline = time.monotonic() + 1  # a stalled download notices only when its socket times out
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, source: Source) -> None:
        if source.kind != "file":
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._bytes[self._folder / source.key] = 0
        thread = threading.Thread(target=self._work, args=(source,), daemon=True)
        self._threads = [*(other for other in self._threads if other.is_alive()), thread]
        thread.start()

    def _work(self, source: Source) -> None:
        try:
            outcome: Arrival | Exception = self._obtain(source)
        except Exception as error:
            outcome = error
        self._events.put(partial(self._report, source, outcome))

    def _obtain(self, source: Source) -> Arrival:
        folder, started_s, stamp = self._folder / source.key, time.perf_counter(), stamp_of(source)

        def count(new_bytes: int) -> None:
            if self._closed:
                raise VideoError("stopped")
            self._bytes[folder] += new_bytes

        path = fetch(source, folder, self._settings.fetch, count)
        fetch_s = time.perf_counter() - started_s
        downloaded = source.kind != "file"
        if downloaded:
            self._bytes[folder] = path.stat().st_size
        info = self._probe(path)
        try:
            return Arrival(source, VideoFile(path, fingerprint(path), info, downloaded), stamp, fetch_s)
        except OSError as error:
            raise VideoError(f"cannot read the file: {error.strerror}") from None

    def _report(self, source: Source, outcome: Arrival | Exception) -> None:
        self.remaining -= 1
        if source.kind == "file":
            self._reading -= 1
        else:
            self._downloading -= 1
            self._hosts.release(source)
        if isinstance(outcome, Arrival):
            self._arrived(outcome)
            return
        self._discard(source)
        if isinstance(outcome, OSError):
            raise outcome  # this machine's fault, such as a full disk: the next download would meet it too
        # The text of an unforeseen error could hold the link's credentials.
        cause = str(outcome) if isinstance(outcome, VideoError) else f"fetching it failed: {type(outcome).__name__}"
        self._failed(source, cause)

    def _discard(self, source: Source) -> None:
        if self._bytes.pop(self._folder / source.key, None) is not None:
            shutil.rmtree(self._folder / source.key, ignore_errors=True)
