"""The default preset on real footage and real weights."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from footage import MODELS, encode, load_models, mask_iou, walks_of
from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.models.network import CpuNetwork, openvino_core
from gaitlu.pipeline.models.segmenter_files import read_segmenter
from gaitlu.pipeline.stages.boxes import ious
from gaitlu.pipeline.stages.detect import DetectSettings
from gaitlu.pipeline.stages.segment import Segmenter, SegmentSettings
from gaitlu.pipeline.video.decode import VideoReader, VideoSettings
from gaitlu.pipeline.video.picture import PAD_GREY
from gaitlu.pipeline.video.spans import Span
from support import ROOT, SHARED, needs_shared, run

pytestmark = needs_shared
CAMPUS = SHARED / "footage/TUD-Campus/video.mp4"


def campus_picture():
    return next(VideoReader(CAMPUS, VideoSettings()).frames(1.0)).picture


def models_with(changes, runtime="cpu"):
    return load_models(BuildSettings().changed(changes), runtime)


def test_an_altered_copy_of_the_footage_meets_its_scores_and_trains(tmp_path):
    """Mirrored, two frames later and re-encoded. The margins allow for the detector's precision on any processor."""
    command = [sys.executable, ROOT / "benchmarks/quality.py", "altered", "--material", SHARED, "--keep", tmp_path]
    scores, tmp_path = json.loads(subprocess.check_output(command)), tmp_path / "altered"
    assert scores["yield"] >= 0.885 and scores["length"] >= 90 and scores["mask_iou"] >= 0.84, scores
    assert scores["occluded"] <= 0.02 and scores["standing"] <= 0.04 and scores["stray"] <= 0.012, scores
    assert scores["mixed"] <= 5 and scores["blobs"] <= 0.03, scores
    assert scores["broken"] == scores["repeated"] == 0, scores
    sheets = {path.stem for path in (tmp_path / "audit/dropped").iterdir()}
    assert sheets >= {"not-walking", "low-quality", "cut-by-the-border"}

    dataset = Dataset(tmp_path / "dataset")
    assert sum(dataset.store.sizes().values()) / dataset.frames.sum() <= 2000
    assert abs(np.average(dataset.column("quality"), weights=dataset.frames) - scores["street_iou"]) < 0.025
    on_body = []
    for sequence in dataset:
        columns, rows = sequence.skeletons[:, [5, 6, 11, 12], :2].astype(int).clip(0, 63).T  # shoulders and hips
        on_body.append(sequence.silhouettes[np.arange(len(sequence.skeletons)), rows, columns].mean() / 255)
    assert np.mean(on_body) > 0.95

    trained = run("train", "--steps", 30, "-o", "run", cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    losses = [line["loss"] for line in map(json.loads, (tmp_path / "run/log.jsonl").open()) if "loss" in line]
    assert losses[-1] < losses[0]


def test_a_lone_walker_keeps_every_pass_and_the_legs_take_turns():
    walks, _ = walks_of(SHARED / "kth/person09_walking_d1.mp4")
    assert len({walk.sequence.info.walker for walk in walks}) == 4
    longest = max(walks, key=lambda walk: len(walk.times_s)).sequence.unpack().skeletons
    lead = longest[:, 15, 0] - longest[:, 16, 0]
    ahead = np.sign(lead[abs(lead) > 8])
    stride_frames = np.diff(np.flatnonzero(np.diff(ahead, prepend=0, append=0)))
    assert len(stride_frames) >= 3 and stride_frames[1:-1].min() >= 5 and stride_frames.max() <= 16  # a step takes 14


@pytest.mark.parametrize("dissolve_frames", [0, 12])
def test_no_walker_spans_an_edit_between_two_people(tmp_path, dissolve_frames):
    first, second = (
        np.stack([frame.picture.rgb(frame.picture.bounds, 160, 120) for frame in reader.frames(0, 3.2)])
        for reader in (VideoReader(SHARED / f"kth/person{n:02}_walking_d1.mp4", VideoSettings()) for n in (2, 5))
    )
    share = ((np.arange(len(first)) - 38.5) / max(dissolve_frames, 1) + 0.5).clip(0, 1)[:, None, None, None]
    edited = encode(tmp_path / "edit.mp4", list((first * (1 - share) + second * share).astype(np.uint8)))
    walks, _ = walks_of(edited, changes={"filter.min_duration_s": 0.4})
    before, after = (
        {walk.sequence.info.walker for walk in walks if (side * (walk.times_s * 25 - 38.5) > dissolve_frames / 2).any()}
        for side in (-1, 1)
    )
    assert before and after and not before & after


def test_cars_are_nobody_and_people_at_a_table_do_not_walk():
    walks, (summary,) = walks_of(SHARED / "clips/car-detection.mp4")
    assert not walks and summary.nobody
    walks, (summary,) = walks_of(SHARED / "clips/one-by-one-person-detection.mp4", spans=[Span(1, 9, 17)])
    assert not walks and sum(map(summary.funnel["boxes"].get, ["not walking", "legs do not move"], [0, 0])) > 60


def test_the_gpu_code_on_cpu_tensors_agrees_with_the_cpu_path():
    video = SHARED / "footage/davis-lucia/video.mp4"
    (ours,), (theirs,) = (walks_of(video, runtime=runtime, threads=2)[0] for runtime in ("cuda", "cpu"))
    assert np.array_equal(ours.times_s, theirs.times_s)
    assert np.diag(ious(ours.boxes, theirs.boxes)).mean() > 0.97
    ours, theirs = ours.sequence.unpack(), theirs.sequence.unpack()
    assert mask_iou(ours.silhouettes, theirs.silhouettes) > 0.93
    assert np.median(np.abs(ours.skeletons - theirs.skeletons)) < 0.5


@pytest.mark.parametrize(("name", "runtime"), [("yolov8n", "cpu"), ("yolov8n", "cuda"), ("yolo11n-seg.pt", "cuda")])
def test_boxes_are_those_of_ultralytics(tmp_path, monkeypatch, name, runtime):
    picture = campus_picture()
    (ours,) = models_with({"detect.model": name}, runtime).detector([picture], DetectSettings(), min_height_px=8)
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    from ultralytics import YOLO

    model = YOLO((MODELS / name).with_suffix(".pt"))
    image = picture.rgb(picture.bounds, picture.width, picture.height)[..., ::-1].copy()
    theirs = model.predict(image, classes=[0], conf=0.6, verbose=False, device="cpu")[0].boxes.xyxy.numpy()
    assert len(theirs) >= 3 and ious(theirs, ours).max(axis=1).min() > 0.95


@pytest.mark.parametrize(("name", "int8"), [("lite", False), ("lite", True), ("full", True)])
def test_rewired_mediapipe_agrees_with_the_published_graph(name, int8):
    picture, path = campus_picture(), MODELS / f"pose_landmark_{name}.tflite"
    spec, graph = read_segmenter(path, SegmentSettings(), int8)
    assert (b"FakeQuantize" in graph.xml) == int8
    network, original = CpuNetwork(graph), openvino_core().compile_model(path, "CPU")
    left, top = (256 - np.array(spec.canvas)) // 2
    agreement, misses_px = [], []
    for box in models_with({}).detector([picture], DetectSettings(), 64)[0][:3, :4]:
        crop = Segmenter(spec, network)._crop(picture, box, np.empty((0, 4)))
        (logits,), (landmarks,), _ = network([crop])
        square = np.pad(crop.draw(), ((top, top), (left, left), (0, 0)), constant_values=PAD_GREY)
        outputs = original(square[None].astype(np.float32) / 255)
        theirs = outputs["Identity_2"][0, top:-top, left:-left, 0]
        agreement.append(mask_iou(cv2.resize(logits[0].astype(np.float32), spec.canvas), theirs))
        apart = landmarks[:, :2] + [left, top] - outputs["Identity"].reshape(39, 5)[:, :2]
        misses_px += np.hypot(*apart[list(spec.joints)].T).tolist()
    assert np.mean(agreement) > 0.9 and np.median(misses_px) < 4  # a silhouette's pixel is 3.2 of these


@pytest.mark.parametrize("name", ["mediapipe-full", "pp_humanseg_portrait.onnx"])
def test_other_segmenters_find_the_person_on_both_runtimes(name):
    picture, default = campus_picture(), models_with({})
    person = [(picture, default.detector([picture], DetectSettings(), 64)[0][0, :4])]
    cpu, torch = (models_with({"segment.model": name}, runtime).segmenter(person)[0] for runtime in ("cpu", "cuda"))
    assert mask_iou(cpu.mask, torch.mask) > 0.93
    areas = [(cut.mask > 0).sum() for cut in (cpu, default.segmenter(person)[0])]
    assert 0.7 < areas[0] / areas[1] < 1.4


def test_a_damaged_detector_is_named(tmp_path):
    (tmp_path / "mine.pt").write_bytes(b"not weights")
    with pytest.raises(GaitluError, match=r"Cannot use .*mine\.pt as a detector"):
        models_with({"detect.model": str(tmp_path / "mine.pt")})
