"""Losses on embeddings [N, channel, part]. Each treats the parts separately."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitlu.training.models.parts import PartLinear, PartNorm


def info_nce(queries: Tensor, keys: Tensor, scale: float = 16, smoothing: float = 0.1) -> Tensor:
    """One direction of GaitSSB's loss: query i must pick key i among all keys, by cosine. Keys get no gradient.

    Across processes, pass both through `gaitlu.training.trainer.processes.gather` first.
    """
    similarities = _unit_parts(queries) @ _unit_parts(keys.detach()).transpose(1, 2)  # [part, query, key]
    targets = torch.arange(len(queries), device=queries.device).repeat(len(similarities))
    return F.cross_entropy(scale * similarities.flatten(0, 1), targets, label_smoothing=smoothing)


def cosine_loss(queries: Tensor, keys: Tensor) -> Tensor:
    """The paper's ablation without negatives: pull each query towards its own key."""
    return 1 - F.cosine_similarity(queries, keys.detach(), dim=1).mean()


def positive_pairs(labels: Tensor) -> Tensor:
    """Rows [(anchor, positive), pair] with equal labels. On a GPU, finding them makes the host wait."""
    return (labels[:, None] == labels).nonzero().T.contiguous()


def triplet_loss(embeddings: Tensor, labels: Tensor, margin: float = 0.3, pairs: Tensor | None = None) -> Tensor:
    """For each part, the mean over the triplets that break the margin: [part]. An anchor is its own positive too.

    `pairs` are `positive_pairs(labels)`, if they were found beforehand.
    """
    points = embeddings.permute(2, 0, 1).contiguous()
    lengths = points.square().sum(2)
    squares = torch.baddbmm(lengths[:, :, None] + lengths[:, None], points, points.transpose(1, 2), alpha=-2)
    apart = (squares > 0) & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    distances = torch.where(apart, squares, 1).sqrt() * apart  # the root has no gradient at zero
    same = labels[:, None] == labels
    anchors, positives = positive_pairs(labels) if pairs is None else pairs
    to_negatives = distances.masked_fill(same, torch.inf).index_select(1, anchors)
    terms = (distances[:, anchors, positives, None] + margin - to_negatives).relu()  # [part, pair, negative]
    return terms.sum((1, 2)) / terms.count_nonzero((1, 2)).clamp(min=1)


class IdentityLoss(nn.Module):
    """Cross-entropy over the training subjects, from a batch-normalised cosine classifier on each part."""

    def __init__(self, parts: int, channels: int, subjects: int, scale: float = 16, smoothing: float = 0.1) -> None:
        super().__init__()
        self.scale, self.smoothing = scale, smoothing
        self.classifier = nn.Sequential(PartNorm(parts, channels), PartLinear(parts, channels, subjects, cosine=True))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        logits = self.scale * self.classifier(embeddings).permute(2, 0, 1)  # [part, N, subject]
        return F.cross_entropy(logits.flatten(0, 1), labels.repeat(len(logits)), label_smoothing=self.smoothing)


def _unit_parts(embeddings: Tensor) -> Tensor:
    return F.normalize(embeddings.permute(2, 0, 1).contiguous(), dim=2)
