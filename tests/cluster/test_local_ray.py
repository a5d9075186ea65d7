"""Builds on a real local Ray: what they open, and how they survive."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from processes import Build, busy_workers, wait_for
from support import invoke

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def is_loopback(text):
    address = ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def sequences_in(folder):
    try:
        return len(Dataset(folder))
    except GaitluError:
        return 0


def works(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


def test_a_local_build_stays_on_loopback_and_ignores_the_users_modules(tmp_path, videos, contents, expected):
    for name in ("pipeline", "training", "lap", "av"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the user\\'s own module was imported')")
    prefix = []
    if works("unshare", "-rn", "ip", "link", "set", "lo", "up"):  # if this test fails, it still reaches nobody
        prefix += ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if traced := works("strace", "-f", "--seccomp-bpf", "-e", "trace=bind", "true"):
        prefix += ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto", "-s", "0", "-o", "calls"]
    (tmp_path / "home").mkdir()
    addresses, libraries = set(), set()

    def watch():
        for process in build.family():
            with suppress(psutil.Error, OSError):
                addresses.update(
                    end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end
                )
                libraries.update(re.findall(r"/(lib\w+)", Path(f"/proc/{process.pid}/maps").read_text()))
        time.sleep(0.5)
        return build.process.poll() is not None

    with Build(tmp_path, videos.one, "--workers", 1, env={"HOME": str(tmp_path / "home")}, prefix=prefix) as build:
        wait_for(watch)
        assert build.finish() == 0
        assert build.family() == []
    if traced:
        addresses.update(re.findall(r'(?:inet_addr\(|AF_INET6, )"(.*?)"', (tmp_path / "calls").read_text()))
    assert addresses and all(map(is_loopback, addresses)), addresses
    assert "libavcodec" in libraries and not any(name.startswith("libtorch") for name in libraries)
    assert not (tmp_path / "home/.ray").exists()
    assert contents(tmp_path / "dataset") == expected(videos.one)


def test_workers_that_die_or_hang_are_replaced_and_their_number_changes_nothing(
    tmp_path, videos, site, contents, expected
):
    go_on = threading.Event()
    held_up = site.serve("last.mp4", lambda: go_on.wait() and videos.one.read_bytes())
    secret_link = held_up.replace("//", "//me:hunter2@")
    settings = ["video.span_s=6", "workers.stall_s=5", "workers.attempts=50", "fetch.timeout_s=600"]
    arguments = [videos.three, videos.pair, secret_link, "--workers", 3, *(f"--set={line}" for line in settings)]
    try:
        with Build(tmp_path, *arguments) as build:
            build.until(lambda: busy_workers(build.family()))[0].suspend()
            build.until(lambda: busy_workers(build.family()))[0].kill()
            second = invoke("build", videos.one, "-o", tmp_path / "dataset", "--preset", "static-camera")
            assert second.exit_code == 1 and "another gaitlu command" in second.stderr
            raylet = next(process for process in build.family() if process.name() == "raylet")
            logs = Path(next(word for word in raylet.cmdline() if word.startswith("--log_dir=")).partition("=")[2])
            go_on.set()
            seen = set()

            def read_logs():
                with suppress(OSError):
                    seen.update(path.read_bytes() for path in logs.rglob("*") if path.is_file())
                time.sleep(0.5)
                return build.process.poll() is not None

            wait_for(read_logs)
            assert build.finish() == 0
            assert build.family() == [] and not logs.exists()
    finally:
        go_on.set()
    said = build.log.read_text()
    assert "the worker hung" in said and "died; trying again" in said
    assert seen and not any(b"hunter2" in content or b"last.mp4" in content for content in seen)
    assert contents(tmp_path / "dataset") == expected(videos.three, videos.pair, videos.one, span_s=6)


def test_a_build_that_is_killed_or_stopped_resumes_to_the_same_sequences(tmp_path, videos, site, contents, expected):
    go_on, chance, dataset = threading.Event(), random.Random(0), tmp_path / "dataset"
    links = [
        site.serve("three.mp4", videos.three.read_bytes()),
        site.serve("last.mp4", lambda: go_on.wait() and videos.other.read_bytes()),  # keeps each run from finishing
    ]
    settings = ["--set=video.span_s=6", "--set=commit.every_s=0", "--set=fetch.timeout_s=600"]
    arguments = [*links, videos.pair, videos.one, "--workers", 1, *settings]
    try:
        for number in (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
            before, asked = sequences_in(dataset), site.asked["last.mp4"]
            with Build(tmp_path, *arguments) as build:
                build.until(lambda asked=asked: site.asked["last.mp4"] > asked)
                if number == signal.SIGTERM:  # this one comes while Ray starts
                    build.until(lambda: any(process.name() == "raylet" for process in build.family()))
                else:
                    everything = len(expected(videos.three, videos.pair, videos.one, span_s=6))
                    build.until(lambda before=before, most=everything: sequences_in(dataset) >= min(before + 1, most))
                time.sleep(chance.uniform(0, 0.3))
                if number == signal.SIGINT:
                    os.killpg(build.process.pid, number)  # as a terminal does
                else:
                    build.process.send_signal(number)
                status = build.finish()
                if number != signal.SIGKILL:
                    assert status == 1 and build.log.read_text().splitlines()[-1].startswith("Error: Stopped")
                    assert "Traceback" not in build.log.read_text()
                    assert not (tmp_path / "dataset.ledger/downloads").exists()
                wait_for(lambda: not build.family())
    finally:
        go_on.set()
    (tmp_path / "dataset.ledger/downloads/crashed").mkdir(parents=True)
    with Build(tmp_path, *arguments) as build:
        assert build.finish() == 0
    assert contents(dataset) == expected(videos.three, videos.other, videos.pair, videos.one, span_s=6)
    assert invoke("verify", dataset).exit_code == 0
    assert sorted(path.name for path in (tmp_path / "dataset.ledger").iterdir()) == ["ledger.sqlite", "lock"]
