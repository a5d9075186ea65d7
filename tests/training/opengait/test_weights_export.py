import pytest
import torch
import yaml

from gaitlu.pipeline.errors import GaitluError
from gaitlu.training.launch import train
from gaitlu.training.opengait.export import export_checkpoint
from gaitlu.training.trainer.checkpoint import load_encoder

NARROW = {"widths": [8, 8, 8, 16], "embedding_width": 8}
QUICK = {"batch": {"sequences": 4, "sequences_per_subject": 2, "frames": 2}, "loop": {"steps": 1, "compile": False}}


@pytest.mark.parametrize(
    ("name", "model", "classes"),
    [
        ("gaitbase-casia-b", {"strides": [2, 2, 1, 1], "depths": [1, 2, 1, 1]}, 6),
        ("deepgaitv2-pretrain", {}, 1),
    ],
)
def test_an_export_reads_back_with_its_embeddings_and_provenance(name, model, classes, dataset, tmp_path):
    run = train(name, dataset, tmp_path / "run", settings=QUICK | {"model": NARROW | model})
    config = yaml.safe_load(export_checkpoint(run, tmp_path / "out", "gait3d").read_text())
    assert config["model_cfg"]["SeparateBNNecks"]["class_num"] == classes
    assert config["evaluator_cfg"]["eval_func"] == "evaluate_Gait3D"
    ours, back = load_encoder(run), load_encoder(config["evaluator_cfg"]["restore_hint"])
    clips = torch.rand(1, 3, 64, 44)
    torch.testing.assert_close(back(clips), ours(clips))
    assert back.provenance == ours.provenance
    with pytest.raises(GaitluError, match="already exists"):
        export_checkpoint(run, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gofn-small", "not the model of"), ("gaitssb-small", "stem_stride=1"), ("deepgaitv2-casia-b", "model.strides=")],
)
def test_a_model_that_opengait_cannot_build_is_refused(name, cause, tiny, dataset, tmp_path):
    run = train(name, dataset, tmp_path / "run", settings=tiny(name), steps=0)
    with pytest.raises(GaitluError, match=cause):
        export_checkpoint(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()
