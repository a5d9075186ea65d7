"""Against values that OpenGait itself computed."""

import numpy as np
import pytest
import torch

from gaitlu.training.augment import AugmentSettings
from gaitlu.training.losses import info_nce, triplet_loss
from gaitlu.training.objectives import ContrastiveTask, FinetuneSettings, LossSettings
from gaitlu.training.trainer.checkpoint import load_encoder
from support import SHARED, invoke, make_sequence, needs_shared, write_dataset

pytestmark = needs_shared
REFERENCE = SHARED / "opengait-reference"


@pytest.fixture(scope="module")
def reference():
    return dict(np.load(REFERENCE / "gaitssb.npz"))


@pytest.mark.parametrize("stage", ["Pretrain", "Finetune"])
def test_embed_command_matches(stage, reference, tmp_path):
    sequences = [make_sequence(clip, flow=False, id=f"{n:016}") for n, clip in enumerate(reference["clips_a"])]
    write_dataset(tmp_path / "data", sequences)
    result = invoke(
        "embed", REFERENCE / f"GaitSSB_{stage}-tiny.pt", "--data", tmp_path / "data", "-o", tmp_path / "e.npz"
    )
    assert result.exit_code == 0, result.stderr
    found = np.load(tmp_path / "e.npz")
    in_order = found["embeddings"][found["id"].argsort()]
    np.testing.assert_allclose(in_order, reference[f"{stage.lower()}_embeddings"], atol=1e-5)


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
