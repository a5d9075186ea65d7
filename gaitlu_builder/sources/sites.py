"""Video sites, pages, playlists and searches, through yt-dlp."""

import errno
import itertools
import logging
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gaitlu.pipeline.errors import VideoError
from gaitlu.sources.extractors import import_yt_dlp
from gaitlu.sources.links import Link, is_link, redact
from gaitlu.sources.source import Source, link_keys, make_key, parse_source
from gaitlu.sources.transfer import (
    MIN_BYTES_PER_S,
    ByteCounter,
    Caller,
    FetchSettings,
    Meter,
    TransientError,
    causes,
    check_not_cut,
    cut_error,
    marks_its_end,
    network_error,
    pause_s,
    stall_error,
    status_error,
    total_bytes,
)

Info = dict[str, Any]  # yt-dlp's description of a video, a playlist, or a reference to either
_REFERENCES = ("url", "url_transparent")
_MAX_REFERENCES = 5
_MAX_NESTING = 2  # a channel holds tabs, which hold videos
_MAX_READ_BYTES = 2**18
# YouTube announces its limit in a page, and not with a status.
_RATE_LIMITED = re.compile(r"rate.limited by|available, try again later|confirm you.re not a bot|requiring a captcha")
# yt-dlp's log would show links with their credentials. Its errors still reach us as exceptions.
_SILENT = logging.Logger("yt-dlp", logging.CRITICAL)


def list_videos(source: Source, settings: FetchSettings) -> list[Source]:
    """What a link stands for: itself, or up to one more than `max_playlist_videos` entries."""
    with _session(source, settings) as session:
        info = _describe(session, source.location, _REFERENCES)
        if "entries" not in info:
            is_stream = any("manifest_url" in stream for stream in info.get("formats") or ())
            is_file = info.get("direct") and not is_stream and info.get("original_url") == source.location
            return [replace(source, kind="http") if is_file else source]
        entries = _entries(session, source, info)
        return [member for member, _ in itertools.islice(entries, settings.max_playlist_videos + 1)]


def find_entry(source: Source, settings: FetchSettings) -> tuple[Source, Info]:
    """List an embedded source's page again, for an address that could not be kept."""
    with _session(source, settings) as session:
        page = parse_source(source.location)
        entries = _entries(session, page, _describe(session, source.location, _REFERENCES))
        # New entries push the old ones down, so look further than the first listing did.
        alike = []
        for member, info in itertools.islice(entries, 2 * settings.max_playlist_videos):
            if member.key == source.key:
                return member, info
            if member.former_key == (source.former_key or source.key):
                alike.append((member, info))
    if len(alike) == 1:  # the page has put a new token on its only link to this file
        return alike[0]
    raise VideoError("the video is no longer in its page or playlist")


def download_video(
    source: Source, folder: Path, settings: FetchSettings, progress: ByteCounter, info: Info | None = None
) -> Path:
    meter = Meter(settings, progress)

    def count(status: Info) -> None:
        meter.expect(status.get("total_bytes"))
        meter.add(max(0, (status.get("downloaded_bytes") or 0) - meter.bytes))

    def refuse_live(video: Info, incomplete: bool = False) -> None:
        if video.get("is_live") or video.get("live_status") in ("is_live", "is_upcoming"):
            raise VideoError("it is a live stream, and only recorded videos are built")

    options = {
        "paths": {"home": str(folder)},
        "outtmpl": "video.%(ext)s",
        "progress_hooks": [count],
        "match_filter": refuse_live,
    }
    with _session(source, settings, progress, **options) as session:
        info = info or _describe(session, source.location, ("url",))
        if "entries" in info:
            entries = list(itertools.islice(_entries(session, source, info), 2))
            if len(entries) != 1:
                raise VideoError("it holds several videos where one was expected: list the link of each")
            info = entries[0][1]
        result = session.process_ie_result(dict(info), download=True)
    downloads = result.get("requested_downloads") or [{}]
    if not Path(downloads[0].get("filepath") or folder).is_file():
        raise VideoError("the site gave no video")
    path = Path(downloads[0]["filepath"])
    if session.last_reply and (result | downloads[0]).get("protocol") in ("http", "https"):  # one file, not segments
        status, headers = session.last_reply
        if path.stat().st_size < (total_bytes(status, headers) or 0):
            path.unlink()  # yt-dlp would take it for finished
            raise cut_error()
        if not marks_its_end(headers):
            unproven = path.rename(folder / "unproven")
            check_not_cut(unproven)
            unproven.rename(path)
    return path


def _describe(session: Any, link: str, follow: tuple[str, ...], extractor: str | None = None) -> Info:
    """Follow references of the given types to a video, or to a playlist whose entries are not yet fetched."""
    for _ in range(_MAX_REFERENCES):
        info: Info = session.extract_info(link, download=False, process=False, ie_key=extractor) or {}
        if info.get("_type") not in follow:
            return info
        link, extractor = info["url"], info.get("ie_key")
    raise VideoError("the link redirects without end")


def _entries(session: Any, parent: Source, playlist: Info, depth: int = 0) -> Iterator[tuple[Source, Info]]:
    utils = import_yt_dlp().utils
    for position, entry in utils.PlaylistEntries(session, {"entries": []} | playlist)[:]:
        if not entry:
            continue
        is_reference = entry.get("_type") in _REFERENCES
        if is_reference and entry.get("ie_key") == "YoutubeTab" and depth < _MAX_NESTING:
            entry, is_reference = _describe(session, entry["url"], _REFERENCES, "YoutubeTab"), False
        if "entries" in entry:
            if depth < _MAX_NESTING:
                yield from _entries(session, parent, entry, depth + 1)
            continue
        address = utils.unsmuggle_url(entry.get("url") or (entry.get("formats") or [{}])[0].get("url") or "")[0]
        # Only web links count: a stranger's playlist must not name our files or our storage.
        link = Link(address) if is_link(address) else None
        if not (link.is_web if link else not is_reference or entry.get("ie_key")):
            continue
        if link and is_reference:
            yield parse_source(address), entry
            continue
        in_page = make_key(f"{parent.key}:{entry.get('id') or position}")
        key, former_key = link_keys(link) if link and link.names_a_video else (in_page, None)
        name = link.name if link and link.names_a_video else f"{parent.name} (video {position})"
        inherited = {field: playlist.get(field) for field in ("extractor", "extractor_key", "webpage_url")}
        yield Source("site", parent.location, name, key, embedded=True, former_key=former_key), inherited | entry


@contextmanager
def _session(
    source: Source, settings: FetchSettings, tick: ByteCounter = lambda _: None, **options: Any
) -> Iterator[Any]:
    """yt-dlp's Python interface reads no configuration file and no browser's cookies."""
    yt_dlp = import_yt_dlp()
    status: VideoError | None = None  # of the last request. Its downloaders report one as text, without Retry-After.
    caller = Caller(tick)

    class Session(yt_dlp.YoutubeDL):  # type: ignore[name-defined]
        last_reply = None

        def urlopen(self, request: Any) -> Any:
            nonlocal status
            if isinstance(status, TransientError) and status.is_refusal:  # an extractor would try other ways in
                raise status
            status = None
            try:
                reply = caller.call(partial(super().urlopen, request), settings.start_timeout_s)
            except yt_dlp.networking.exceptions.HTTPError as error:
                status = status_error(error.status, error.response.headers)
                raise
            self.last_reply = reply.status, reply.headers
            reply.read = _timed_read(reply.read, caller, settings)
            return reply

    def pause_before_segment(n: int) -> float:
        if status and (not isinstance(status, TransientError) or status.is_refusal):
            raise status
        return pause_s(n, settings)

    defaults = {
        "logger": _SILENT,
        "color": "never",
        "noprogress": True,
        "noplaylist": True,
        "extract_flat": "in_playlist",  # a playlist met while downloading one video is not downloaded
        "cachedir": False,
        "remote_components": [],
        "geo_bypass": False,  # by default it forges a header to get past regional refusals
        "socket_timeout": 2 * settings.start_timeout_s,  # only frees a call that was given up
        "retries": 0,  # ours honour Retry-After; a later attempt resumes the partial file
        "extractor_retries": 0,
        "extractor_args": {"youtube": {"raise_incomplete_data": ["true"]}},  # or a playlist would just end early
        "fragment_retries": settings.attempts - 1,
        "retry_sleep_functions": {"fragment": pause_before_segment},
        "skip_unavailable_fragments": False,
        # One stream, so nothing needs merging. At equal size: no sound, and the codec that decodes fastest.
        "format": "bv*[format_id!$=-sr][format_id!*=-sr-]",  # sr: upscaled by a model, which invents outlines
        "format_sort": [f"res:{settings.max_height_px}", "+hasaud", "hdr:sdr", "vcodec:h264"],
        "external_downloader": {"default": "native"},
        "ffmpeg_location": os.devnull,
        "fixup": "never",
        "updatetime": False,
    }
    try:
        with closing(caller), Session(defaults | options) as session:
            yield session
    except (yt_dlp.utils.YoutubeDLError, ValueError, LookupError, TypeError, AttributeError) as error:
        # An extractor that a site's redesign has broken raises any of these, and only that video should fail.
        raise _explain(error, status, source, settings) from None


def _timed_read(read: Callable[[int], bytes], caller: Caller, settings: FetchSettings) -> Callable[..., bytes]:
    """A read waits until it is full, however slowly bytes come. So read in pieces, each with a time limit."""
    received = 0

    def timed(amt: int | None = None) -> bytes:
        nonlocal received
        pieces, left = [], math.inf if amt is None or amt < 0 else amt
        while size := int(min(left, max(1024, received), _MAX_READ_BYTES)):
            patience_s = settings.timeout_s if received else settings.start_timeout_s
            if not (piece := caller.call(partial(read, size), patience_s + size / MIN_BYTES_PER_S)):
                break
            pieces.append(piece)
            received, left = received + len(piece), left - len(piece)
        return b"".join(pieces)

    return timed


def _explain(error: Exception, status: VideoError | None, source: Source, settings: FetchSettings) -> Exception:
    if isinstance(status, TransientError) and status.is_refusal:
        return status
    if ours := next((cause for cause in causes(error) if isinstance(cause, VideoError)), None):
        return ours
    if _RATE_LIMITED.search(str(error)):
        return TransientError("the site is limiting how many videos it serves", math.inf, is_refusal=True)
    if any(isinstance(cause, import_yt_dlp().utils.UnsupportedError) for cause in causes(error)):
        return VideoError("the link leads to an HTML page or a file in which yt-dlp finds no video")
    if fault := network_error(error, settings):
        return fault
    for code in (errno.ENOSPC, errno.EDQUOT):
        if f"[Errno {code}]" in str(error):
            return OSError(code, os.strerror(code))
    if status and "HTTP Error" in str(error):
        return status
    message = redact(str(error), source.location)
    message = re.sub(r"^ERROR:\s*(\[[^]]*\]\s*(\S+: )?)?|; please report this issue.*", "", message, flags=re.DOTALL)
    if "Requested format is not available" in message:
        return VideoError("the site offers no video stream for it")
    if "Did not get any data blocks" in message or "downloaded file is empty" in message:
        return VideoError("the file is empty")
    if "Incomplete data" in message:
        return TransientError("the site sent an incomplete page of the playlist")
    if "Got error" not in message:  # how its downloaders begin a network fault
        return VideoError(message)
    return (
        stall_error(settings.timeout_s)
        if "timed out" in message
        else TransientError(message.replace("Got error", "cut short"))
    )
