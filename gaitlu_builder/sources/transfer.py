"""What every kind of download shares: its limits, the proof that it is whole, and the naming of network faults."""

import email.utils
import errno
import http.client
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from pydantic import Field

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.video.decode import TRUNCATED, probe_to_the_end
from gaitlu.pipeline.video.prober import Prober
from gaitlu.pipeline.video.settings import VideoSettings

CHUNK_BYTES = 2**20
FIRST_PAUSE_S = 1.0
MIN_BYTES_PER_S = 1000  # a slower reply counts as stalled
_TS_PACKET_BYTES, _TS_SYNC = 188, 0x47
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}

Result = TypeVar("Result")
ByteCounter = Callable[[int], None]


class FetchSettings(Settings):
    timeout_s: float = Field(default=30, gt=0)  # without new data. A reply may take four times as long to start.
    attempts: int = Field(default=3, ge=1)  # for transient faults; a refusal is never retried
    max_wait_s: float = Field(default=120, ge=0)  # the longest Retry-After that is waited out
    per_host: int = Field(default=2, ge=1)  # downloads at a time
    per_hour: float | None = Field(default=None, gt=0)  # fetches from one host; by default only YouTube is paced
    max_download_gb: float = Field(default=50, gt=0)
    max_height_px: int = Field(default=1080, ge=144)  # of a site's stream, along its shorter side
    max_playlist_videos: int = Field(default=2000, ge=1)

    @property
    def start_timeout_s(self) -> float:
        """The whole wait for a reply's headers, and then for its first byte. A site may first prepare the file."""
        return 4 * self.timeout_s


class TransientError(VideoError):
    """A fault that another attempt may not meet. A refusal says that the host is getting too many requests."""

    def __init__(self, cause: str, retry_after_s: float | None = None, is_refusal: bool = False) -> None:
        super().__init__(cause)
        self.retry_after_s, self.is_refusal = retry_after_s, is_refusal


def pause_s(retries: int, settings: FetchSettings) -> float:
    return min(FIRST_PAUSE_S * 2.0 ** min(retries, 30), settings.max_wait_s)


class Caller:
    """Makes blocking network calls in turn on a thread of its own, so that the wait for each has a limit.

    A socket's timeout is not such a limit: it starts again with every byte of a header that drips.
    """

    def __init__(self, tick: ByteCounter) -> None:
        self._tick = tick
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()  # a pool's thread would hold up the exit

    def start(self, function: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._calls.put((function, future))
        return future

    def call(self, function: Callable[[], Result], timeout_s: float) -> Result:
        """`tick(0)` is called while waiting, and may raise to cancel."""
        future, deadline = self.start(function), time.monotonic() + timeout_s
        while not wait([future], min(0.25, timeout_s)).done:
            self._tick(0)
            if time.monotonic() > deadline:
                future.cancel()
                raise stall_error(timeout_s)
        return future.result()

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        for function, future in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)


class Meter:
    """Watches one attempt's bytes: reports them, and stops a download that is too large or has stalled."""

    def __init__(self, settings: FetchSettings, progress: ByteCounter, start: int = 0) -> None:
        self._settings = settings
        self._progress = progress
        self.bytes = self._window_bytes = start
        self._window_start: float | None = None  # the clock runs from the first byte

    def expect(self, size: float | None) -> None:
        if size is not None and size > self._settings.max_download_gb * 1e9:
            raise VideoError(
                f"the download is over the limit of {self._settings.max_download_gb:g} GB (fetch.max_download_gb)"
            )

    def add(self, count: int) -> None:
        self.bytes += count
        self.expect(self.bytes)
        self._progress(count)
        if self._window_start is None:
            self._window_start = time.monotonic() if count else None
            return
        elapsed_s = time.monotonic() - self._window_start
        if elapsed_s >= self._settings.timeout_s:
            if self.bytes - self._window_bytes < MIN_BYTES_PER_S * elapsed_s:
                raise TransientError(f"the reply stalled: under {MIN_BYTES_PER_S} bytes a second for {elapsed_s:.0f} s")
            self._window_bytes, self._window_start = self.bytes, time.monotonic()


def status_error(status: int, headers: Mapping[str, str]) -> VideoError:
    cause = f"HTTP {status} {http.client.responses.get(status, '')}".strip()
    if status not in _TRANSIENT_STATUSES:
        return VideoError(cause)
    wait_s = _retry_after_s(headers.get("Retry-After") or "")
    asked = cause if wait_s is None else f"{cause}: the server asks for a wait of {wait_s:.0f} s"
    return TransientError(asked, wait_s, is_refusal=status == 429 or wait_s is not None)


def stall_error(waited_s: float) -> VideoError:
    return TransientError(f"the reply stalled: timed out after {waited_s:g} s (fetch.timeout_s)")


def cut_error() -> VideoError:
    return TransientError("the server closed the connection before the end of the file")


def total_bytes(status: int, headers: Mapping[str, str]) -> int | None:
    """The size of the whole file, if a reply states it."""
    if headers.get("Content-Encoding", "identity") != "identity" or (status == 200 and _is_chunked(headers)):
        return None
    stated = headers.get("Content-Range", "").rpartition("/")[2] if status == 206 else headers.get("Content-Length", "")
    return int(stated) if stated.strip().isdecimal() else None


def marks_its_end(headers: Mapping[str, str]) -> bool:
    """Otherwise a reply ends when its connection does, and one that was cut short looks the same."""
    return _is_chunked(headers) or headers.get("Content-Length", "").strip().isdecimal()


def check_not_cut(path: Path) -> None:
    """For a download of unknown length: most containers show when their end is missing."""
    with path.open("rb") as file:
        syncs = file.read(3 * _TS_PACKET_BYTES)[::_TS_PACKET_BYTES]
    if set(syncs) == {_TS_SYNC} and path.stat().st_size % _TS_PACKET_BYTES:
        raise cut_error()
    try:
        with closing(Prober(VideoSettings())) as probe:
            shortfall = probe(path, probe_to_the_end).shortfall
    except VideoError:  # the build's own probe will report it
        return
    if shortfall and shortfall.startswith(TRUNCATED):
        raise TransientError(f"the download was cut short ({shortfall})")


def _is_chunked(headers: Mapping[str, str]) -> bool:
    return "chunked" in headers.get("Transfer-Encoding", "").lower()


def network_error(error: BaseException, settings: FetchSettings) -> VideoError | None:
    """The network fault beneath a library's exception, in words that hold no link. None if there is none."""
    for cause in causes(error):
        if isinstance(cause, TimeoutError):
            return stall_error(settings.timeout_s)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return VideoError(f"the server's TLS certificate is not trusted: {cause.verify_message}")
        if isinstance(cause, socket.gaierror):
            return TransientError(f"cannot look up the host: {cause.strerror}")
        if isinstance(cause, http.client.IncompleteRead | ConnectionResetError | ssl.SSLEOFError):
            return cut_error()
        if isinstance(cause, OSError) and cause.errno in (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH):
            return TransientError(f"cannot connect: {cause.strerror}")
    return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _retry_after_s(value: str) -> float | None:
    """Retry-After holds seconds or a date."""
    if value.strip().isdecimal():
        return float(value)
    date = email.utils.parsedate_tz(value)
    return None if date is None else max(0.0, email.utils.mktime_tz(date) - time.time())
