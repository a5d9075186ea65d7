"""A worker's loaded models."""

from types import SimpleNamespace

import numpy as np
import pytest

from footage import MODELS
from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.models import network
from gaitlu.pipeline.models.bundle import Models, prepare_models
from gaitlu.pipeline.models.network import CpuNetwork, Graph
from gaitlu.pipeline.process import process_span
from gaitlu.pipeline.video.spans import Span
from support import SHARED, needs_shared


@needs_shared
def test_warming_up_raises_what_a_model_would_raise_in_every_video(monkeypatch):
    def fail(network, crops):
        raise RuntimeError("no kernel for this processor")

    models = Models(prepare_models(BuildSettings(), MODELS))
    monkeypatch.setattr(CpuNetwork, "__call__", fail)
    with pytest.raises(RuntimeError, match="no kernel"):
        models.warm_up()


@needs_shared
def test_a_build_reuses_what_warming_up_compiled(monkeypatch, tmp_path):
    compiled, model_for = [], Graph.model
    monkeypatch.setattr(Graph, "model", lambda graph, canvas: compiled.append(canvas) or model_for(graph, canvas))
    monkeypatch.setattr(network, "cache_folder", lambda: tmp_path)
    models = Models(prepare_models(BuildSettings(), MODELS), threads=3)
    models.warm_up()
    process_span(SHARED / "footage/MOT16-11a/video.mp4", Span(end_s=0.4), models, BuildSettings(), lambda walk: None)
    assert sorted(compiled) == [(112, 224), (640, 352)]


def scaling(factor):
    import openvino
    import openvino.opset13 as ops

    image = ops.parameter([1, -1, -1, 3], openvino.Type.f32)
    return Graph.of(openvino.Model([ops.multiply(image, np.float32(factor))], [image]), False, [0] * 3, [1] * 3)


def white(side):
    return [SimpleNamespace(canvas=(side, side), draw=lambda: np.full((side, side, 3), 255, np.uint8))]


def test_a_compiled_model_is_kept_for_its_own_weights_and_canvas_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(network, "cache_folder", lambda: tmp_path)
    graphs = {factor: scaling(factor) for factor in (2, 4)}
    for run in ("compiles", "loads"):
        for factor, side in ((2, 8), (4, 8), (2, 4)):
            (output,) = CpuNetwork(graphs[factor])(white(side))
            np.testing.assert_allclose(output, np.full((1, side, side, 3), factor), 0.01, err_msg=run)
        monkeypatch.setattr(Graph, "model", None)


@pytest.mark.parametrize("fault", ["empty", "cut short", "no folder"])
def test_a_model_runs_whatever_became_of_its_compiled_file(monkeypatch, tmp_path, fault):
    monkeypatch.setattr(network, "cache_folder", lambda: tmp_path)
    graph = scaling(2)
    CpuNetwork(graph)(white(8))
    (file,) = (tmp_path / "compiled").iterdir()
    file.write_bytes(file.read_bytes()[: -40 if fault == "cut short" else 0])
    if fault == "no folder":
        monkeypatch.setattr(network, "cache_folder", lambda: file)
    assert CpuNetwork(graph)(white(8))[0].mean() == pytest.approx(2, 0.01)
