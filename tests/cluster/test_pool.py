"""Sizing the pool, ordering the work, and carrying videos to other nodes."""

import socket
import threading
import warnings
from pathlib import Path

import pytest
import ray
import yaml

from gaitlu.building.schedule import Scheduler
from gaitlu.building.writer import DatasetWriter
from gaitlu.cluster import machines, pool, transfer, worker
from gaitlu.cluster.machines import Cluster, ThisMachine, WorkerSettings
from gaitlu.cluster.nodes import Nodes, node_types
from gaitlu.cluster.tasks import SpanRequest, VideoFile
from gaitlu.cluster.worker import WorkerFault, WorkerGone
from gaitlu.pipeline import hardware
from gaitlu.pipeline.config import PRESETS
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.models.bundle import Models, prepare_models
from gaitlu.pipeline.video.spans import Span
from processes import wait_for
from support import ROOT

HEAD, GPU_NODE = {"CPU": 0}, {"CPU": 4, "GPU": 1}


def test_a_request_that_can_never_be_met_gives_the_numbers():
    with pytest.raises(GaitluError, match="at most 8 CPUs and 0 GPUs"):
        Cluster(Nodes([{"CPU": 8}], []), "cuda", None, WorkerSettings())
    with pytest.raises(GaitluError, match=r"never run 41 worker.*40 CPUs and 10 GPUs, with room for 40"):
        Cluster(Nodes([HEAD], [(GPU_NODE, 10)]), "auto", 41, WorkerSettings())
    with pytest.raises(GaitluError, match="room for 0"):  # enough in all, but on no one node
        Cluster(Nodes([{"CPU": 4}] * 4, []), "cpu", None, WorkerSettings(cpus=8))


def test_the_pool_asks_for_more_than_fits_only_where_the_cluster_can_grow(monkeypatch):
    nodes = Nodes([HEAD], [(GPU_NODE, 10)])
    monkeypatch.setattr(machines, "nodes_up", lambda: nodes.up)
    growing = Cluster(nodes, "auto", None, WorkerSettings())
    assert growing.device == "cuda" and 0.99 < 4 * growing.request["GPU"] <= 1
    assert 0 < growing.limit(0) < growing.limit(6) < growing.limit(30) == 40
    nodes = Nodes([GPU_NODE, {"CPU": 2, "GPU": 1}, {"CPU": 16}], [])
    assert Cluster(nodes, "auto", None, WorkerSettings()).limit(6) == 6
    assert Cluster(nodes, "auto", None, WorkerSettings(per_gpu=3)).limit(5) == 5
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
    monkeypatch.setattr(machines, "usable_cores", lambda: 16)
    monkeypatch.setattr(machines, "usable_memory", lambda: 12e9)
    monkeypatch.setattr(machines, "usable_gpus", lambda: (0, None))
    laptop = ThisMachine("auto", None, WorkerSettings())
    assert (laptop.device, laptop.capacity(), laptop.threads(1), laptop.threads(8)) == ("cpu", 8, 16, 2)
    with pytest.raises(GaitluError, match="finds 0"):
        ThisMachine("cuda", None, WorkerSettings())
    with pytest.raises(GaitluError, match="this machine has 12 GB"):
        ThisMachine("cpu", 1000, WorkerSettings())
    monkeypatch.setattr(machines, "usable_gpus", lambda: (2, None))
    assert ThisMachine("auto", None, WorkerSettings()).capacity() == 4  # by memory
    monkeypatch.setattr(machines, "usable_memory", lambda: 128e9)
    assert ThisMachine("auto", None, WorkerSettings()).capacity() == 16
    assert ThisMachine("auto", None, WorkerSettings(per_gpu=3)).capacity() == 6
    assert ThisMachine("cuda", 8, WorkerSettings()).request["GPU"] == 0.25


def test_a_driver_too_old_for_torch_is_named_and_the_cpu_taken(build, videos, monkeypatch):
    import torch

    def too_old():
        warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(hardware, "_has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "is_available", too_old)
    result = build(videos.one, "--device", "auto")
    assert result.exit_code == 0 and "Device: cpu. The GPU cannot be used: The NVIDIA driver" in result.stderr
    assert "too old" in build(videos.one, "--device", "cuda").stderr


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
    monkeypatch.setattr(Scheduler, "_dispatch", lambda self: self._coming() or dispatch(self))
    build(videos.empty, videos.one, videos.three, "--workers", 1)
    assert [task.file.path for task in workers.tasks] == [videos.three, videos.one, videos.empty]


def test_workers_that_cannot_start_end_the_build_with_the_whole_traceback(build, workers, videos, monkeypatch):
    def broken_model(self):
        raise RuntimeError("no kernel image")

    monkeypatch.setattr(Models, "warm_up", broken_model)
    result = build(videos.one, videos.other, "--workers", 1)
    assert result.exit_code == 1 and workers.tasks == [] and workers.hired == 3
    assert "Workers cannot start: RuntimeError: no kernel image" in result.stderr and "in broken_model" in result.stderr


def test_an_error_on_every_video_stops_the_build_and_on_one_does_not(build, workers, videos, monkeypatch):
    def broken_stage(*_):
        raise RuntimeError("bad shape")

    names = [Path(f"{number}.mp4") for number in range(8)]
    for number, name in enumerate(names, 100):
        name.write_bytes(videos.empty.read_bytes() + bytes(number))
    monkeypatch.setattr(worker, "carry_out", broken_stage)
    result = build(*names, "--workers", 1)
    assert result.exit_code == 1 and len(workers.tasks) == 9
    assert "in broken_stage" in result.stderr.partition("Workers fail on every video")[2]
    result = build(names[0])
    assert "0.mp4: failed: given up after 3 attempts: RuntimeError: bad shape" in result.stderr
    assert "in broken_stage" in result.stderr and "every video" not in result.stderr


@pytest.fixture
def make_pool(workers):
    pipeline = PRESETS["static-camera"]
    machine = ThisMachine("cpu", 2, WorkerSettings())
    return lambda **settings: pool.Pool(machine, prepare_models(pipeline), WorkerSettings(**settings))


def loaded(workers, count):
    wait_for(lambda: workers.wait(0.01) or len(workers.idle()) == count)
    return workers.idle()


def test_no_room_for_a_worker_ends_the_build(make_pool):
    with pytest.raises(GaitluError, match="no room for a worker of 1 CPU"):
        make_pool(wait_s=1e-9).resize(2, 0)


def test_idle_workers_are_given_back_and_started_again(make_pool, monkeypatch):
    workers = make_pool()
    workers.resize(2, 0)
    loaded(workers, 2)
    monkeypatch.setattr(pool, "_IDLE_S", -1)
    for _ in range(2):
        workers.resize(0, 100)
        assert len(workers.workers) == 1
    workers.resize(5, 100)
    assert len(workers.workers) == 2
    workers.close()


def test_a_worker_that_died_idle_is_told_from_one_that_died_at_work(make_pool, workers, videos):
    def die(task):
        raise ray.exceptions.ActorDiedError

    both, workers.before = make_pool(), die
    both.resize(2, 0)
    first, second = loaded(both, 2)
    first.actor.dead = True
    for handle, kind in ((first, WorkerGone), (second, WorkerFault)):
        both.submit(handle, SpanRequest(VideoFile(videos.one, "", None, False), Span()))
        ((_, outcome),) = wait_for(lambda: both.wait(0.01))
        assert type(outcome) is kind
    assert both.workers == []


def test_a_slow_commit_holds_up_no_worker(build, workers, videos, monkeypatch, contents, expected):
    commit = DatasetWriter.commit

    def slow_commit(self):
        wait_for(lambda: len(workers.tasks) >= 3)
        commit(self)

    monkeypatch.setattr(DatasetWriter, "commit", slow_commit)
    assert build(videos.three, "--workers", 1, video__span_s=6, commit__every_s=0).exit_code == 0
    assert contents("dataset") == expected(videos.three, span_s=6)


def test_the_next_video_reaches_a_node_while_its_worker_is_busy(build, workers, videos, site, monkeypatch, tmp_path):
    (node := tmp_path / "node").mkdir()
    monkeypatch.setattr(transfer, "self_removing_folder", lambda _: node)
    originals = {path.read_bytes() for path in (videos.one, videos.other)}

    def check_copies(task):
        if len(workers.tasks) == 1:
            wait_for(lambda: {path.read_bytes() for path in node.glob("*/*")} == originals)
        else:  # the first video is done. The last copy goes with the cache, which test_transfer.py covers.
            wait_for(lambda: [path.name for path in node.iterdir()] == [task.file.fingerprint])

    workers.node, workers.before = lambda: "far away", check_copies
    assert build(*(site.serve(f"{len(each)}.mp4", each) for each in originals), "--workers", 1).exit_code == 0
    assert len(workers.tasks) == 2


def test_the_last_busy_worker_gets_the_cores_of_the_others(workers, videos, monkeypatch):
    monkeypatch.setattr(machines, "usable_cores", lambda: 6)
    both = pool.Pool(
        ThisMachine("cpu", 2, WorkerSettings()), prepare_models(PRESETS["static-camera"]), WorkerSettings()
    )
    ends = [threading.Event(), threading.Event()]
    workers.before = lambda task: ends[task.span.index].wait(120)
    both.resize(2, 0)
    handles = loaded(both, 2)
    try:
        for number, handle in enumerate(handles):
            both.submit(handle, SpanRequest(VideoFile(videos.empty, "", None, False), Span(number)))
        wait_for(lambda: both.wait(0.01) or [handle.actor.instance.threads for handle in handles] == [3, 3])
        ends[0].set()
        wait_for(lambda: both.wait(0.01) is not None and handles[1].actor.instance.threads == 6)
    finally:
        for end in ends:
            end.set()
        both.close()
