"""The standard baselines, as plain modules from clips [N, T, 64, 44] to embeddings [N, channel, part].

GaitBase: Fan et al., "OpenGait: Revisiting Gait Recognition Toward Better Practicality".
DeepGaitV2: Fan et al., "Exploring Deep Models for Practical Gait Recognition".
They train through `ModuleEncoder`, exactly as a user's own module does.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from gaitlu.training.models.blocks import Blocks, ResidualBlock, conv_and_norm, randomise_norms, shortcut
from gaitlu.training.models.module import ModuleSettings
from gaitlu.training.models.parts import PartLinear, check_strips, pool_strips

Mode = Literal["2d", "p3d", "3d"]
WIDTHS, DEPTHS, STRIDES, BINS = (64, 128, 256, 512), (1, 1, 1, 1), (1, 2, 2, 1), (16,)


class DeepGaitV2(nn.Module):
    """Residual stages of `depths` blocks each, the maximum over time, horizontal pooling and a matrix for each part.

    The stem and the first stage see single frames. `mode` gives the blocks of the later stages.
    """

    def __init__(
        self,
        mode: Mode = "p3d",
        widths: Sequence[int] = WIDTHS,
        depths: Sequence[int] = DEPTHS,
        strides: Sequence[int] = STRIDES,
        bins: Sequence[int] = BINS,
        embedding_width: int = 256,
        recompute_blocks: int = 0,
    ) -> None:
        super().__init__()
        self.bins = tuple(bins)
        self.backbone = Blocks(_Stem(*conv_and_norm(1, widths[0], 3, 1), nn.ReLU(True)))
        self.backbone.recomputed = recompute_blocks
        inputs = widths[0]
        for stage, (width, depth, stride) in enumerate(zip(widths, depths, strides, strict=True)):
            for number in range(depth):
                self.backbone.append(_BLOCKS[mode if stage else "2d"](inputs, width, 1 if number else stride))
                inputs = width
        self.head = PartLinear(sum(bins), inputs, embedding_width)
        randomise_norms(self)

    def forward(self, clips: Tensor) -> Tensor:
        # As in GaitSSB, evaluation is always channels last, and training follows the memory format of the weights.
        maps = self.backbone(clips[:, None] if self.training else clips[..., None].permute(0, 4, 1, 2, 3))
        positions = maps.permute(0, 2, 3, 4, 1).amax(1).flatten(1, 2)  # [N, position, C]
        with torch.autocast(clips.device.type, enabled=False):
            return self.head(pool_strips(positions.float(), self.bins))


class GaitBase(DeepGaitV2):
    """The 2-D network, which treats a clip as a set of frames."""

    def __init__(self, **options: Any) -> None:
        super().__init__("2d", **options)


def _per_frame(function: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """Apply 2-D layers to [N, C, T, H, W]. With channels last, neither reshape copies."""
    return function(maps.transpose(1, 2).flatten(0, 1)).unflatten(0, (len(maps), -1)).transpose(1, 2)


class _Stem(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return _per_frame(super().forward, input)


class _Block2D(ResidualBlock):
    def forward(self, maps: Tensor) -> Tensor:
        return _per_frame(super().forward, maps)


class _Block3D(ResidualBlock):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, stride, temporal=True)


class _BlockP3D(nn.Module):
    """Pseudo-3D: a 2-D block with a residual convolution over three frames between its two layers."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = conv_and_norm(inputs, outputs, 3, stride)
        self.temporal_conv = nn.Conv3d(outputs, outputs, (3, 1, 1), padding=(1, 0, 0), bias=False)
        nn.init.xavier_uniform_(self.temporal_conv.weight)
        self.temporal_norm = nn.BatchNorm3d(outputs)
        self.conv2, self.norm2 = conv_and_norm(outputs, outputs, 3, 1)
        self.shortcut = shortcut(inputs, outputs, stride, temporal=True)

    def forward(self, maps: Tensor) -> Tensor:
        inner = _per_frame(lambda frames: self.norm1(self.conv1(frames)).relu_(), maps)
        inner = self.temporal_norm(self.temporal_conv(inner)).add_(inner).relu_()
        return (_per_frame(lambda frames: self.norm2(self.conv2(frames)), inner) + self.shortcut(maps)).relu_()


_BLOCKS: dict[str, Callable[[int, int, int], nn.Module]] = {"2d": _Block2D, "p3d": _BlockP3D, "3d": _Block3D}


class BaselineSettings(ModuleSettings):
    """The defaults are those of OpenGait's CASIA-B configs."""

    widths: tuple[PositiveInt, ...] = Field(default=WIDTHS, min_length=1)  # of the stages
    depths: tuple[PositiveInt, ...] = DEPTHS  # residual blocks in each stage
    strides: tuple[PositiveInt, ...] = STRIDES
    bins: tuple[PositiveInt, ...] = Field(default=BINS, min_length=1)
    embedding_width: PositiveInt = 256
    recompute_blocks: int = Field(default=0, ge=0)  # as for GaitSSB

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.widths) == len(self.depths) == len(self.strides):
            raise ValueError("widths, depths and strides need an entry for each stage")
        check_strips(self.bins, self.strides)
        return self


class GaitBaseSettings(BaselineSettings):
    architecture: Literal["gaitbase"] = "gaitbase"

    @property
    def reads_order(self) -> bool:
        return False

    def build(self) -> nn.Module:
        return GaitBase(**self.model_dump(exclude={"architecture"}))


class DeepGaitV2Settings(BaselineSettings):
    architecture: Literal["deepgaitv2"] = "deepgaitv2"
    mode: Mode = "p3d"

    def build(self) -> nn.Module:
        return DeepGaitV2(**self.model_dump(exclude={"architecture"}))
