"""The machine's cache of remote shards."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format import cache
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.shard import shard_file
from gaitlu.pipeline.format.store import Store
from support import invoke, make_sequence, stick_walker, write_dataset


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """Makes remote datasets of four equal shards."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)

    def make(name="data"):
        walks = [make_sequence(stick_walker(3, girth=n), flow=False, id=f"{name}{n}") for n in range(4)]
        return write_dataset(f"memory://{tmp_path.name}/{name}", walks, shard_bytes=1)

    return make


def copies(tmp_path):
    return {path.stem: path for path in tmp_path.rglob("*.npz")}


def age(tmp_path, seconds):
    for path in copies(tmp_path).values():
        os.utime(path, (time.time() - seconds,) * 2)


def test_many_readers_and_restarts_fetch_each_shard_once(remote, monkeypatch):
    location, fetched, read = remote().store.location, Counter(), Store.read
    monkeypatch.setattr(Store, "read", lambda store, name: fetched.update([name]) or read(store, name))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: len(list(Dataset(location))), range(8))) == [4] * 8
    assert [count for name, count in fetched.items() if name.startswith("shards")] == [1] * 4


def test_a_dataset_larger_than_the_cache_is_read_whole_and_idle_shards_make_way(remote, tmp_path, monkeypatch):
    first = remote("one")
    monkeypatch.setenv("GAITLU_CACHE_GB", str(2.5 * max(first.store.sizes("shards").values()) / 1e9))
    for sequence in Dataset(first.store.location):
        np.testing.assert_array_equal(sequence.silhouettes, stick_walker(3, girth=int(sequence.info.id[-1])))
    assert copies(tmp_path).keys() == set(first.column("shard")[:2])
    age(tmp_path, cache.IN_USE_S + 1)
    second = remote("two")
    list(second)
    assert copies(tmp_path).keys() == set(second.column("shard")[:2])


def test_it_keeps_nobody_who_was_forgotten_here_or_elsewhere(remote, tmp_path, monkeypatch):
    dataset = remote()
    list(dataset)
    ids, shards = dataset.column("id"), dataset.column("shard")
    invoke("forget", dataset.store, "--sequence", ids[0])
    assert copies(tmp_path).keys() == set(shards[1:])
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "another machine")
        invoke("forget", dataset.store, "--sequence", ids[1])
    Dataset(dataset.store.location)
    assert copies(tmp_path).keys() == set(shards[2:])
    age(tmp_path, cache.KEEP_S + 1)
    remote("other")
    assert not copies(tmp_path)


def test_a_damaged_download_is_not_kept(remote, tmp_path):
    dataset = remote()
    name = shard_file(dataset.column("shard")[0])
    dataset.store.write(name, dataset.store.read(name).replace(b"\xff", b"\xfe"))
    with pytest.raises(GaitluError, match="fails its checksum"):
        dataset[0]
    assert not copies(tmp_path)
