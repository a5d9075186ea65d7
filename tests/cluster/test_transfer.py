"""Copies of videos on other nodes."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fake_ray
from gaitlu.cluster import transfer
from gaitlu.cluster.tasks import VideoFile
from gaitlu.pipeline.errors import VideoError
from processes import wait_for


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "ray", fake_ray)
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 100)
    monkeypatch.setattr(transfer, "self_removing_folder", lambda _: tmp_path / "node")
    cache, server = transfer.VideoCache(60), fake_ray.Actor(transfer.FileServer(), 4)
    return SimpleNamespace(path_of=lambda file: cache.path_of(file, server), remove=cache.remove, server=server)


@pytest.mark.parametrize("size", [1, 100, 399, 400, 1234])
def test_a_file_and_a_folder_of_frames_arrive_whole(cache, tmp_path, size):
    content = np.random.default_rng(size).bytes(size)
    (tmp_path / "walk/img1").mkdir(parents=True)
    (tmp_path / "walk/img1/1.jpg").write_bytes(content)
    assert cache.path_of(VideoFile(tmp_path / "walk/img1/1.jpg", "a", None, True)).read_bytes() == content
    copy = cache.path_of(VideoFile(tmp_path / "walk", "b", None, True))
    assert copy.is_relative_to(tmp_path / "node") and (copy / "img1/1.jpg").read_bytes() == content
    cache.remove("a"), cache.remove("b")
    assert not list((tmp_path / "node").iterdir())


def test_a_users_file_is_read_in_place_only_where_the_node_sees_the_same_bytes(cache, videos, tmp_path):
    own = VideoFile(videos.one, "a", None, False)
    assert cache.path_of(own) == videos.one
    cache.server.instance.describe = lambda _: transfer.describe(videos.other)  # as the driver's disk has it
    assert cache.path_of(replace(own, fingerprint="b")).is_relative_to(tmp_path / "node")


def test_a_file_that_has_gone_fails_only_its_video(cache, tmp_path):
    assert isinstance(cache.path_of(VideoFile(tmp_path / "gone.mp4", "a", None, False)), VideoError)


@pytest.mark.skipif(sys.platform != "linux", reason="clusters run on Linux")
def test_copies_go_when_their_holder_is_killed():
    program = "from gaitlu.scratch import self_removing_folder as f; print(f('gaitlu-test-'), flush=True); input()"
    with subprocess.Popen([sys.executable, "-P", "-c", program], stdin=-1, stdout=-1, text=True) as holder:
        folder = Path(holder.stdout.readline().strip())
        (folder / "video").write_bytes(b"colour")
        holder.kill()
    wait_for(lambda: not folder.exists())
