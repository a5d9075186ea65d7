"""The ledger, its lock, and knowing a walk again."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.ledger.database import SpanRecord, WalkRecord, has_ledger, open_ledger
from gaitlu.ledger.labels import shows_several_people
from gaitlu.ledger.lock import dataset_lock, ledger_store
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store
from gaitlu.scratch import scratch_folder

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
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 10)), max_size=6))
def test_several_people_means_any_two_sequences_share_a_moment(stretches):
    walks = [WalkRecord("", start, start + length, False) for start, length in sorted(stretches)]
    moments = [set(range(start, start + length + 1)) for start, length in stretches]
    assert shows_several_people(walks) == any(a & b for a, b in combinations(moments, 2))


def test_the_index_decides_which_spans_are_done(tmp_path):
    with open_ledger(Store(tmp_path / "data")) as ledger:
        video = ledger.admit("key", "name", None, "bytes", 4).id
        for span, names in enumerate(["ab", "cd", "e", ""]):
            for name in names:
                ledger.add_walk(video, span, name, walk(span * 10, 30, 100 * ord(name), 0))
            ledger.add_span(video, span, SpanRecord({}))
        ledger.forget_sequence("e")
        assert ledger.reconcile({"a", "b", "c", "stranger"}) == 1
        assert ledger.video(video).spans_done == {0, 2, 3}
        assert [ledger.has_walk(video, walk(s, 30, 100 * ord(n), 0)) for s, n in zip((10, 10, 20), "cde")] == [1, 0, 1]


def test_a_ledger_from_a_later_release_is_refused(tmp_path):
    with open_ledger(Store(tmp_path / "data")):
        pass
    with closing(sqlite3.connect(tmp_path / "data.ledger/ledger.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(GaitluError, match="has version 2"), open_ledger(Store(tmp_path / "data")):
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
        ledger.forget_source("key")
        ledger.admit("unsaved", "name", None, "bytes", 1)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    with open_ledger(remote) as ledger:
        assert ledger.knows("key") and not ledger.knows("unsaved")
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
