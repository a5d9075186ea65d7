"""Against values that OpenGait itself computed."""

import numpy as np
import pytest
import torch

from gaitlu.training.augment import AugmentSettings
from gaitlu.training.losses import info_nce, triplet_loss
from gaitlu.training.objectives import ContrastiveTask, FinetuneSettings, LossSettings
from gaitlu.training.opengait.export import export_checkpoint
from gaitlu.training.trainer.checkpoint import load_encoder
from support import SHARED, invoke, make_sequence, needs_shared, write_dataset

pytestmark = needs_shared
REFERENCE = SHARED / "opengait-reference"


@pytest.fixture(scope="module")
def reference():
    return dict(np.load(REFERENCE / "gaitssb.npz"))


@pytest.mark.parametrize(
    "model", ["GaitSSB_Pretrain", "GaitSSB_Finetune", "GaitBase", "DeepGaitV2_2d", "DeepGaitV2_p3d", "DeepGaitV2_3d"]
)
def test_embed_command_matches(model, reference, device, tmp_path):
    sequences = [make_sequence(clip, flow=False, id=f"{n:016}") for n, clip in enumerate(reference["clips_a"])]
    write_dataset(tmp_path / "data", sequences)
    options = ("--data", tmp_path / "data", "-o", tmp_path / "e.npz", "--device", device)
    result = invoke("embed", REFERENCE / f"{model}-tiny.pt", *options)
    assert result.exit_code == 0, result.stderr
    found = np.load(tmp_path / "e.npz")
    ssb_name = f"{model.removeprefix('GaitSSB_').lower()}_embeddings"
    expected = reference[ssb_name] if ssb_name in reference else np.load(REFERENCE / "baselines.npz")[model]
    np.testing.assert_allclose(found["embeddings"][found["id"].argsort()], expected, atol=1e-5)


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("*.pt")), ids=lambda path: path.stem)
def test_exporting_opengaits_own_weights_gives_them_back(path, tmp_path):
    export_checkpoint(path, tmp_path)
    exported, original = (torch.load(file)["model"] for file in (tmp_path / "checkpoint.pt", path))
    torch.testing.assert_close(exported, dict(original), rtol=0, atol=0)


def test_contrastive_loss_matches(reference):
    encoder = load_encoder(REFERENCE / "GaitSSB_Pretrain-tiny.pt").train()
    clips = torch.from_numpy(np.stack([reference["clips_a"], reference["clips_b"]]))
    with torch.no_grad():
        a, b = (encoder.projector(encoder.pool(view / 255)) for view in clips)
        directions = [info_nce(encoder.predictor(a), b), info_nce(encoder.predictor(b), a)]
        task = ContrastiveTask(encoder, AugmentSettings(spatial=False), LossSettings(), FinetuneSettings())
        both = task({"clips": clips, "labels": None})["loss"]
    np.testing.assert_allclose(directions, reference["pretrain_losses"], rtol=1e-4)
    assert both == pytest.approx(reference["pretrain_losses"].mean(), rel=1e-4)


def test_triplet_loss_matches(reference):
    per_part = triplet_loss(torch.from_numpy(reference["finetune_embeddings"]), torch.from_numpy(reference["labels"]))
    # OpenGait's distance from an anchor to itself is rounding noise, not zero.
    np.testing.assert_allclose(per_part, reference["triplet_loss_per_part"], atol=5e-4)
