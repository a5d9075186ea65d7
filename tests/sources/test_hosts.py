"""Pacing, and leaving a host alone. YouTube is played by stand-ins for yt-dlp's own methods."""

from types import SimpleNamespace

import pytest

from gaitlu.pipeline.errors import VideoError
from gaitlu.sources import FetchSettings, HostLimit, expand, expansion, fetch, hosts, parse_source, read_sources
from gaitlu.sources.extractors import import_yt_dlp

SETTINGS = FetchSettings(attempts=2)
YOUTUBE = ["https://www.youtube.com/watch?v=abcdefghijk", "youtu.be/bbcdefghijk", "ytsearch5:walk"]


def causes(links, folder, limit):
    found = []
    for source in map(parse_source, links):
        with limit.slot(source), pytest.raises(VideoError) as caught:
            fetch(source, folder, SETTINGS, hosts=limit)
        found.append(str(caught.value))
    return found


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)

    def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr(hosts, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    return clock


@pytest.fixture
def youtube(monkeypatch):
    """Set `extract` to answer for YouTube's video extractor."""
    extractor, state = import_yt_dlp().extractor.youtube.YoutubeIE, SimpleNamespace()
    monkeypatch.setattr(extractor, "_real_initialize", lambda self: None)
    monkeypatch.setattr(extractor, "_real_extract", lambda self, url: state.extract(self))
    return state


@pytest.mark.parametrize("path", ["/clip.mp4", "/watch"])
@pytest.mark.parametrize(
    ("status", "wait", "requests"), [(429, "3600", 1), (503, "3600", 1), (429, None, 2), (429, "0", 2)]
)
def test_a_host_that_has_said_no_is_not_asked_again(site, tmp_path, path, status, wait, requests):
    links = [site.serve(path, (status, {"Retry-After": wait}, b"")), site.serve("/b.mp4", b"b"), site.serve("/c", b"c")]
    first, *others = causes(links, tmp_path, HostLimit(SETTINGS))
    assert f"HTTP {status}" in first and all(f"{site.host} has refused (HTTP {status}" in cause for cause in others)
    assert len(site.requests) == requests


@pytest.mark.parametrize("status", [403, 404, 500])
def test_one_videos_failure_does_not_bar_its_host(site, tmp_path, status):
    limit = HostLimit(SETTINGS)
    causes([site.serve("/a.mp4", (status, {}, b""))], tmp_path, limit)
    assert fetch(parse_source(site.serve("/b.mp4", b"b")), tmp_path, SETTINGS, hosts=limit).read_bytes() == b"b"


def test_a_refusal_while_listing_holds_for_the_downloads(site, tmp_path):
    limit = HostLimit(SETTINGS)
    expand(read_sources([site.serve("/feed", (429, {"Retry-After": "3600"}, b""))]), SETTINGS, {}, limit)
    assert "has refused" in causes([site.serve("/a.mp4", b"a")], tmp_path, limit)[0]


@pytest.mark.parametrize(
    "message", ["The current session has been rate-limited by YouTube", "Sign in to confirm you\u2019re not a bot"]
)
def test_youtubes_limit_is_a_refusal(youtube, tmp_path, message):
    asked = []
    youtube.extract = lambda extractor: asked.append(1) or extractor.raise_no_formats(message, expected=True)
    assert all("limiting how many videos" in cause for cause in causes(YOUTUBE, tmp_path, HostLimit(SETTINGS)))
    assert len(asked) == 1


def test_an_extractor_cannot_try_another_way_in_after_a_refusal(youtube, site, tmp_path):
    doors = [site.serve("/front", (429, {"Retry-After": "3600"}, b"")), site.serve("/back", b"open")]
    youtube.extract = lambda extractor: [extractor._download_webpage(door, "id", fatal=False) for door in doors]
    assert "429" in causes(YOUTUBE[:1], tmp_path, HostLimit(SETTINGS))[0]
    assert not site.asked("/back")


@pytest.mark.parametrize(
    ("links", "per_hour", "expected"),
    [(YOUTUBE, None, 250), (YOUTUBE, 60, 60), (["http://a.invalid/1.mp4"], 90, 90), (["a.mp4"], 90, 7200)],
)
def test_fetches_are_paced_by_host(clock, links, per_hour, expected):
    limit, sources, started = HostLimit(FetchSettings(per_hour=per_hour)), list(map(parse_source, links)), 0
    for _ in range(7200):
        if limit.try_acquire(source := sources[started % len(sources)]):
            limit.release(source)
            started += 1
        clock.now += 0.5
    assert 0.98 * expected <= started <= expected


def test_retries_keep_to_the_pace(clock, site, tmp_path):
    causes([site.serve("/a.mp4", (500, {}, b""))], tmp_path, HostLimit(FetchSettings(attempts=3, per_hour=60)))
    assert clock.now - 1000 == pytest.approx(120, abs=1)


def test_an_upscaled_stream_is_passed_over(youtube, site, tmp_path):
    formats = [
        {"format_id": name, "url": site.serve(f"/{name}", name.encode()), "height": height, "ext": "mp4"}
        for name, height in {"134": 360, "135": 480, "137-sr": 1080}.items()
    ]
    youtube.extract = lambda extractor: {"id": "abcdefghijk", "title": "walk", "formats": formats}
    assert fetch(parse_source(YOUTUBE[0]), tmp_path, SETTINGS).read_bytes() == b"135"


@pytest.mark.parametrize("incomplete", [1, 9])
def test_a_playlist_with_an_incomplete_page_gives_all_or_fails(monkeypatch, site, incomplete):
    extractor = import_yt_dlp().extractor.youtube.YoutubeTabIE
    pages = iter([{}] * incomplete + [{"contents": ["page"]}])

    def entries(self):
        yield self.url_result(YOUTUBE[0], "Youtube")
        if self._extract_response("id", {}, check_get_keys="contents"):
            yield self.url_result(f"https://{YOUTUBE[1]}", "Youtube")

    monkeypatch.setattr(extractor, "_real_initialize", lambda self: None)
    monkeypatch.setattr(extractor, "_call_api", lambda self, **_: next(pages))
    monkeypatch.setattr(extractor, "_real_extract", lambda self, url: self.playlist_result(entries(self), "id"))
    playlist, kept = "https://www.youtube.com/playlist?list=PLabcdefghijklmnop", {}
    listing = expand(read_sources([playlist]), FetchSettings(attempts=2, per_hour=1e6), kept)
    if incomplete == 1:
        assert len(listing.sources) == 2
    else:
        assert not listing.sources and not kept and "incomplete page" in listing.failures[0][1]


@pytest.mark.parametrize("has_runtime", [False, True])
def test_youtube_without_javascript_names_the_extra(monkeypatch, has_runtime):
    monkeypatch.setattr(expansion, "has_javascript", lambda: has_runtime)
    assert ("[youtube]" in "".join(expand(read_sources(YOUTUBE[:2]), SETTINGS, {}).notes)) != has_runtime
