"""The safeguards against real builds, from a loopback playlist to a sealed dataset."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.training.walkers import write_walkers_video
from support import invoke, run


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_rerun_rebuilds_damage_and_never_what_was_forgotten(tmp_path, server):
    write_walkers_video(tmp_path / "optout.mp4", walkers=1, seed=1)
    write_walkers_video(tmp_path / "street.mp4", walkers=3, seed=2)
    items = "".join(
        f'<item><enclosure url="{server}/{name}.mp4?token=SESAME"/></item>' for name in ("optout", "street")
    )
    (tmp_path / "feed.xml").write_text(f'<?xml version="1.0"?><rss><channel>{items}</channel></rss>')
    dataset = tmp_path / "dataset"

    def build(*more):
        return run("build", f"{server}/feed.xml", *more, "-o", dataset, "--preset", "static-camera", "--workers", 1)

    def walks():
        return {sequence.silhouettes.tobytes(): sequence.info.id for sequence in Dataset(dataset)}

    assert build().returncode == 0
    assert len(walks()) == 4
    assert "Removed 1 sequence " in invoke("forget", dataset, "--source", f"{server}/optout.mp4").stdout
    assert invoke("forget", dataset, "--sequence", min(walks().values())).exit_code == 0
    kept = walks().keys()
    ledger = (tmp_path / "dataset.ledger/ledger.sqlite").read_bytes()
    assert b"street" in ledger and b"optout" not in ledger and b"SESAME" not in ledger

    for shard in (dataset / "shards").iterdir():
        shard.write_bytes(shard.read_bytes()[:-1])
    assert invoke("verify", dataset).exit_code == 1
    rerun = build(tmp_path / "optout.mp4")  # the forgotten video under another name
    assert rerun.returncode == 0, rerun.stderr
    assert len(kept) == 2 and walks().keys() == kept

    assert invoke("seal", dataset, "--yes").exit_code == 0
    assert invoke("verify", dataset).exit_code == 0
    refused = invoke("build", tmp_path / "street.mp4", "-o", dataset, "--preset", "static-camera")
    assert refused.exit_code == 1 and "sealed" in refused.stderr
    assert walks().keys() == kept and not (tmp_path / "dataset.ledger").exists()
