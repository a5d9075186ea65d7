"""From what the user listed to one source a video."""

import json
import os
from collections.abc import Callable, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Event

from gaitlu.pipeline.errors import SettingsError, VideoError
from gaitlu.sources import sites, storage
from gaitlu.sources.extractors import is_one_video, video_id
from gaitlu.sources.hosts import HostLimit
from gaitlu.sources.links import VIDEO_SUFFIXES, Link, is_link
from gaitlu.sources.source import Kind, Listing, Source, file_source, parse_source
from gaitlu.sources.transfer import FetchSettings, with_retries

_THREADS = 8


def expand(listing: Listing, settings: FetchSettings, kept: MutableMapping[str, str]) -> Listing:
    """Replace folders, playlists and searches by their videos, and drop repeats.

    A folder is listed on every run, so new files join the dataset. A playlist or search is listed once, into `kept`.
    """
    result = Listing([], list(listing.failures), list(listing.notes))
    limit, stopping = HostLimit(settings), Event()

    def check_stopping(_: int) -> None:
        if stopping.is_set():
            raise VideoError("stopped")

    def ask_site(source: Source) -> list[Source]:
        if is_one_video(source.location):
            return [source]
        with limit.slot(source):
            check_stopping(0)
            return with_retries(lambda: sites.list_videos(source, settings), source.host, settings, check_stopping)

    pool = ThreadPoolExecutor(_THREADS)
    try:
        asked: dict[str, Future[list[Source]]] = {}
        for source in listing.sources:
            if _may_be_playlist(source) and source.key not in asked and kept.get(source.key) is None:
                asked[source.key] = pool.submit(ask_site, source)
        for source in listing.sources:
            try:
                if source.key in asked:
                    members = _capped(source, asked[source.key].result(), settings, result.notes)
                    kept[source.key] = _encode(source, members)
                elif _may_be_playlist(source):
                    members = kept_videos(source, kept.get(source.key) or "[]")
                else:
                    members = folder_videos(source, settings)
                result.sources += map(source.adopt, members)
            except VideoError as error:
                result.failures.append((source, str(error)))
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)
    return _without_repeats(result)


def _may_be_playlist(source: Source) -> bool:
    return source.kind == "site" and video_id(source.location) is None


def _capped(source: Source, members: list[Source], settings: FetchSettings, notes: list[str]) -> list[Source]:
    if not members:
        raise VideoError("the playlist or search holds no videos")
    if len(members) > settings.max_playlist_videos:
        notes.append(f"{source}: taking the first {settings.max_playlist_videos} videos (fetch.max_playlist_videos)")
    return members[: settings.max_playlist_videos]


def _encode(parent: Source, members: list[Source]) -> str:
    """An address that may hold a credential is left out, and is found again through the playlist if needed."""
    rows = []
    for member in members:
        is_public = not member.embedded and is_link(member.location) and not Link(member.location).secrets
        link = member.location if is_public and member.key != parent.key else None
        rows.append({"key": member.key, "kind": member.kind, "name": member.name, "link": link})
    return json.dumps(rows)


def kept_videos(parent: Source, text: str) -> list[Source]:
    members = []
    for row in json.loads(text):
        embedded = row["link"] is None and row["key"] != parent.key
        kind: Kind = "site" if embedded else row["kind"]
        members.append(Source(kind, row["link"] or parent.location, row["name"], row["key"], embedded=embedded))
    return members


def blank_entries(text: str, is_forgotten: Callable[[str], bool]) -> str:
    """A kept playlist in which only the keys of its forgotten videos remain."""
    blank = {"name": "a forgotten video", "link": None}
    return json.dumps([row | blank if is_forgotten(row["key"]) else row for row in json.loads(text)])


def folder_videos(source: Source, settings: FetchSettings) -> list[Source]:
    """The videos below a folder or a storage prefix. Any other source stands for itself."""
    if source.kind == "file" and os.path.isdir(source.location):  # noqa: PTH112 (never raises)
        videos = [file_source(Path(source.location, name)) for name in _video_names(_list_files(source.location))]
    elif source.kind == "storage" and not Link(source.location).names_a_video:
        names = with_retries(lambda: storage.list_objects(source.location, settings), None, settings, lambda _: None)
        if names is None:
            return [source]
        videos = [parse_source(f"{source.location.rstrip('/')}/{name}") for name in _video_names(names)]
    else:
        return [source]
    if not videos:
        raise VideoError(f"the folder holds no video files ({' '.join(VIDEO_SUFFIXES)})")
    return videos


def _list_files(root: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise VideoError(f"cannot list {error.filename}: {error.strerror}")

    names: list[str] = []
    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # a link back up the tree
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "lost+found"]
        names += ((Path(folder).relative_to(root) / name).as_posix() for name in files)
    return names


def _video_names(names: list[str]) -> list[str]:
    """Hidden files are left out: macOS puts a `._clip.mp4` beside every clip that it copies."""
    return sorted(name for name in names if name.lower().endswith(VIDEO_SUFFIXES) and "/." not in f"/{name}")


def _without_repeats(listing: Listing) -> Listing:
    first: dict[str, Source] = {}
    for source in listing.sources:
        earlier = first.setdefault(source.key, source)
        if earlier.labels == source.labels or not any(source.labels.values()):
            continue
        if any(earlier.labels.values()):
            raise SettingsError(f"{source.name} is listed with different labels: {earlier.origin}, and {source.origin}")
        first[source.key] = source
    if repeats := len(listing.sources) - len(first):
        listing.notes.append(f"Repeated inputs, taken once: {repeats}")
    return Listing(list(first.values()), listing.failures, listing.notes)
