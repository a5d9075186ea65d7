"""Layers on features [N, channel, part], where a part is a horizontal strip of the body."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.pipeline.stages.normalise import SIZE_PX


def pool_strips(maps: Tensor, bins: Sequence[int]) -> Tensor:
    """Cut maps [N, position (row by row), C] into each number of bins, and add each bin's mean and maximum."""
    strips = [maps.unflatten(1, (count, -1)) for count in bins]
    return torch.cat([strip.mean(2) + strip.amax(2) for strip in strips], 1).transpose(1, 2)


def check_bins(bins: Sequence[int], rows: int, columns: int) -> None:
    if uneven := [count for count in bins if rows * columns % count]:
        raise ValueError(f"a feature map of {rows}x{columns} cannot be cut into {uneven[0]} equal bins")


def check_strips(bins: Sequence[int], strides: Sequence[int]) -> None:
    """`check_bins` for 64x44 silhouettes after convolutions of these strides."""
    check_bins(bins, math.ceil(SIZE_PX / math.prod(strides)), math.ceil(NARROW_PX / math.prod(strides)))


class PartLinear(nn.Module):
    """A separate matrix, with no bias, for each part. With `cosine`, inputs and columns have unit length."""

    def __init__(self, parts: int, inputs: int, outputs: int, cosine: bool = False) -> None:
        super().__init__()
        self.cosine = cosine
        # Xavier over the whole 3-D tensor makes these far smaller than a lone matrix's. The papers' rates assume it.
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(parts, inputs, outputs)))

    def forward(self, features: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if self.cosine:
            features, weight = F.normalize(features, dim=1), F.normalize(weight, dim=1)
        return torch.bmm(features.permute(2, 0, 1).contiguous(), weight).permute(1, 2, 0)


class PartNorm(nn.BatchNorm1d):
    """Batch norm with separate statistics for each channel of each part."""

    def __init__(self, parts: int, channels: int) -> None:
        super().__init__(channels * parts)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1)).view(input.shape)


def part_mlp(parts: int, inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        PartLinear(parts, inputs, width), PartNorm(parts, width), nn.ReLU(), PartLinear(parts, width, width)
    )
