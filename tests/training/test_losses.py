import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.training.losses import IdentityLoss, cosine_loss, info_nce, triplet_loss


def test_info_nce_equals_a_plain_sum():
    queries, keys = torch.randn(2, 5, 4, 3, dtype=torch.float64)
    total = 0
    for part, query in itertools.product(range(3), range(5)):
        logits = [16 * torch.cosine_similarity(queries[query, :, part], key[:, part], 0) for key in keys]
        normaliser = math.log(sum(map(math.exp, logits)))
        total += sum((0.9 * (key == query) + 0.1 / 5) * (normaliser - logit) for key, logit in enumerate(logits))
    assert info_nce(queries, keys) == pytest.approx(total / 15)


@pytest.mark.parametrize("loss", [info_nce, cosine_loss])
def test_keys_get_no_gradient(loss):
    queries, keys = (torch.randn(4, 3, 2, requires_grad=True) for _ in range(2))
    loss(queries, keys).backward()
    assert keys.grad is None
    assert queries.grad.abs().sum() > 0


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=7), st.integers(0, 99))
def test_triplet_loss_equals_a_loop_over_triplets(labels, seed):
    embeddings = torch.randn(len(labels), 3, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    expected = []
    for points in embeddings.permute(2, 0, 1).tolist():
        terms = [
            math.dist(points[a], points[p]) - math.dist(points[a], points[n]) + 0.8
            for a, p, n in itertools.product(range(len(labels)), repeat=3)
            if labels[a] == labels[p] != labels[n]
        ]
        broken = [term for term in terms if term > 0]
        expected.append(sum(broken) / max(len(broken), 1))
    assert triplet_loss(embeddings, torch.tensor(labels), 0.8).tolist() == pytest.approx(expected)


def test_triplet_gradient_is_finite_when_embeddings_coincide():
    embeddings = torch.ones(4, 3, 2, requires_grad=True)
    loss = triplet_loss(embeddings, torch.tensor([0, 0, 1, 1])).mean()
    loss.backward()
    assert loss.item() == pytest.approx(0.3)
    assert embeddings.grad.isfinite().all()


def test_identity_loss_is_low_only_for_the_true_labels():
    labels = torch.tensor([0, 1, 2, 2, 1, 0])
    embeddings = torch.eye(3)[labels][..., None].repeat(1, 1, 2)
    loss = IdentityLoss(parts=2, channels=3, subjects=3, smoothing=0)
    loss.classifier[1].weight.data = torch.eye(3).repeat(2, 1, 1)
    assert loss(embeddings, labels) < 0.01
    assert loss(embeddings, (labels + 1) % 3) > 10
