"""Real Ray nodes build to a real S3-compatible server, all on loopback."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import requests

from gaitlu.ledger.database import has_ledger
from gaitlu.pipeline.format.store import Store
from processes import Build, busy_workers, wait_for
from support import invoke, run

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("weed"), reason="needs Linux, and seaweedfs' `weed` on PATH"
)


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    s3fs = pytest.importorskip("s3fs")
    names = [f"{service}.port{kind}" for service in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names))))
    endpoint, folder = f"http://127.0.0.1:{ports['s3.port']}", tmp_path / "weed"
    folder.mkdir()
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secrets.token_hex(16))
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    options = ["-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]
    options += ["-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16", "-volume.max=64", "-volume.minFreeSpace=0"]
    options += ["-dir=.", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.electionTimeout=1s"]
    with (folder / "log").open("w") as log:
        command = ["weed", "server", *options, *(f"-{name}={port}" for name, port in ports.items())]
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def is_ready():
        with suppress(OSError):
            return requests.get(f"{endpoint}/status", timeout=10).ok

    try:
        wait_for(is_ready, server)
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().mkdir("walks")
        assert {link.laddr.ip for link in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
        yield "s3://walks"
    finally:
        server.kill()
        server.wait()
        s3fs.S3FileSystem.clear_instance_cache()
        for port in ports.values():  # seaweedfs puts these outside its folder
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()


@pytest.fixture
def cluster(tmp_path):
    """Its nodes get none of the storage's credentials."""
    ray = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | ray
    (tmp_path / "nodes").mkdir()
    environment["TMPDIR"] = str(tmp_path / "nodes")
    command = [sys.executable, "-P", Path(__file__).with_name("ray_nodes.py")]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        about = json.loads(program.stdout.readline())
        yield about["address"], [psutil.Process(pid) for pid in about["raylets"]], ray


def test_two_nodes_build_to_s3_one_dies_and_train_reads_it(tmp_path, bucket, cluster, videos, site, contents, expected):
    address, raylets, ray = cluster
    dataset, go_on = f"{bucket}/dataset", threading.Event()
    common = ["--ray-address", address, "-o", dataset, "--set=video.span_s=6", "--set=commit.every_s=0"]
    with Build(tmp_path, videos.one, *common, "--workers", 3, env=ray) as build:
        assert build.finish() == 1
        assert "at most 2 CPUs and 0 GPUs, with room for 2" in build.log.read_text()

    held_up = site.serve("three.mp4", lambda: go_on.wait() and videos.three.read_bytes())
    Store(bucket).write("footage/pair.mp4", videos.pair.read_bytes())
    inputs = [videos.one, f"{bucket}/footage/pair.mp4", held_up, "--set=fetch.timeout_s=600"]
    try:
        with Build(tmp_path, *inputs, *common, env=ray) as build:
            build.until(lambda: Store(dataset).sizes("shards"))
            go_on.set()
            doomed = build.until(lambda: [raylet for raylet in raylets if busy_workers(raylet.children(True))])[0]
            assert list((tmp_path / "nodes").glob("gaitlu-videos-*"))
            for process in [*doomed.children(recursive=True), doomed]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            assert build.finish() == 0
    finally:
        go_on.set()
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    wait_for(lambda: not list((tmp_path / "nodes").glob("gaitlu-videos-*")))
    assert contents(dataset) == expected(videos.one, videos.pair, videos.three, span_s=6)
    assert has_ledger(Store(dataset))
    again = invoke("build", *inputs[:3], "-o", dataset, "--preset=static-camera", "--set=video.span_s=6")
    assert "3 of 3 inputs were already built" in again.stdout

    trained = run("train", "gaitssb-small-pretrain", "--data", dataset, "-o", tmp_path / "run", "--steps", 1)
    assert trained.returncode == 0, trained.stderr
    assert json.loads((tmp_path / "run/log.jsonl").read_text().splitlines()[-1])["loss"] > 0
