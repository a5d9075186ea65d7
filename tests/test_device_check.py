"""The GPU check goes on past a part that fails or hangs, and its timed worker builds."""

import importlib.util
import pickle
import threading

from footage import MODELS, encode, smooth_image
from gaitlu.pipeline.models.bundle import prepare_models
from support import ROOT, needs_shared

PARTS = """
import json, sys, time
name, folder = sys.argv[1:]
with open(f"{folder}/{name}.jsonl", "w") as report:
    print(json.dumps([name, "1 | 2"]), file=report)
if name == "hangs":
    time.sleep(600)
if name == "raises":
    raise MemoryError("the card is full")
"""


def test_the_table_has_every_row_and_the_cause_of_each_failure(tmp_path):
    spec = importlib.util.spec_from_file_location("device", ROOT / "benchmarks/device.py")
    device = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(device)
    assert sum(device.LIMITS_S.values()) < 8 * 60
    (tmp_path / "device_parts.py").write_text(PARTS)
    device.HERE, device.LIMITS_S = tmp_path, {"hangs": 0.3, "raises": 60, "works": 60}
    assert not device.check(list(device.LIMITS_S), tmp_path, tmp_path / "out")
    lines = (tmp_path / "out/device.md").read_text().splitlines()
    assert lines[-4].startswith("| `hangs` | FAILED, stopped after")
    assert lines[-3:] == [
        r"| raises | 1 \| 2 |",
        "| `raises` | FAILED, exit status 1: MemoryError: the card is full |",
        r"| works | 1 \| 2 |",
    ]
    assert device.check(["works"], tmp_path, tmp_path / "out")


@needs_shared
def test_the_timed_worker_reads_every_frame_of_the_looped_clip(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    parts = importlib.import_module("device_parts")
    (tmp_path / "models").symlink_to(MODELS)
    (tmp_path / "segmenter.pickle").write_bytes(pickle.dumps(prepare_models(parts.SETTINGS, MODELS, "cuda").segmenter))

    def without_b_frames(stream):
        stream.codec_context.max_b_frames = 0

    encode(tmp_path / "clip.mp4", [smooth_image(seed) for seed in range(3)], prepare=without_b_frames)
    videos = [parts.looped_clip(tmp_path, frames) for frames in (2, 7)]
    frames, seconds, _ = parts._work(tmp_path, videos, False, threading.Barrier(1))
    assert frames == 7 and seconds > 0
