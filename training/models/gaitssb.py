"""GaitSSB: Fan et al., "Learning Gait Representation from Massive Unlabelled Walking Videos: A Benchmark"."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.normalise import SIZE_PX
from gaitlu.training.models.encoder import Encoder, Pictures, max_over_frames
from gaitlu.training.models.parts import PartLinear, PartNorm, check_bins, part_mlp, pool_strips


class GaitSSBSettings(Settings):
    """The defaults are the paper's."""

    architecture: Literal["gaitssb"] = "gaitssb"
    widths: tuple[PositiveInt, ...] = Field(default=(64, 128, 256, 512), min_length=1)  # of the residual blocks
    strides: tuple[PositiveInt, ...] = (2, 2, 1, 1)
    stem_stride: PositiveInt = 1  # 2 quarters the work of every layer
    bins: tuple[PositiveInt, ...] = Field(default=(16,), min_length=1)
    embedding_width: PositiveInt = 512
    projector_norm: bool = False  # batch norm after the projector's last layer
    zero_shot: Literal["predictor", "projector"] = "predictor"  # whose output a pre-trained model embeds with
    # The first blocks, counting the stem, keep no activations and are run again in the backward pass.
    recompute_blocks: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.strides) != len(self.widths):
            raise ValueError("widths and strides need an entry for each block")
        stride = self.stem_stride * math.prod(self.strides)
        check_bins(self.bins, math.ceil(SIZE_PX / stride), math.ceil(NARROW_PX / stride))
        return self


OPENGAIT_MODEL = GaitSSBSettings(strides=(1, 2, 2, 1), bins=(16, 8, 4, 2, 1), projector_norm=True)


class GaitSSB(Encoder):
    """Residual backbone, maximum over time, horizontal pooling and a projector for each part.

    For `pretraining` it ends in the predictor, and otherwise in the normalised head.
    """

    settings: GaitSSBSettings
    backbone: nn.Sequential
    pictures = Pictures(width_px=NARROW_PX)

    def __init__(self, settings: GaitSSBSettings | None = None, pretraining: bool = False) -> None:
        super().__init__()
        self.settings = settings = settings or GaitSSBSettings()
        self.pretraining = pretraining
        widths, parts, width = settings.widths, sum(settings.bins), settings.embedding_width
        stem = nn.Sequential(_conv(1, widths[0], 3, settings.stem_stride), nn.BatchNorm2d(widths[0]), nn.ReLU(True))
        self.backbone = nn.Sequential(stem, *map(ResidualBlock, (widths[0], *widths), widths, settings.strides))
        self.projector = part_mlp(parts, widths[-1], width)
        if settings.projector_norm:
            self.projector.append(PartNorm(parts, width))
        if pretraining:
            self.predictor = part_mlp(parts, width, width)
        else:
            self.head = PartLinear(parts, width, width, cosine=True)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                nn.init.normal_(module.weight, 1, 0.02)

    def pool(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        # Channels last is faster, but the CPU's batch norm then computes statistics to only three digits. Evaluation
        # computes none, so it always uses that layout. Training follows the memory format of the weights.
        pictures = clips.flatten(0, 1)
        maps = pictures[:, None] if self.training else pictures[..., None].permute(0, 3, 1, 2)
        for number, block in enumerate(self.backbone):
            recompute = number < self.settings.recompute_blocks and self.training and torch.is_grad_enabled()
            maps = _recomputed(block, maps) if recompute else block(maps)
        frames = maps.permute(0, 2, 3, 1).flatten(1, 2).unflatten(0, clips.shape[:2])  # [N, T, position, C]
        return pool_strips(max_over_frames(frames, lengths).float(), self.settings.bins)

    def finish(self, features: Tensor) -> Tensor:
        projected = self.projector(features)
        if not self.pretraining:
            return self.head(projected)
        return F.normalize(self.predictor(projected) if self.settings.zero_shot == "predictor" else projected, dim=1)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = _conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.norm2 = _conv(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential()
        if stride != 1 or inputs != outputs:
            self.shortcut.extend([_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, maps: Tensor) -> Tensor:
        inner = self.norm1(self.conv1(maps)).relu_()
        return self.norm2(self.conv2(inner)).add_(self.shortcut(maps)).relu_()


def _conv(inputs: int, outputs: int, size: int, stride: int) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.xavier_uniform_(conv.weight)
    return conv


def _recomputed(block: nn.Module, maps: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # compiled recomputation does not update batch-norm statistics again
        return checkpoint(block, maps, use_reentrant=False)
    return checkpoint(block, maps, use_reentrant=False, context_fn=lambda: (nullcontext(), _statistics_kept(block)))


@contextmanager
def _statistics_kept(block: nn.Module) -> Iterator[None]:
    """Give batch norm spare buffers, or the second pass would count the batch twice."""
    buffers = [(layer, *named) for layer in block.modules() for named in layer.named_buffers(recurse=False)]
    for layer, name, buffer in buffers:
        setattr(layer, name, buffer.clone())
    try:
        yield
    finally:
        for layer, name, buffer in buffers:
            setattr(layer, name, buffer)
