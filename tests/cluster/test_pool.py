"""Sizing the pool, ordering the work, and carrying videos to other nodes."""

import socket
import threading
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
import yaml

from gaitlu.building.schedule import Scheduler
from gaitlu.building.settings import WorkerSettings
from gaitlu.cluster import machines, pool
from gaitlu.cluster.machines import Cluster, ThisMachine
from gaitlu.cluster.nodes import Nodes, node_types
from gaitlu.cluster.tasks import glimpse
from gaitlu.cluster.worker import Worker, WorkerFault
from gaitlu.pipeline.errors import GaitluError
from support import ROOT

HEAD, GPU_NODE = {"CPU": 0}, {"CPU": 4, "GPU": 1}


def test_a_request_that_can_never_be_met_gives_the_numbers():
    with pytest.raises(GaitluError, match="at most 8 CPUs and 0 GPUs"):
        Cluster(Nodes([{"CPU": 8}], []), "cuda", None, WorkerSettings())
    with pytest.raises(GaitluError, match=r"never run 31 worker.*40 CPUs and 10 GPUs, with room for 30"):
        Cluster(Nodes([HEAD], [(GPU_NODE, 10)]), "auto", 31, WorkerSettings())
    with pytest.raises(GaitluError, match="room for 0"):  # enough in all, but on no one node
        Cluster(Nodes([{"CPU": 4}] * 4, []), "cpu", None, WorkerSettings(cpus=8))


def test_the_pool_asks_for_more_than_fits_only_where_the_cluster_can_grow(monkeypatch):
    nodes = Nodes([HEAD], [(GPU_NODE, 10)])
    monkeypatch.setattr(machines, "nodes_up", lambda: nodes.up)
    growing = Cluster(nodes, "auto", None, WorkerSettings())
    assert growing.device == "cuda" and 0.99 < 3 * growing.request["GPU"] <= 1
    assert 0 < growing.limit(0) < growing.limit(6) < growing.limit(30) == 30
    nodes = Nodes([GPU_NODE, {"CPU": 2, "GPU": 1}, {"CPU": 16}], [])
    assert Cluster(nodes, "auto", None, WorkerSettings()).limit(5) == 5
    fixed = Cluster(nodes, "cpu", None, WorkerSettings())
    assert fixed.limit(22) == 22
    nodes.up.append({"CPU": 8})  # joined by hand
    assert fixed.limit(22) == 30


def test_the_shipped_cluster_gets_gpu_workers_before_any_is_up(monkeypatch):
    monkeypatch.setattr(machines, "nodes_up", lambda: [HEAD])
    config = yaml.safe_load((ROOT / "ray_cluster.yaml").read_text())
    nodes = Nodes([HEAD], node_types(config))
    assert nodes.total("GPU") == config["max_workers"]
    assert Cluster(nodes, "auto", None, WorkerSettings()).device == "cuda"
    assert Cluster(Nodes([HEAD], None), "cuda", 500, WorkerSettings()).limit(0) == 500  # unknown limits refuse nothing


def test_this_machine_is_sized_by_cores_memory_and_gpus(monkeypatch):
    monkeypatch.setattr(machines, "_usable_cores", lambda: 16)
    monkeypatch.setattr(machines, "_usable_memory", lambda: 12e9)
    monkeypatch.setattr(machines, "_cuda_gpus", lambda: 0)
    laptop = ThisMachine("auto", None, WorkerSettings())
    assert (laptop.device, laptop.capacity(), laptop.threads(1), laptop.threads(8)) == ("cpu", 8, 16, 4)
    with pytest.raises(GaitluError, match="finds 0"):
        ThisMachine("cuda", None, WorkerSettings())
    with pytest.raises(GaitluError, match="this machine has 12 GB"):
        ThisMachine("cpu", 1000, WorkerSettings())
    monkeypatch.setattr(machines, "_cuda_gpus", lambda: 2)
    assert ThisMachine("auto", None, WorkerSettings()).capacity() == 6
    assert ThisMachine("cuda", 8, WorkerSettings()).request["GPU"] == 0.25


def test_an_address_where_nothing_listens_fails_at_once(build, videos):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = build(videos.one, "--ray-address", f"127.0.0.1:{unused.getsockname()[1]}")
    assert result.exit_code == 1 and "No Ray cluster answers" in result.stderr


def test_a_short_video_gets_one_worker_and_a_long_one_gets_them_all(build, workers, videos, contents, expected):
    build(videos.one, "--workers", 3, "-o", "short")
    assert workers.hired == 1
    together = threading.Barrier(3)
    workers.before = lambda task: task.span.index < 3 and together.wait(120)
    assert build(videos.three, "--workers", 3, video__span_s=6).exit_code == 0
    assert contents("dataset") == expected(videos.three, span_s=6)


def test_the_costliest_waiting_video_goes_first(build, workers, videos, monkeypatch):
    dispatch = Scheduler._dispatch
    monkeypatch.setattr(Scheduler, "_dispatch", lambda self: self.intake.remaining or dispatch(self))
    build(videos.empty, videos.one, videos.three, "--workers", 1)
    assert [task.file.path for task in workers.tasks] == [videos.three, videos.one, videos.empty]


def stand_in_pool(start, **settings):
    runner, events = SimpleNamespace(start=start, kill=lambda: None), SimpleQueue()
    return pool.Pool(
        ThisMachine("cpu", 2, WorkerSettings()), lambda _: runner, WorkerSettings(**settings), events
    ), events


def test_workers_that_cannot_start_or_find_no_room_end_the_build():
    def fail():
        raise WorkerFault("No module named 'gaitlu'")

    broken, events = stand_in_pool(fail)
    with pytest.raises(GaitluError, match="Workers cannot start: No module named 'gaitlu'"):
        for _ in range(20):
            broken.resize(2, 0)
            events.get()()
    room = threading.Event()
    waiting, _ = stand_in_pool(room.wait, wait_s=1e-9)
    with pytest.raises(GaitluError, match="no room for a worker of 1 CPU"):
        waiting.resize(2, 0)
    room.set()


def test_idle_workers_are_given_back_and_hired_again(monkeypatch):
    workers, events = stand_in_pool(lambda: None)
    workers.resize(2, 0)
    events.get()(), events.get()()
    monkeypatch.setattr(pool, "_IDLE_S", -1)
    for _ in range(2):
        workers.resize(0, 100)
        assert len(workers.seats) == 1
    workers.resize(5, 100)
    assert len(workers.seats) == 2
    workers.close()


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="clusters run on Linux")
def test_a_worker_takes_a_copy_unless_it_sees_the_same_bytes(videos, tmp_path):
    first, second, content = Worker(), Worker(), videos.one.read_bytes()
    assert first.hold([videos.one], glimpse(videos.one)).read_bytes() == content
    assert first.hold([tmp_path / "absent.mp4", videos.other], glimpse(videos.one)) is None
    first.receive(content[:1000])
    copy = first.receive(content[1000:])
    shared = second.hold([copy], glimpse(videos.one))
    first.release()
    assert shared.read_bytes() == content
    assert shared.stat().st_nlink == 0  # nothing to clear up after a crash
    second.release()
