"""A worker's loaded models."""

import pytest

from footage import MODELS
from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.models.bundle import Models, prepare_models
from gaitlu.pipeline.models.network import CpuNetwork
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
def test_a_build_reuses_what_warming_up_compiled(monkeypatch):
    compiled, compile_for = [], CpuNetwork._compile

    def counted(network, canvas):
        compiled.append(canvas)
        return compile_for(network, canvas)

    monkeypatch.setattr(CpuNetwork, "_compile", counted)
    models = Models(prepare_models(BuildSettings(), MODELS))
    models.warm_up()
    assert sorted(compiled) == [(128, 256), (640, 384)]
    process_span(SHARED / "footage/MOT16-11a/video.mp4", Span(end_s=0.1), models, BuildSettings(), lambda walk: None)
    assert len(compiled) == len(set(compiled))
