"""What yt-dlp knows about a link without using the network."""

import functools
import shutil
import sysconfig
from typing import Any
from urllib.parse import parse_qs, urlsplit

NO_JAVASCRIPT = (
    "yt-dlp has no JavaScript runtime, so YouTube may offer smaller streams or none. "
    'Install the youtube extra: pip install ".[youtube]"'
)


def has_javascript() -> bool:
    """Whether deno is in one of the places where yt-dlp looks for it."""
    return bool(shutil.which("deno", path=sysconfig.get_path("scripts")) or shutil.which("deno"))


@functools.cache
def import_yt_dlp() -> Any:
    """yt-dlp, with plugins off. It is imported late, since most builds never need it."""
    import yt_dlp
    import yt_dlp.globals

    yt_dlp.globals.plugin_dirs.value = []
    return yt_dlp


@functools.cache
def _site_extractors() -> list[Any]:
    return [site for site in import_yt_dlp().extractor.gen_extractor_classes() if site.ie_key() != "Generic"]


@functools.lru_cache(maxsize=2**16)
def site_extractor(link: str) -> Any:
    """The extractor written for this link's site. None for a page that only the generic one can read."""
    try:
        return next((site for site in _site_extractors() if site.suitable(link)), None)
    except ValueError:  # a malformed link; fetching it reports that
        return None


def video_id(link: str) -> str | None:
    """The same for every spelling of a link to one YouTube video.

    Other sites' ids are not always unique (a part number may sit in the query), so their links are compared whole.
    """
    site = site_extractor(link) if "youtu" in link.lower() else None  # trying every site takes 5 ms
    if site is None or not site.ie_key().startswith("Youtube"):
        return None
    if site.ie_key() in ("Youtube", "YoutubeYtBe"):
        return f"youtube:{site.get_temp_id(link)}"
    playing = parse_qs(urlsplit(link).query).get("v")  # a link copied while a playlist plays means the one video
    return f"youtube:{playing[0]}" if playing else None


def is_one_video(link: str) -> bool:
    site = site_extractor(link)
    return site is not None and bool(site.is_single_video(link))
