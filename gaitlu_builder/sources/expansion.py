"""From what the user listed to one source a video."""

import json
from collections import Counter
from collections.abc import Callable, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

from gaitlu.pipeline.errors import SettingsError, VideoError
from gaitlu.sources import sites
from gaitlu.sources.extractors import NO_JAVASCRIPT, has_javascript, is_one_video, video_id
from gaitlu.sources.folders import folder_videos
from gaitlu.sources.hosts import HostLimit, interval_s
from gaitlu.sources.links import Link, is_link, redact
from gaitlu.sources.source import YOUTUBE, Kind, Listing, Source
from gaitlu.sources.transfer import FetchSettings
from gaitlu.wording import format_duration

_NOTABLE_WAIT_S = 600
_THREADS = 8


def expand(
    listing: Listing, settings: FetchSettings, kept: MutableMapping[str, str], hosts: HostLimit | None = None
) -> Listing:
    """Replace folders, playlists and searches by their videos, and drop repeats.

    A folder is listed on every run, so new files join the dataset. A playlist or search is listed once, into `kept`.
    """
    result = Listing([], list(listing.failures), list(listing.notes))
    limit, stopping = hosts or HostLimit(settings), Event()

    def check_stopping(_: int) -> None:
        if stopping.is_set():
            raise VideoError("stopped")

    def ask_site(source: Source) -> list[Source]:
        if is_one_video(source.location):
            return [source]
        with limit.slot(source, check_stopping):
            check_stopping(0)
            return limit.request(source.host, lambda: sites.list_videos(source, settings), check_stopping)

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
                    members = folder_videos(source, settings, result.notes)
                result.sources += map(source.adopt, members)
            except VideoError as error:
                result.failures.append((source, str(error)))
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)
    result = _without_repeats(result)
    result.notes += _host_notes(result.sources, settings)
    return result


def paced_s(sources: list[Source], settings: FetchSettings) -> dict[str | None, float]:
    """For each host, the least time that its pace allows for fetching these."""
    counts = Counter(source.host for source in sources)
    return {host: (count - 1) * interval_s(host, settings) for host, count in counts.items()}


def _host_notes(sources: list[Source], settings: FetchSettings) -> list[str]:
    waits_s = paced_s(sources, settings)
    notes = [
        f"{host} is asked for {3600 / interval_s(host, settings):g} videos an hour (fetch.per_hour), "
        f"so fetching all of its videos takes at least {format_duration(wait_s)}"
        for host, wait_s in waits_s.items()
        if wait_s > _NOTABLE_WAIT_S
    ]
    return [*notes, NO_JAVASCRIPT] if YOUTUBE in waits_s and not has_javascript() else notes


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
        rows.append(
            {"key": member.key, "kind": member.kind, "name": member.name, "link": link, "former_key": member.former_key}
        )
    return json.dumps(rows)


def kept_videos(parent: Source, text: str) -> list[Source]:
    members = []
    for row in json.loads(text):
        embedded = row["link"] is None and row["key"] != parent.key
        kind: Kind = "site" if embedded else row["kind"]
        location, former_key = row["link"] or parent.location, row.get("former_key")
        members.append(Source(kind, location, row["name"], row["key"], embedded=embedded, former_key=former_key))
    return members


def blank_entries(text: str, is_forgotten: Callable[[str], bool]) -> str:
    """A kept playlist in which only the keys of its forgotten videos remain."""
    blank = {"name": "a forgotten video", "link": None}
    return json.dumps([row | blank if is_forgotten(row["key"]) else row for row in json.loads(text)])


def redact_entries(text: str) -> str:
    """A kept playlist without the query values that gaitlu 0.1.0 showed, and that may be credentials."""
    rows = json.loads(text)
    for row in rows:
        row["name"] = redact(row["name"])
        if row["link"] and Link(row["link"]).secrets:
            row["link"] = None
    return json.dumps(rows)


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
