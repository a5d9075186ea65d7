"""yt-dlp's generic extractor against loopback pages, feeds and stream manifests."""

import subprocess
import sys

import pytest

from gaitlu.pipeline.errors import VideoError
from gaitlu.sources import FetchSettings, expand, fetch, parse_source, read_sources

SETTINGS = FetchSettings(attempts=1)


def clip(name):
    return b"\0\0\0\x18ftypmp42" + name.encode() * 100


def listed(link, kept, settings=SETTINGS):
    return expand(read_sources([link]), settings, kept)


def contents(sources, folder):
    return [fetch(source, folder / source.key, SETTINGS).read_bytes() for source in sources]


def streams(site, sizes):
    """A DASH manifest with a sound track, and a video track of each size."""
    tracks = "".join(
        f'<Representation id="v{height}" width="{width}" height="{height}" bandwidth="{width * height}" '
        f'codecs="avc1.640028"><BaseURL>{site.serve(f"/{height}.mp4", clip(str(height)))}</BaseURL></Representation>'
        for width, height in sizes
    )
    manifest = (
        '<?xml version="1.0"?><MPD xmlns="urn:mpeg:dash:schema:mpd:2011" type="static"><Period>'
        f'<AdaptationSet mimeType="video/mp4">{tracks}</AdaptationSet><AdaptationSet mimeType="audio/mp4">'
        '<Representation id="a" bandwidth="1" codecs="mp4a.40.2"><BaseURL>/sound.m4a</BaseURL></Representation>'
        "</AdaptationSet></Period></MPD>"
    )
    return site.page("/streams.mpd", manifest, "application/dash+xml")


@pytest.mark.parametrize(
    ("sizes", "chosen"),
    [
        ([(640, 360), (3840, 2160), (1920, 1080), (1280, 720)], "1080"),
        ([(720, 1280), (1080, 1920), (2160, 3840)], "1920"),
        ([(2560, 1440), (3840, 2160)], "1440"),
    ],
)
def test_best_stream_up_to_1080p_without_sound(site, tmp_path, sizes, chosen):
    assert contents(listed(streams(site, sizes), {}).sources, tmp_path) == [clip(chosen)]
    assert not site.asked("/sound.m4a")


def test_sound_alone_is_refused(site, tmp_path):
    with pytest.raises(VideoError, match="no video stream"):
        fetch(parse_source(streams(site, [])), tmp_path, SETTINGS)


def segments(site, ending="#EXT-X-ENDLIST\n"):
    lines = "".join(f"#EXTINF:1,\n{site.serve(f'/{name}.ts', clip(name))}\n" for name in "ab")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:7\n{lines}{ending}"
    return site.page("/stream.m3u8", playlist, "application/vnd.apple.mpegurl")


def test_segments_are_joined_without_ffmpeg(site, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert contents(listed(segments(site), {}).sources, tmp_path) == [clip("a") + clip("b")]


def test_missing_segment_is_a_failure_and_not_a_gap(site, tmp_path):
    link = segments(site)
    site.serve("/b.ts", (403, {}, b""))
    with pytest.raises(VideoError, match="403"):
        fetch(parse_source(link), tmp_path, FetchSettings(attempts=3))
    assert len(site.asked("/b.ts")) == 1


def test_retry_after_from_a_pages_video_is_honoured(site, tmp_path):
    video = site.serve("/a.mp4", (429, {"Retry-After": "900"}, b""))
    with pytest.raises(VideoError, match=r"429.*900 s"):
        fetch(parse_source(site.page("/page", f'<html><video src="{video}"></video>')), tmp_path, FetchSettings())
    assert len(site.asked("/a.mp4")) == 1


def test_live_stream_is_refused(site, tmp_path):
    with pytest.raises(VideoError, match="live stream"):
        fetch(parse_source(segments(site, ending="")), tmp_path, SETTINGS)


def test_playlist_is_capped_and_listed_once(site, tmp_path):
    links = [site.serve(f"/{name}.mp4", clip(name)) for name in "abc"]
    feed, kept = site.feed("/feed", links), {}
    first = listed(feed, kept, FetchSettings(max_playlist_videos=2))
    assert [source.name for source in first.sources] == links[:2]
    assert "first 2 videos" in first.notes[0]
    site.feed("/feed", links[::-1])
    again = listed(feed, kept)
    assert again.sources == first.sources
    assert contents(again.sources, tmp_path) == [clip("a"), clip("b")]
    assert len(site.asked("/feed")) == 1


def test_failed_listing_is_reported_and_tried_again(site):
    feed, kept = site.serve("/feed", (403, {}, b"")), {}
    assert [(source.name, cause) for source, cause in listed(feed, kept).failures] == [(feed, "HTTP 403 Forbidden")]
    site.feed("/feed", [site.serve("/a.mp4", clip("a"))])
    assert len(listed(feed, kept).sources) == 1


def test_signed_entries_resume_without_their_tokens_being_kept(site, tmp_path):
    links = [site.serve(f"/{name}.mp4", clip(name)) for name in "ab"]
    feed = site.feed("/feed", [f"{link}?token=FIRST" for link in links]).replace("//", "//ann:hunter2@") + "?key=SESAME"
    kept = {}
    first = listed(feed, kept).sources
    assert not any(secret in str(kept) for secret in ("FIRST", "hunter2", "SESAME"))
    site.feed("/feed", [f"{link}?token=SECOND" for link in links[::-1]])
    again = listed(feed, kept).sources
    assert [source.key for source in again] == [source.key for source in first]
    assert contents(again, tmp_path) == [clip("a"), clip("b")]
    assert site.asked("/a.mp4")[0][0] == "/a.mp4?token=SECOND"


@pytest.mark.parametrize("names", ["a", "ab"])
def test_page_gives_its_videos(site, tmp_path, names):
    tags = "".join(f'<video src="{site.serve(f"/{name}.mp4", clip(name))}"></video>' for name in names)
    page, kept = site.page("/page", f"<html><title>Walks</title>{tags}</html>"), {}
    assert listed(page, kept).sources == listed(page, kept).sources
    assert contents(listed(page, kept).sources, tmp_path) == [clip(name) for name in names]


def test_page_without_a_video(site):
    (failure,) = listed(site.page("/page", "<html><p>Nothing</p></html>"), {}).failures
    assert "HTML page" in failure[1]


def test_video_without_a_suffix_is_fetched_directly(site, tmp_path):
    (source,) = listed(site.serve("/download", clip("a")) + "?token=SESAME", {}).sources
    assert source.kind == "http"
    assert contents([source], tmp_path) == [clip("a")]


def test_playlist_cannot_name_local_files_or_storage(site, tmp_path):
    good = site.serve("/a.mp4", clip("a"))
    feed = site.feed("/feed", [f"file://{tmp_path}/own.mp4", f"{tmp_path}/own.mp4", "memory://bucket/own.mp4", good])
    assert [source.name for source in listed(feed, {}).sources] == [good]


def test_search_is_listed_lazily_up_to_the_cap(monkeypatch):
    from yt_dlp.extractor.youtube import YoutubeSearchIE

    def endless_results(self, query):
        assert query == "city walk"
        for number in range(10**9):
            yield self.url_result(f"https://www.youtube.com/watch?v={number:011}", "Youtube")

    monkeypatch.setattr(YoutubeSearchIE, "_real_initialize", lambda self: None)
    monkeypatch.setattr(YoutubeSearchIE, "_search_results", endless_results)
    settings = FetchSettings(max_playlist_videos=5)
    assert len(listed("ytsearch3:city walk", {}, settings).sources) == 3
    found = listed("ytsearchall:city walk", {}, settings).sources
    assert [source.key for source in found] == [parse_source(f"youtu.be/{number:011}").key for number in range(5)]


def test_users_configuration_and_plugins_are_ignored(site, tmp_path, monkeypatch):
    plugins = tmp_path / "yt-dlp/plugins/mine/yt_dlp_plugins/extractor"
    plugins.mkdir(parents=True)
    (plugins / "mine.py").write_text("import os; os._exit(9)")
    (tmp_path / "yt-dlp/config").write_text("--simulate")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    script = (
        "import sys, pathlib, gaitlu.sources as s; "
        "s.fetch(s.parse_source(sys.argv[1]), pathlib.Path(sys.argv[2]), s.FetchSettings())"
    )
    subprocess.run([sys.executable, "-P", "-c", script, site.serve("/watch", clip("a")), tmp_path / "got"], check=True)
    assert [path.read_bytes() for path in (tmp_path / "got").iterdir()] == [clip("a")]
