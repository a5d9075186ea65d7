"""What every kind of download shares: its limits, its retries, and the naming of network faults."""

import email.utils
import errno
import http.client
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from pydantic import Field

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.settings import Settings

CHUNK_BYTES = 2**20
FIRST_PAUSE_S = 1.0
MIN_BYTES_PER_S = 1000  # a slower reply counts as stalled
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}

Result = TypeVar("Result")
ByteCounter = Callable[[int], None]


class FetchSettings(Settings):
    timeout_s: float = Field(default=30, gt=0)  # without a reply, or without new data
    attempts: int = Field(default=3, ge=1)  # for transient faults; a refusal is never retried
    max_wait_s: float = Field(default=120, ge=0)  # the longest Retry-After that is waited out
    per_host: int = Field(default=2, ge=1)  # downloads at a time
    max_download_gb: float = Field(default=50, gt=0)
    max_height_px: int = Field(default=1080, ge=144)  # of a site's stream, along its shorter side
    max_playlist_videos: int = Field(default=2000, ge=1)


class TransientError(VideoError):
    """A fault that another attempt may not meet."""

    def __init__(self, cause: str, retry_after_s: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after_s = retry_after_s


# When each host that sent Retry-After may be asked again, by any thread of this process.
_quiet_until: dict[str | None, float] = {}


def with_retries(attempt: Callable[[], Result], host: str | None, settings: FetchSettings, tick: ByteCounter) -> Result:
    """`tick(0)` is called while waiting, so that the caller can cancel by raising."""
    tries, resume_at = 0, 0.0
    while True:
        while (left_s := max(resume_at, _quiet_until.get(host, 0)) - time.monotonic()) > 0:
            tick(0)
            time.sleep(min(left_s, 0.25))
        tries += 1
        try:
            return attempt()
        except TransientError as error:
            if error.retry_after_s is not None:
                if error.retry_after_s > settings.max_wait_s:
                    raise VideoError(f"{error}, which is over fetch.max_wait_s; run again later") from None
                _quiet_until[host] = time.monotonic() + error.retry_after_s
            if tries >= settings.attempts:
                raise VideoError(f"{error} ({tries} attempts)" if tries > 1 else str(error)) from None
            resume_at = time.monotonic() + min(FIRST_PAUSE_S * 2 ** (tries - 1), settings.max_wait_s)


class Meter:
    """Watches one attempt's bytes: reports them, and stops a download that is too large or has stalled."""

    def __init__(self, settings: FetchSettings, progress: ByteCounter, start: int = 0) -> None:
        self._settings = settings
        self._progress = progress
        self.bytes = self._window_bytes = start
        self._window_start = time.monotonic()

    def expect(self, size: float | None) -> None:
        if size is not None and size > self._settings.max_download_gb * 1e9:
            raise VideoError(
                f"the download is over the limit of {self._settings.max_download_gb:g} GB (fetch.max_download_gb)"
            )

    def add(self, count: int) -> None:
        self.bytes += count
        self.expect(self.bytes)
        self._progress(count)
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
    return TransientError(cause if wait_s is None else f"{cause}: the server asks for a wait of {wait_s:.0f} s", wait_s)


def stall_error(settings: FetchSettings) -> VideoError:
    return TransientError(f"the reply stalled: timed out after {settings.timeout_s:g} s without data")


def network_error(error: BaseException, settings: FetchSettings) -> VideoError | None:
    """The network fault beneath a library's exception, in words that hold no link. None if there is none."""
    for cause in causes(error):
        if isinstance(cause, TimeoutError):
            return stall_error(settings)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return VideoError(f"the server's TLS certificate is not trusted: {cause.verify_message}")
        if isinstance(cause, socket.gaierror):
            return TransientError(f"cannot look up the host: {cause.strerror}")
        if isinstance(cause, http.client.IncompleteRead | ConnectionResetError | ssl.SSLEOFError):
            return TransientError("the server closed the connection before the end of its reply")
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
