"""The parts of the GPU check. device.py runs each as `python device_parts.py PART FOLDER`, on the unpacked pack."""

import importlib
import json
import multiprocessing
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch

from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.hardware import usable_cores
from gaitlu.pipeline.models.bundle import ModelBundle, Models
from gaitlu.pipeline.models.sam import CANVAS, SamCheckpoint
from gaitlu.pipeline.models.segmenters import PreparedSam
from gaitlu.pipeline.process import Walk, process_span
from gaitlu.pipeline.stages.boxes import ious
from gaitlu.pipeline.video.decode import VideoReader
from gaitlu.pipeline.video.spans import Span
from gaitlu.pipeline.view import ViewTagger

Rows = Iterator[tuple[str, str]]
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
SETTINGS = BuildSettings()
MIN_IOU, MIN_SHARE_KEPT = 0.93, 0.85
WARM_UP_FRAMES, TIMED_FRAMES = (90, 600) if ON_GPU else (2, 12)
WORKERS = min(usable_cores(), 8)  # as many as a build gives one GPU


def kept(models: Models, video: Path) -> dict[str, np.ndarray]:
    """The time, box and silhouette of every person-frame that a build keeps."""
    walks: list[Walk] = []
    process_span(video, Span(), models, SETTINGS, walks.append)
    if not walks:
        sys.exit("the build kept nobody")
    return {
        "times_s": np.concatenate([walk.times_s for walk in walks]),
        "boxes": np.concatenate([walk.boxes for walk in walks]),
        "silhouettes": np.concatenate([walk.sequence.unpack().silhouettes > 0 for walk in walks]),
    }


def packed_bundle(folder: Path) -> ModelBundle:
    segmenter = pickle.loads((folder / "segmenter.pickle").read_bytes())
    return ModelBundle(SETTINGS, ViewTagger.load().content, {}, (folder / "models/yolov8n.pt").read_bytes(), segmenter)


def looped_clip(folder: Path, frames: int) -> Path:
    """The clip, over and over. It has no B-frames, so its packets are in the order of their times."""
    path = folder / f"loop-{frames}.mp4"
    with av.open(str(folder / "clip.mp4")) as source, av.open(str(path), "w") as target:
        clip = source.streams.video[0]
        stream = target.add_stream_from_template(clip)
        packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(clip) if packet.size]
        for number, (content, is_keyframe) in enumerate(islice(cycle(packets), frames)):
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.is_keyframe = stream, 1 / clip.average_rate, is_keyframe
            packet.pts = packet.dts = number
            target.mux(packet)
    return path


def agreement(folder: Path) -> Rows:
    name = torch.cuda.get_device_name() if ON_GPU else "no GPU, so the times below mean nothing"
    yield "Machine", f"{name}; {usable_cores()} cores; torch {torch.__version__}"
    models = Models(packed_bundle(folder), DEVICE, threads=2)
    models.warm_up()
    ours, theirs = kept(models, folder / "clip.mp4"), dict(np.load(folder / "reference.npz"))
    overlap = ious(theirs["boxes"], ours["boxes"]) * np.isclose(theirs["times_s"][:, None], ours["times_s"])
    matched = overlap.max(axis=1) > 0.7
    first, second = theirs["silhouettes"][matched], ours["silhouettes"][overlap.argmax(axis=1)[matched]]
    iou = np.mean((first & second).sum(axis=(1, 2)) / (first | second).sum(axis=(1, 2)))
    yield "Silhouettes against the CPU's", f"IoU {iou:.3f}; {matched.mean():.0%} of its {len(matched)} are kept too"
    if not (iou >= MIN_IOU and matched.mean() >= MIN_SHARE_KEPT):
        sys.exit(f"they should have an IoU of {MIN_IOU}, with {MIN_SHARE_KEPT:.0%} kept")


def yardstick(folder: Path) -> Rows:
    """A stock onnxruntime segments on the CPU, which would flatter us. So ratios take its segmenter to cost nothing."""
    sys.path.insert(0, str(folder / "tools"))
    script = importlib.import_module("baseline_build")
    run, segmenting_s = script.onnxruntime.InferenceSession.run, list[float]()

    def timed_run(*arguments: Any) -> Any:
        started_s = time.perf_counter()
        outputs = run(*arguments)
        segmenting_s.append(time.perf_counter() - started_s)
        return outputs

    script.onnxruntime.InferenceSession.run = timed_run
    for frames in (WARM_UP_FRAMES, TIMED_FRAMES // 2):
        sys.argv[1:] = str(folder / "y"), str(looped_clip(folder, frames))
        segmenting_s.clear()
        started_s = time.perf_counter()
        script.main()
        seconds = time.perf_counter() - started_s
    rate = frames / (seconds - sum(segmenting_s))
    (folder / "yardstick.txt").write_text(str(rate))
    yield "Building: the yardstick", f"{frames / seconds:.1f} frames/s, and {rate:.1f} if its segmenter took no time"


def _work(folder: Path, videos: list[Path], nvdec: bool, together: Any) -> tuple[int, float, int]:
    """One worker's frames, seconds and peak bytes on the GPU, for the second video."""
    try:
        models = Models(packed_bundle(folder), DEVICE, usable_cores() // WORKERS, nvdec)
        process_span(videos[0], Span(), models, SETTINGS, lambda walk: None)
    finally:
        together.wait()  # after a failure too, so that the others do not wait for ever
    started_s = time.perf_counter()
    frames = sum(process_span(videos[1], Span(), models, SETTINGS, lambda walk: None).funnel["frames"].values())
    return frames, time.perf_counter() - started_s, torch.cuda.max_memory_reserved() if ON_GPU else 0


def build(folder: Path, nvdec: bool) -> Rows:
    what = f"Building: {WORKERS} worker(s), {'NVDEC' if nvdec else 'software decoding'}"
    videos = [looped_clip(folder, frames) for frames in (WARM_UP_FRAMES, TIMED_FRAMES)]
    if nvdec:
        reader = VideoReader(videos[0], SETTINGS.video, nvdec=True)
        if not (list(reader.frames()) and reader.used_nvdec):  # a build would go on in software
            yield what, "unmeasured: FFmpeg cannot reach NVDEC here"
            return
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(WORKERS, spawn) as pool:
        work = partial(_work, folder, videos, nvdec, manager.Barrier(WORKERS))
        frames, seconds, peaks = zip(*(run.result() for run in [pool.submit(work) for _ in range(WORKERS)]))
    rate, theirs = sum(frames) / max(seconds), folder / "yardstick.txt"
    ratio = f", **{rate / float(theirs.read_text()):.1f}x** (target 10x)" if theirs.exists() else ""
    yield what, f"{rate:.1f} frames/s{ratio}; {max(peaks) / 1e9:.1f} GB of tensors a worker"


def segmenters(folder: Path) -> Rows:
    """One worker's calls, with cropping and reading the masks. Random weights take SAM as long as its own."""
    from transformers import Sam2Config, Sam2Model

    Sam2Model(Sam2Config()).save_pretrained(folder / "sam")  # the default sizes are those of tiny
    pose, reference = packed_bundle(folder).segmenter, np.load(folder / "reference.npz")
    picture = next(VideoReader(folder / "clip.mp4", SETTINGS.video).frames()).picture
    size, calls = (64, 10) if ON_GPU else (2, 1)
    people = [(picture, box) for box in np.random.default_rng(0).choice(reference["boxes"], size)]
    sam = PreparedSam(pose, SamCheckpoint.read(folder / "sam"), CANVAS)
    for name, prepared in (("mediapipe-lite", pose), ("sam2.1-tiny", sam)):
        segmenter = prepared.load(DEVICE)
        segmenter(people)
        started_s = time.perf_counter()
        for _ in range(calls):
            segmenter(people)
        ms = 1000 * (time.perf_counter() - started_s) / calls / size
        yield f"Segmenting with `{name}`, {size} at a time", f"{ms:.2f} ms a person"


def training(folder: Path, recipe: str) -> Rows:
    result = folder / f"{recipe}.json"
    options = ["--device", DEVICE, "--steps-only", "--only", recipe, "--json", result, *["--tiny"] * (not ON_GPU)]
    subprocess.run([sys.executable, Path(__file__).with_name("train.py"), *options], check=True)
    (row,) = json.loads(result.read_text())["rows"]
    for side, label in (("plain", "the plain loop"), ("gaitlu", "gaitlu")):
        if "error" not in row[side]:
            ratio = f", **{row['ratio']:.1f}x** (target 2x)" if side == "gaitlu" and row["ratio"] else ""
            peak = f"; {row[side]['peak_gb']:.0f} GB" if row[side]["peak_gb"] else ""
            yield f"`{recipe}`, {row['batch']}: {label}", f"{row[side]['steps_per_s']:.2f} steps/s{ratio}{peak}"
    if errors := [f"{side}: {row[side]['error']}" for side in ("plain", "gaitlu") if "error" in row[side]]:
        sys.exit(" ".join("; ".join(errors).split()))


PARTS: dict[str, Callable[[Path], Rows]] = {
    "agreement": agreement,
    "yardstick": yardstick,
    "build": partial(build, nvdec=False),
    "build-nvdec": partial(build, nvdec=True),
    "segmenters": segmenters,
    "gaitssb-pretrain": partial(training, recipe="gaitssb-pretrain"),
    "deepgaitv2-gait3d": partial(training, recipe="deepgaitv2-gait3d"),
}

if __name__ == "__main__":
    with Path(sys.argv[2], f"{sys.argv[1]}.jsonl").open("w") as report:
        for reported in PARTS[sys.argv[1]](Path(sys.argv[2])):
            print(json.dumps(reported), file=report, flush=True)
