"""Inputs that fail, downloads, and what a build says about each."""

import shutil
import sys
import threading
import time
from pathlib import Path

import av
import numpy as np
import pytest

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.video import prober
from gaitlu.pipeline.video.decode import VideoSettings, probe
from gaitlu.training.walkers import Crossing, random_walker, write_video
from support import invoke


def audio_only(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8192), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    return Path(path).read_bytes()


def all_bytes(folder):
    return b"".join(path.read_bytes() + bytes(path) for path in Path(folder).rglob("*") if path.is_file())


def test_each_failure_gets_its_cause_and_a_rerun_fetches_only_those(build, site, videos, contents, expected):
    bad = {
        "forbidden.mp4": (403, "HTTP 403"),
        "missing.mp4": (404, "HTTP 404"),
        "busy.mp4": (503, "HTTP 503"),
        "stalled.mp4": (lambda: site.ended.wait() and 500, "stalled"),
        "page.mp4": (b"<!DOCTYPE html><html><body>Sign in</body></html>", "HTML page"),
        "nothing.mp4": (b"", "empty"),
        "sound.mp4": (audio_only("sound.mp4"), "audio only"),
    }
    links = [site.serve(name, reply) for name, (reply, _) in bad.items()]
    links.insert(2, site.serve("good.mp4", videos.one.read_bytes()))
    Path("urls.txt").write_text("\n".join([*links, str(videos.other)]))
    result = build("--videos-list", "urls.txt", fetch__timeout_s=1, fetch__attempts=1)
    assert result.exit_code == 3
    for name, (_, cause) in bad.items():
        assert (
            cause in next(line for line in result.stderr.splitlines() if f"{name}: failed" in line).split("failed")[1]
        )
    assert contents("dataset") == expected(videos.one, videos.other)
    assert Dataset("dataset").manifest.funnel["videos"] == {"kept": 2, "failed": 7}

    site.asked.clear()
    site.serve("stalled.mp4", videos.three.read_bytes())
    assert build("--videos-list", "urls.txt").exit_code == 3
    assert set(site.asked) == set(bad)
    assert contents("dataset") == expected(videos.one, videos.other, videos.three)


def test_names_stay_out_of_the_dataset_and_credentials_out_of_everything(build, site, videos):
    shutil.copy(videos.other, "telltale-file.mp4")
    links = [site.serve("telltale.mp4", videos.one.read_bytes()), site.serve("telltale-gone.mp4", 404)]
    secret = [f"{link.replace('//', '//me:hunter2@')}?token=opensesame" for link in links]
    result = build(*secret, "telltale-file.mp4")
    assert result.exit_code == 3
    assert b"telltale" not in all_bytes("dataset")
    assert "telltale" not in str(Dataset("dataset").index.to_pydict())
    seen = result.output.encode() + all_bytes("dataset") + all_bytes("dataset.ledger")
    assert b"telltale" in seen
    assert b"hunter2" not in seen and b"opensesame" not in seen
    assert {path.stat().st_mode & 0o077 for path in [Path("dataset.ledger"), *Path("dataset.ledger").iterdir()]} == {0}


@pytest.mark.parametrize("folder", ["dataset.ledger/downloads", "scratch"])
def test_downloads_keep_to_the_disk_bound_and_are_deleted(build, workers, site, videos, folder):
    content = videos.empty.read_bytes()
    links = [site.serve(f"{number}.mp4", content + bytes(number)) for number in range(8)]
    on_disk = []

    def look(task):
        time.sleep(0.1)  # long enough for an unbounded intake to fetch everything
        on_disk.append(len(list(Path(folder).rglob("video*"))))

    workers.before = look
    settings = {"downloads__folder": folder} if folder == "scratch" else {}
    build(*links, videos.one, "--workers", 1, downloads__disk_gb=len(content) / 1e9, downloads__parallel=2, **settings)
    assert len(on_disk) == 9
    assert 1 <= max(on_disk) <= 2
    assert not list(Path(folder).rglob("*"))
    assert videos.one.exists()


def test_fetching_overlaps_with_work_and_a_slow_host_keeps_its_limit(build, workers, site, videos):
    working, active, most = threading.Event(), [], []

    def slow(number):
        active.append(number)
        most.append(len(active))
        overlapped = working.wait(60)
        active.remove(number)
        return videos.empty.read_bytes() + bytes(number) if overlapped else 404

    workers.before = lambda task: (time.sleep(0.2), working.set())
    links = [site.serve(f"{number}.mp4", lambda number=number: slow(number)) for number in range(5)]
    assert build(*links, videos.one, fetch__per_host=2).exit_code == 0
    assert max(most) <= 2


def test_a_video_with_no_sequence_says_why(build, workers, videos):
    result = build(videos.empty)
    assert result.exit_code == 1
    assert "empty.mp4: no sequence: nobody appears in it" in result.stderr
    assert "too small" in build(videos.one, "-o", "small", filter__min_height_px=400).stderr

    write_video(Path("late.mp4"), [Crossing(random_walker(np.random.default_rng(0), plain=True), 4.0)])
    result = build("late.mp4", "-o", "late", video__nobody_s=3, video__span_s=2)
    assert "nobody appears in its first 3 s" in result.stderr
    assert [task.span for task in workers.tasks] == [None]
    build("late.mp4", "-o", "late", video__nobody_s=3, video__span_s=2)
    assert workers.tasks == []
    assert build("late.mp4", "-o", "late", video__nobody_s=8, video__span_s=5).exit_code == 0


def test_a_truncated_video_keeps_its_readable_part(build, videos, contents, expected):
    with av.open(str(videos.three)) as source, av.open("whole.mp4", "w", options={"movflags": "faststart"}) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    content = Path("whole.mp4").read_bytes()
    Path("cut.mp4").write_bytes(content[: len(content) // 2])
    result = build("cut.mp4")
    assert result.exit_code == 0
    assert "cut.mp4: truncated" in result.stderr
    assert 0 < len(contents("dataset")) < len(expected(videos.three))


def test_wrong_requests_fail_before_any_work(build, workers, videos):
    assert build().exit_code == 2
    assert "Unknown setting fetch.speed" in build(videos.one, fetch__speed=1).stderr
    assert build(videos.one, "--detector", "yolov8s").exit_code == 2
    assert build(videos.one, "--audit", "dataset/audit").exit_code == 2
    assert build(videos.one, "--ray-address", "ray://127.0.0.1:10001").exit_code == 2
    result = invoke("build", videos.one, "--device", "cpu", env={"GAITLU_MODELS": str(Path.cwd())})
    assert result.exit_code == 1
    assert "yolov8n.pt" in result.stderr and "https://" in result.stderr
    assert (workers.hired, list(Path().iterdir())) == (0, [])


@pytest.mark.parametrize("fault", ["import os; os._exit(139)", "import time; time.sleep(600)"])
def test_a_file_that_crashes_or_hangs_the_decoder_costs_only_itself(videos, monkeypatch, fault):
    probe_apart = prober.Prober(VideoSettings(), 0.5)
    with monkeypatch.context() as patch, pytest.raises(VideoError, match="crashed the decoder"):
        patch.setattr(prober, "COMMAND", [sys.executable, "-c", fault])
        probe_apart(videos.one)
    probe_apart._timeout_s = 120
    assert probe_apart(videos.one) == probe(videos.one, VideoSettings())
    probe_apart.close()
