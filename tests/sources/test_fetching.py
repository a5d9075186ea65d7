import base64
import email.utils
import errno
import gzip
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from gaitlu.pipeline.errors import VideoError
from gaitlu.sources import FetchSettings, HostLimit, fetch, fingerprint, parse_source

VIDEO = b"\0\0\0\x18ftypmp42" + bytes(range(256)) * 200
QUICK = FetchSettings(attempts=2)
IMPATIENT = FetchSettings(timeout_s=0.2, attempts=1)
# A link named like a video is fetched directly, and any other through yt-dlp.
both_routes = pytest.mark.parametrize("path", ["/clip.mp4", "/watch"])


def download(link, folder, settings=QUICK, **options):
    return fetch(parse_source(link), folder, settings, **options).read_bytes()


def cause(link, folder, settings=QUICK):
    with pytest.raises(VideoError) as caught:
        download(link, folder, settings)
    return str(caught.value)


@both_routes
def test_download_is_exact_and_its_bytes_are_reported(site, tmp_path, path):
    counts = []
    assert download(site.serve(path, VIDEO), tmp_path, progress=counts.append) == VIDEO
    assert sum(counts) == len(VIDEO)


@both_routes
@pytest.mark.parametrize(("status", "words"), [(403, "HTTP 403 Forbidden"), (404, "HTTP 404 Not Found")])
def test_refusal_is_reported_and_not_asked_again(site, tmp_path, path, status, words):
    assert cause(site.serve(path, (status, {}, b"no")), tmp_path) == words
    assert len(site.requests) == 1


@both_routes
def test_retry_after_is_waited_out(site, tmp_path, path):
    assert download(site.serve(path, (429, {"Retry-After": "1"}, b""), VIDEO), tmp_path) == VIDEO
    assert site.requests[1][2] - site.requests[0][2] >= 1


@pytest.mark.parametrize("as_date", [False, True])
def test_long_retry_after_fails_at_once(site, tmp_path, as_date):
    wait = email.utils.formatdate(time.time() + 3600, usegmt=True) if as_date else "3600"
    assert "429 Too Many Requests: the server asks for a wait of 3" in cause(
        site.serve("/a.mp4", (429, {"Retry-After": wait}, b"")), tmp_path
    )
    assert len(site.requests) == 1


@both_routes
def test_retries_are_limited(site, tmp_path, path):
    assert cause(site.serve(path, (503, {}, b"")), tmp_path) == "HTTP 503 Service Unavailable (2 attempts)"
    assert len(site.requests) == 2


def silent(request):
    request.server.closing.wait()


def stops_midway(request):
    request.answer(200, {"Content-Length": len(VIDEO), "Content-Type": "video/mp4"}, VIDEO[:2000])
    request.server.closing.wait()


def drips(request):
    request.answer(200, {"Content-Length": len(VIDEO)}, b"\0")
    while not request.server.closing.wait(0.02):
        request.wfile.write(b"\0")


@pytest.mark.parametrize(
    ("path", "reply"),
    [("/a.mp4", silent), ("/a.mp4", stops_midway), ("/a.mp4", drips), ("/watch", silent), ("/watch", stops_midway)],
)
def test_stall_is_named(site, tmp_path, path, reply):
    assert "stalled" in cause(site.serve(path, reply), tmp_path, IMPATIENT)


def test_page_named_like_a_video(site, tmp_path):
    assert "HTML page" in cause(site.serve("/a.mp4", b"\n<!DOCTYPE html><html>Sign in</html>"), tmp_path)


def test_video_labelled_as_a_page_is_taken(site, tmp_path):
    assert download(site.serve("/a.mp4", (200, {"Content-Type": "text/html"}, VIDEO)), tmp_path) == VIDEO


@both_routes
def test_empty_reply(site, tmp_path, path):
    assert cause(site.serve(path, b""), tmp_path) == "the file is empty"


def test_closed_port(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "Connection refused" in cause(f"http://127.0.0.1:{unused.getsockname()[1]}/a.mp4", tmp_path, IMPATIENT)


def test_endless_redirect(site, tmp_path):
    assert "redirects without end" in cause(site.serve("/a.mp4", (302, {"Location": "/a.mp4"}, b"")), tmp_path)


CUT = (200, {"Content-Length": len(VIDEO), "ETag": '"one"'}, VIDEO[:5000])


def test_cut_download_goes_on_where_it_stopped(site, tmp_path):
    rest = (206, {"Content-Range": f"bytes 5000-{len(VIDEO) - 1}/{len(VIDEO)}"}, VIDEO[5000:])
    assert download(site.serve("/a.mp4", CUT, rest), tmp_path) == VIDEO
    assert (site.requests[1][1]["Range"], site.requests[1][1]["If-Range"]) == ("bytes=5000-", '"one"')


def test_cut_download_starts_again_if_the_file_changed(site, tmp_path):
    assert download(site.serve("/a.mp4", CUT, VIDEO[::-1]), tmp_path) == VIDEO[::-1]


def test_cut_download_is_never_passed_off_as_whole(site, tmp_path):
    assert "closed the connection" in cause(site.serve("/a.mp4", CUT), tmp_path)


@both_routes
@pytest.mark.parametrize("length", [len(VIDEO), None])
def test_size_limit_holds_whether_or_not_the_size_is_declared(site, tmp_path, path, length):
    link = site.serve(path, (200, {"Content-Length": length, "Content-Type": "video/mp4"}, VIDEO))
    assert "fetch.max_download_gb" in cause(link, tmp_path, FetchSettings(max_download_gb=1e-5))


def test_size_limit_counts_decompressed_bytes(site, tmp_path):
    link = site.serve("/a.mp4", (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(3_000_000))))
    assert "fetch.max_download_gb" in cause(link, tmp_path, FetchSettings(max_download_gb=1e-3))


@both_routes
def test_credentials_reach_the_server_and_no_message(site, tmp_path, path, capfd, caplog):
    link = site.serve(path, (500, {}, b"")).replace("//", "//ann:hunter2@") + "?token=SESAME"
    source = parse_source(link)
    with pytest.raises(VideoError) as caught:
        fetch(source, tmp_path, QUICK)
    assert site.requests[0][0].endswith("token=SESAME")
    assert site.requests[0][1]["Authorization"] == f"Basic {base64.b64encode(b'ann:hunter2').decode()}"
    shown = f"{caught.value} {source} {source!r} {source.key} {source.host} {capfd.readouterr()} {caplog.text}"
    assert "hunter2" not in shown and "SESAME" not in shown


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
@both_routes
def test_full_disk_is_not_blamed_on_the_video(site, tmp_path, path):
    for name in ("video", "video.mp4.part"):
        (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(OSError) as caught:
        download(site.serve(path, VIDEO), tmp_path)
    assert caught.value.errno == errno.ENOSPC


@both_routes
def test_progress_can_cancel(site, tmp_path, path):
    class Cancelled(Exception):
        pass

    def cancel(count):
        raise Cancelled

    with pytest.raises(Cancelled):
        download(site.serve(path, VIDEO), tmp_path, progress=cancel)


def test_local_file_is_used_in_place(tmp_path):
    (tmp_path / "a.mp4").write_bytes(VIDEO)
    (tmp_path / "empty.mp4").touch()
    os.mkfifo(tmp_path / "pipe.mp4")
    assert fetch(parse_source("a.mp4", tmp_path), tmp_path / "downloads", QUICK) == tmp_path / "a.mp4"
    causes = [cause(str(tmp_path / name), tmp_path) for name in ("gone.mp4", "empty.mp4", "pipe.mp4")]
    assert causes == ["no such file", "the file is empty", "it is not a regular file"]


def test_object_storage(tmp_path):
    link = f"memory://{tmp_path}/a.mp4"
    assert cause(link, tmp_path) == "no such object"
    fsspec.filesystem("memory").pipe(link, VIDEO)
    assert download(link, tmp_path) == VIDEO
    assert "fetch.max_download_gb" in cause(link, tmp_path, FetchSettings(max_download_gb=1e-5))
    assert "htps:// storage" in cause("htps://127.0.0.1/a.mp4", tmp_path)


def test_fingerprint_follows_content(tmp_path):
    for name, content in {"a": VIDEO, "b": VIDEO, "c": VIDEO[:9000] + b"x" + VIDEO[9001:]}.items():
        (tmp_path / name).write_bytes(content)
    assert fingerprint(tmp_path / "a") == fingerprint(tmp_path / "b") != fingerprint(tmp_path / "c")


def test_host_limit_holds_back_only_the_busy_host():
    limit = HostLimit(FetchSettings(per_host=2))
    busy, other, local = map(parse_source, ("http://a.invalid/1.mp4", "http://b.invalid/1.mp4", "1.mp4"))
    assert [limit.try_acquire(busy) for _ in range(3)] == [True, True, False]
    assert limit.try_acquire(other) and all(limit.try_acquire(local) for _ in range(5))
    entered = threading.Event()

    def enter():
        with limit.slot(busy):
            entered.set()

    with ThreadPoolExecutor() as pool:
        pool.submit(enter)
        held_back = not entered.wait(0.05)
        limit.release(busy)
    assert held_back and entered.is_set()
