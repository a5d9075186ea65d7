import pytest
import torch

from gaitlu.training.embedding import embed
from gaitlu.training.launch import train
from gaitlu.training.recipes.cpu import VariantBatches, warp_templates
from gaitlu.training.trainer.checkpoint import load_encoder, read_checkpoint
from gaitlu.training.trainer.processes import World

SMALL = {
    "model": {"widths": [8, 8, 16], "embedding_width": 16},
    "batch": {"sequences": 8, "sequences_per_subject": 2, "frames": 9},
    "loop": {"steps": 40, "precision": "fp32"},
    "optimiser.warmup_steps": 0,
}


def test_it_learns_its_subjects_and_resumes_exactly(dataset, tmp_path):
    whole = train("cpu-casia-b", dataset, tmp_path / "whole", settings=SMALL, device="cpu")
    train("cpu-casia-b", dataset, tmp_path / "paused", settings=SMALL, steps=7, device="cpu")
    resumed = train("cpu-casia-b", dataset, tmp_path / "paused", settings=SMALL, device="cpu")
    torch.testing.assert_close(read_checkpoint(resumed).weights, read_checkpoint(whole).weights, atol=0, rtol=0)

    def separation(run):
        found = embed(load_encoder(run), dataset)
        points = torch.tensor(found.embeddings).flatten(1)
        distances, same = torch.cdist(points, points), torch.tensor(found.subject[:, None] == found.subject)
        return distances[~same].mean() - distances[same].mean()

    untrained = train("cpu-casia-b", dataset, tmp_path / "untrained", settings=SMALL, steps=0, device="cpu")
    assert separation(whole) > separation(untrained) + 1


def test_each_variant_of_a_subject_has_one_label_and_one_shape():
    subjects = torch.tensor([3, 3, 0, 0, 1, 1])
    batches = VariantBatches(lambda step: {"labels": subjects}, variants=5, seed=0, world=World())
    seen = set()
    for batch in map(batches, range(60)):
        assert batch["labels"][::2].equal(batch["labels"][1::2])
        seen |= set(zip(subjects.tolist(), batch["labels"].tolist(), map(tuple, batch["shifts"].tolist())))
    assert len(seen) == len({label for _, label, _ in seen}) == len({(who, shape) for who, _, shape in seen}) == 15


def test_a_variant_moves_the_waist_and_keeps_the_height():
    rows = torch.arange(64.0)[:, None].expand(2, 1, 64, 44)
    same, moved = warp_templates(rows, torch.tensor([[0, 0], [0.07, 0]]), jitter=0)[:, 0, :, 20]
    torch.testing.assert_close(same, torch.arange(64.0), atol=1e-3, rtol=0)
    assert moved[[0, 32, 63]].tolist() == pytest.approx([0, 32 + 0.07 * 31.5, 63], abs=0.01)
