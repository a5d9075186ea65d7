"""Downloading a link that leads straight to a video file."""

from pathlib import Path

import requests
import urllib3

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.decode import HTML_MARKS
from gaitlu.sources.links import redact
from gaitlu.sources.transfer import (
    CHUNK_BYTES,
    ByteCounter,
    FetchSettings,
    Meter,
    TransientError,
    network_error,
    status_error,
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
        held = self._target.stat().st_size if self._version and self._target.exists() else 0
        headers = {"User-Agent": "gaitlu", "Accept-Encoding": "identity"}
        if held and self._version:
            headers |= {"Range": f"bytes={held}-", "If-Range": self._version}
        try:
            with requests.get(self._link, headers=headers, stream=True, timeout=self._settings.timeout_s) as reply:
                self._save(reply, held)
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

    def _save(self, reply: requests.Response, held: int) -> None:
        if reply.status_code == 200:
            held = 0
        elif reply.status_code != 206:
            raise status_error(reply.status_code, reply.headers)
        elif not reply.headers.get("Content-Range", "").startswith(f"bytes {held}-"):
            self._version = None
            raise TransientError("the server sent another part of the file than the one asked for")
        if not held:
            tag = reply.headers.get("ETag", "W/")  # If-Range does not accept a weak tag
            self._version = reply.headers.get("Last-Modified") if tag.startswith("W/") else tag
            if "Content-Encoding" in reply.headers:  # ranges would count encoded bytes
                self._version = None
        meter = Meter(self._settings, self._progress, held)
        length = reply.headers.get("Content-Length", "")
        meter.expect(held + int(length) if length.isdecimal() else None)
        with self._target.open("ab" if held else "wb") as file:
            # read1 returns what has arrived, so the meter sees a reply that only drips.
            while chunk := reply.raw.read1(CHUNK_BYTES, decode_content=True):
                if not meter.bytes and _is_html(chunk):
                    raise WebPageError
                file.write(chunk)
                meter.add(len(chunk))


def _is_html(start: bytes) -> bool:
    """By content, since servers label videos as text/html and error pages as video/mp4."""
    return start[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith(HTML_MARKS)
