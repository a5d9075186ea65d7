"""A download counts as whole only with proof, and no wait is without end."""

import io

import av
import fsspec
import pytest

from footage import encode, smooth_image
from gaitlu.pipeline.errors import VideoError
from gaitlu.sources import FetchSettings, fetch, parse_source, transfer

ONCE = FetchSettings(attempts=1)
UNSIZED = {"Content-Length": None, "Content-Type": "video/mp4"}
both_routes = pytest.mark.parametrize("path", ["/clip.mp4", "/watch"])


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("clips"), [smooth_image(seed) for seed in range(50)]
    options = {"mp4": {"movflags": "faststart"}, "mkv": None, "ts": None, "h264": None}
    return {kind: encode(folder / f"a.{kind}", images, options=options[kind]).read_bytes() for kind in options}


@pytest.fixture(autouse=True)
def probe_in_this_process(monkeypatch):
    monkeypatch.setattr(transfer.Prober, "__call__", lambda self, path, look: look(path, transfer.VideoSettings()))


def download(link, folder, settings=ONCE):
    return fetch(parse_source(link), folder, settings).read_bytes()


def a_late_frame(video):
    with av.open(io.BytesIO(video)) as container:
        return max(list(container.demux(video=0))[20:], key=lambda packet: packet.size)


@both_routes
@pytest.mark.parametrize("kind", ["mp4", "mkv", "ts"])
def test_a_cut_reply_without_a_length_fails_and_a_whole_one_does_not(site, tmp_path, clips, path, kind):
    video = clips[kind]
    with pytest.raises(VideoError, match=r"cut short|before the end"):
        download(site.serve(path, (200, UNSIZED, video[: len(video) // 2 + 1])), tmp_path)
    assert download(site.serve(path, (200, UNSIZED, video)), tmp_path) == video


@pytest.mark.parametrize("kind", ["ts", "h264"])
def test_a_stream_that_is_always_cut_at_one_place_within_a_frame_fails(site, tmp_path, clips, kind):
    video = clips[kind]
    frame = a_late_frame(video)
    end = (frame.pos + frame.size // 2) // 188 * 188  # between two packets of a transport stream
    with pytest.raises(VideoError, match="ends within a frame"):
        download(site.serve(f"/a.{kind}", (200, UNSIZED, video[:end])), tmp_path)
    assert download(site.serve(f"/a.{kind}", (200, UNSIZED, video)), tmp_path) == video


@pytest.mark.parametrize("with_ranges", [False, True])
def test_a_cut_that_the_file_does_not_show_is_found_by_asking_again(site, tmp_path, clips, with_ranges):
    video, half = clips["h264"], a_late_frame(clips["h264"]).pos
    rest = (206, {"Content-Range": f"bytes {half - 1}-{len(video) - 1}/{len(video)}"}, video[half - 1 :])
    whole = (200, UNSIZED, video)
    link = site.serve("/a.h264", (200, UNSIZED, video[:half]), rest if with_ranges else whole, whole)
    assert download(link, tmp_path, FetchSettings(attempts=2)) == video


def test_a_link_that_works_once_is_taken_if_the_file_is_whole(site, tmp_path, clips):
    assert download(site.serve("/a.mp4", (200, UNSIZED, clips["mp4"]), (410, {}, b"")), tmp_path) == clips["mp4"]


def part(video, start, end, **headers):
    headers |= {"Content-Type": "video/mp4", "Content-Range": f"bytes {start}-{end - 1}/{len(video)}"}
    return 206, headers, video[start:end]


@both_routes
def test_a_part_is_not_taken_for_the_whole(site, tmp_path, clips, path):
    with pytest.raises(VideoError, match="before the end"):
        download(site.serve(path, part(clips["h264"], 0, 5000)), tmp_path)


def test_a_server_that_sends_parts_is_asked_for_each(site, tmp_path, clips):
    video = clips["mp4"]
    parts = [part(video, start, end, ETag='"one"') for start, end in [(0, 3000), (3000, 6000), (6000, len(video))]]
    assert download(site.serve("/a.mp4", *parts), tmp_path) == video


def test_an_object_that_ends_early(tmp_path, monkeypatch):
    memory = fsspec.filesystem("memory")
    memory.pipe(f"{tmp_path}/a.mp4", b"half")
    monkeypatch.setattr(type(memory), "size", lambda self, path: 8)
    with pytest.raises(VideoError, match="before the end"):
        download(f"memory://{tmp_path}/a.mp4", tmp_path)


@both_routes
@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nX-Slow: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_a_server_that_drips_is_given_up(site, tmp_path, path, start):
    def drip(request):
        request.wfile.write(start)
        while not request.server.closing.wait(0.02):
            request.wfile.write(b"x")

    with pytest.raises(VideoError, match="stalled"):
        download(site.serve(path, drip), tmp_path, FetchSettings(timeout_s=0.1, attempts=1))


def test_the_clock_runs_from_the_first_byte(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(transfer, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    meter = transfer.Meter(FetchSettings(), lambda count: None)
    for now[0] in (100, 101, 129):
        meter.add(10)
    now[0] = 131
    with pytest.raises(VideoError, match="stalled"):
        meter.add(10)


def test_a_reply_may_take_longer_to_start_than_to_go_on(site, tmp_path, clips):
    def slow_start(request):
        request.server.closing.wait(1.1)
        request.answer(200, {}, clips["mp4"])

    assert download(site.serve("/a.mp4", slow_start), tmp_path, FetchSettings(timeout_s=1, attempts=1)) == clips["mp4"]
