"""The GPU runtime: its crops, the work that it gives a GPU, and that it runs in a Ray actor without OpenVINO."""

import sys
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pytest
import ray
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from devices import DEVICE, fake_cuda, move_to_fake_cuda, work_by_batch_size
from footage import MODELS, picture_of, smooth_image
from gaitlu.cluster.local_ray import local_ray
from gaitlu.cluster.tasks import SpanRequest, VideoFile
from gaitlu.cluster.worker import Worker
from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.models import torch_network
from gaitlu.pipeline.models.bundle import prepare_models
from gaitlu.pipeline.models.torch_network import TorchNetwork, draw_crops
from gaitlu.pipeline.video.decode import probe
from gaitlu.pipeline.video.picture import Crop
from gaitlu.pipeline.video.spans import Span
from support import SHARED, needs_shared


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(-20, 100), st.floats(-20, 70), st.floats(8, 60), st.floats(8, 60), st.booleans(), st.booleans())
def test_crops_cut_by_torch_equal_those_cut_by_opencv(left, top, width, height, stretch, turned):
    """Regions reach outside their pictures too, and the pictures differ in size."""
    pictures = [picture_of(smooth_image(0)), picture_of(smooth_image(1, 120, 90))]
    if turned:
        pictures[1].to_stored = np.array([[0, -1 / 90, 1], [1 / 120, 0, 0]])
    region = np.array([left, top, left + width, top + height])
    crops = [
        Crop.fitted(pictures[n], area, (32, 48), stretch) for n, area in [(0, region), (0, region / 2), (1, region)]
    ]
    crops[1] = replace(crops[1], greyed=((0, 0, 9, 30), (20, 11, 27, 48)))
    drawn = draw_crops(crops, DEVICE).permute(0, 2, 3, 1).cpu().numpy()
    assert np.abs(drawn - [crop.draw() for crop in crops]).max() < 3


@needs_shared
@pytest.mark.parametrize(
    ("changes", "crop_size"),
    [({}, (112, 224)), ({"detect.model": "yolo11n-seg.pt", "segment.model": "pp_humanseg_portrait.onnx"}, (192, 192))],
    ids=["default", "others"],
)
def test_a_batch_of_any_size_takes_the_same_launches_and_never_waits(changes, crop_size, monkeypatch):
    bundle, networks = prepare_models(BuildSettings().changed(changes), MODELS, "cuda"), []
    monkeypatch.setattr(torch_network, "TorchNetwork", lambda *arguments: networks.append(TorchNetwork(*arguments)))
    mode = fake_cuda()
    monkeypatch.setattr(torch_network, "on_device", lambda network, _: move_to_fake_cuda(network, mode))
    torch_network.load_detector(bundle.detector, "cuda")
    with mode:
        bundle.segmenter.load("cuda")
        cases = [((640, 384), torch.float32), (crop_size, torch.float16)]  # Ultralytics decodes its boxes in fp32
        for network, (canvas, dtype) in zip(networks, cases, strict=True):
            _, few, many = work_by_batch_size(network, canvas, dtype)  # a detector's first batch also makes its anchors
            assert few == many and many["uploads"] == 3 and many["waits"] == 0 < many["launches"]


@needs_shared
def test_a_ray_actor_builds_with_torch_and_never_imports_openvino():
    build, video = BuildSettings(), SHARED / "footage/davis-lucia/video.mp4"
    request = SpanRequest(VideoFile(video, "", probe(video, build.video), False), Span(end_s=1.5))
    gpus = int(DEVICE == "cuda")
    with local_ray(cpus=1, gpus=gpus):
        actor = ray.remote(Worker).options(num_gpus=gpus).remote()
        loaded = actor.load.remote(prepare_models(build, MODELS, "cuda"), DEVICE, False, 2, version("gaitlu"))
        assert ray.get(loaded, timeout=300) is None
        result = ray.get(actor.run.remote(request, video), timeout=300)
        modules = ray.get(actor.__ray_call__.remote(lambda _: set(sys.modules)))
    (walk,) = result.walks
    assert len(walk.sequence.unpack().silhouettes) >= 30
    assert "torch" in modules and "openvino" not in modules
