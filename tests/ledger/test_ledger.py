"""The ledger, its lock, and knowing a walk again."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from itertools import combinations

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_builds import film, toy_build

from gaitlu.building.writer import DatasetWriter
from gaitlu.ledger.database import WalkRecord, has_ledger, open_ledger
from gaitlu.ledger.labels import shows_several_people
from gaitlu.ledger.lock import dataset_lock, ledger_store
from gaitlu.ledger.prefixes import begins_with, prefix_of
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.video.images import MIN_FRAMES
from gaitlu.scratch import scratch_folder
from gaitlu.sources import fingerprint

quick = settings(derandomize=True, deadline=None, max_examples=50)


def walk(start_s, frames, left_px, speed_px_s, scale=1.0):
    times_s = start_s + np.arange(frames) / 30
    left = left_px + speed_px_s * times_s
    boxes = np.column_stack([left, 0 * left + 100, left + 60, 0 * left + 260])
    return Trajectory.of(times_s, boxes * scale, 1280 * scale, 720 * scale)


@quick
@given(st.floats(0, 100), st.integers(30, 300), st.floats(-100, 100), st.floats(-5, 5), st.integers(0, 10))
def test_a_walk_is_known_again_despite_small_changes(start_s, frames, speed, jitter_px, trimmed):
    trajectory = Trajectory.from_bytes(walk(start_s, frames, 500, speed).to_bytes())
    assert trajectory.follows(walk(start_s + trimmed / 30, frames, 500 + jitter_px, speed, scale=0.5))
    assert not trajectory.follows(walk(start_s, frames, 540, speed))  # a companion
    assert not trajectory.follows(walk(start_s + frames / 30, frames, 500, speed))  # the next stretch


@quick
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 10), st.sampled_from("abcd")), max_size=6))
def test_several_people_means_any_two_walkers_share_a_moment(stretches):
    walks = [WalkRecord("", start, start + length, False, walker) for start, length, walker in stretches]
    times = [[t for w in walks if w.walker == name for t in (w.start_s, w.end_s)] for name in "abcd"]
    moments = [set(range(min(each), max(each) + 1)) for each in times if each]
    assert shows_several_people(walks) == any(a & b for a, b in combinations(moments, 2))


def test_a_ledger_from_a_later_release_is_refused(tmp_path):
    with open_ledger(Store(tmp_path / "data")):
        pass
    with closing(sqlite3.connect(tmp_path / "data.ledger/ledger.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(GaitluError, match="has version 3"), open_ledger(Store(tmp_path / "data")):
        pass


def test_scratch_folders_of_dead_builds_go_and_those_of_live_ones_stay(tmp_path):
    (tmp_path / "kind-of-the-user").mkdir()
    with scratch_folder(tmp_path, "kind-") as live:
        dead = shutil.copytree(live, tmp_path / "kind-dead")
        with scratch_folder(tmp_path, "kind-"):
            assert live.exists() and not dead.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["kind-of-the-user"]


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    return Store(f"memory://{tmp_path.name}/data")


def test_a_remote_ledger_lives_beside_its_dataset_and_leaves_no_local_copy(remote, tmp_path):
    with open_ledger(remote) as ledger:
        ledger.playlists["saved"] = "[]"
        ledger.save()
        ledger.playlists["unsaved"] = "[]"
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    with open_ledger(remote) as ledger:
        assert ledger.playlists.get("saved") and not ledger.playlists.get("unsaved")
        ledger.destroy()
    assert not has_ledger(remote) and not ledger_store(remote).sizes()


def test_another_machine_holds_a_remote_dataset_until_its_lease_ends(remote):
    def lease(left_s):
        ledger_store(remote).write("lock", json.dumps({"holder": "node-7", "expires": time.time() + left_s}).encode())

    lease(600)
    with pytest.raises(GaitluError, match="on node-7"), dataset_lock(remote):
        pass
    lease(-1)
    with dataset_lock(remote) as lock:
        lock.confirm()
        lease(600)
        with pytest.raises(GaitluError, match="taken over"):
            lock.confirm()
    assert ledger_store(remote).exists("lock")


@quick
@given(st.integers(0, 2**32), st.integers(4096, 20_000), st.integers(1, 9000), st.sampled_from([0, 4096, 30_000]))
def test_a_file_is_known_by_its_beginning_and_by_no_other(tmp_path_factory, seed, size, more, zeros):
    content, folder = np.random.default_rng(seed).integers(1, 256, size + more, np.uint8), tmp_path_factory.mktemp("f")
    other = content.copy()
    other[size - 1] = other[size - 1] % 255 + 1
    files = {"part": content[:size].tobytes() + bytes(zeros), "whole": content.tobytes(), "other": other.tobytes()}
    prefixes = {}
    for name, data in files.items():
        (folder / name).write_bytes(data)
        prefixes[name] = prefix_of(folder / name, fingerprint(folder / name))
    found = {name: begins_with(folder / name, prefixes[name], prefixes.values()) for name in files}
    assert found == {"part": [], "whole": [prefixes["part"].fingerprint], "other": []}


def test_a_folder_of_frames_is_known_by_its_first_frames(tmp_path):
    prefixes = []
    for number in range(1, MIN_FRAMES + 3):
        cv2.imwrite(str(tmp_path / f"{number}.jpg"), np.full((8, 8), 4 * number, np.uint8))
        prefixes += [prefix_of(tmp_path, fingerprint(tmp_path))] if number >= MIN_FRAMES else []
    assert begins_with(tmp_path, prefixes[2], prefixes) == [prefixes[1].fingerprint, prefixes[0].fingerprint]


def test_a_commit_asks_no_more_of_a_large_ledger_than_of_a_small_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commit, counts = DatasetWriter.commit, []

    def counting(writer):
        statements = []
        writer.ledger._connection.set_trace_callback(statements.append)
        commit(writer)
        counts.append(len(statements))

    monkeypatch.setattr(DatasetWriter, "commit", counting)
    toy_build(*(film(f"{person}.mp4", (person, 1, 5)) for person in range(12)))
    assert len(counts) == 13 and set(counts[:12]) == {counts[0]}
