"""Downloading a link that leads straight to a video file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import requests
import urllib3

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.container import HTML_MARKS
from gaitlu.sources.links import redact
from gaitlu.sources.transfer import (
    CHUNK_BYTES,
    ByteCounter,
    Caller,
    FetchSettings,
    Meter,
    TransientError,
    check_not_cut,
    cut_error,
    marks_its_end,
    network_error,
    status_error,
    total_bytes,
)


class WebPageError(VideoError):
    def __init__(self) -> None:
        super().__init__("the link leads to an HTML page, not a video")


class DirectDownload:
    """A retry resumes with a Range request, if the server gave an ETag or date to show the file unchanged."""

    def __init__(self, link: str, target: Path, settings: FetchSettings, progress: ByteCounter) -> None:
        self._link = link
        self._target = target
        self._settings = settings
        self._progress = progress
        self._version: str | None = None

    def attempt(self) -> Path:
        """Returns only a file that is known to be whole."""
        try:
            while not self._download_rest():
                pass
        except (requests.exceptions.InvalidURL, urllib3.exceptions.LocationValueError, UnicodeError):
            raise VideoError("the link is malformed (in a password, write / as %2F, ? as %3F and # as %23)") from None
        except requests.TooManyRedirects:
            raise VideoError("the link redirects without end") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            # The library's own text quotes the request's path and query, so name the innermost cause instead.
            innermost = error.__cause__ or error.__context__ or error
            unnamed = VideoError(
                f"the request failed: {redact(str(getattr(innermost, 'reason', innermost)), self._link)}"
            )
            raise network_error(error, self._settings) or unnamed from None
        return self._target

    def _download_rest(self) -> bool:
        """False if the server sent only a part, and the next can be asked for."""
        held = self._target.stat().st_size if self._version and self._target.exists() else 0
        resume = {"Range": f"bytes={held}-", "If-Range": self._version} if held and self._version else {}
        with self._get(resume) as (reply, chunks):
            if reply.status_code == 200:
                held = 0
            elif reply.status_code == 416 and held:  # all that the server has is here, and was found too short
                self._version = None
                raise cut_error()
            elif reply.status_code != 206:
                raise status_error(reply.status_code, reply.headers)
            elif not reply.headers.get("Content-Range", "").startswith(f"bytes {held}-"):
                self._version = None
                raise TransientError("the server sent another part of the file than the one asked for")
            if not held:
                self._version = _version_of(reply)
            total = total_bytes(reply.status_code, reply.headers)
            size = self._save(chunks, held, total)
        if total is not None and size < total:
            if self._version and size > held:
                return False
            raise cut_error()
        if size and total is None and (reply.status_code == 206 or not marks_its_end(reply.headers)):
            check_not_cut(self._target)
            self._check_nothing_follows(size)
        return True

    def _save(self, chunks: Iterator[bytes], held: int, total: int | None) -> int:
        meter = Meter(self._settings, self._progress, held)
        meter.expect(total)
        with self._target.open("ab" if held else "wb") as file:
            for chunk in chunks:
                if not meter.bytes and _is_html(chunk):
                    raise WebPageError
                file.write(chunk)
                meter.add(len(chunk))
        return meter.bytes

    def _check_nothing_follows(self, size: int) -> None:
        """A reply that ends only by closing its connection may have been cut, so ask for its end once more."""
        with self._get({"Range": f"bytes={size - 1}-"}) as (reply, chunks):
            if reply.status_code not in (200, 206):
                error = status_error(reply.status_code, reply.headers)
                if isinstance(error, TransientError):
                    raise error
                return  # a link that works only once
            total = total_bytes(reply.status_code, reply.headers)
            meter = Meter(self._settings, lambda _: self._progress(0), size - 1 if reply.status_code == 206 else 0)
            while total is None and meter.bytes <= size and (chunk := next(chunks, None)):
                meter.add(len(chunk))
            if (total or meter.bytes) > size:
                raise cut_error()

    @contextmanager
    def _get(self, headers: dict[str, str]) -> Iterator[tuple[requests.Response, Iterator[bytes]]]:
        settings = self._settings
        headers = {"User-Agent": "gaitlu", "Accept-Encoding": "identity"} | headers
        timeouts = settings.timeout_s, 2 * settings.start_timeout_s  # the second only frees a call that was given up

        def chunks() -> Iterator[bytes]:
            timeout_s = settings.start_timeout_s
            # read1 returns what has arrived, so the meter sees a reply that only drips.
            while chunk := caller.call(partial(reply.raw.read1, CHUNK_BYTES, decode_content=True), timeout_s):
                timeout_s = settings.timeout_s
                yield chunk

        with closing(Caller(self._progress)) as caller:
            get = partial(requests.get, self._link, headers=headers, stream=True, timeout=timeouts)
            reply = caller.call(get, settings.start_timeout_s)
            try:
                yield reply, chunks()
            finally:
                caller.start(reply.close)


def _version_of(reply: requests.Response) -> str | None:
    if "Content-Encoding" in reply.headers:  # ranges would count encoded bytes
        return None
    tag = reply.headers.get("ETag", "W/")  # If-Range does not accept a weak tag
    return reply.headers.get("Last-Modified") if tag.startswith("W/") else tag


def _is_html(start: bytes) -> bool:
    """By content, since servers label videos as text/html and error pages as video/mp4."""
    return start[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith(HTML_MARKS)
