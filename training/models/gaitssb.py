"""GaitSSB: Fan et al., "Learning Gait Representation from Massive Unlabelled Walking Videos: A Benchmark"."""

from typing import Literal, Self

import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.pipeline.settings import Settings
from gaitlu.training.models.blocks import Blocks, ResidualBlock, conv_and_norm, randomise_norms
from gaitlu.training.models.encoder import Encoder, Pictures, max_over_frames
from gaitlu.training.models.parts import PartLinear, PartNorm, check_strips, part_mlp, pool_strips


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
        check_strips(self.bins, (self.stem_stride, *self.strides))
        return self


OPENGAIT_MODEL = GaitSSBSettings(strides=(1, 2, 2, 1), bins=(16, 8, 4, 2, 1), projector_norm=True)


class GaitSSB(Encoder):
    """Residual backbone, maximum over time, horizontal pooling and a projector for each part.

    For `pretraining` it ends in the predictor, and otherwise in the normalised head.
    """

    settings: GaitSSBSettings
    backbone: Blocks
    pictures = Pictures(width_px=NARROW_PX)

    def __init__(self, settings: GaitSSBSettings | None = None, pretraining: bool = False) -> None:
        super().__init__()
        self.settings = settings = settings or GaitSSBSettings()
        self.pretraining = pretraining
        widths, parts, width = settings.widths, sum(settings.bins), settings.embedding_width
        self.embedding_shape = (width, parts)
        stem = nn.Sequential(*conv_and_norm(1, widths[0], 3, settings.stem_stride), nn.ReLU(True))
        self.backbone = Blocks(stem, *map(ResidualBlock, (widths[0], *widths), widths, settings.strides))
        self.backbone.recomputed = settings.recompute_blocks
        self.projector = part_mlp(parts, widths[-1], width)
        if settings.projector_norm:
            self.projector.append(PartNorm(parts, width))
        if pretraining:
            self.predictor = part_mlp(parts, width, width)
        else:
            self.head = PartLinear(parts, width, width, cosine=True)
        randomise_norms(self)

    def pool(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        # Channels last is faster, but the CPU's batch norm then computes statistics to only three digits. Evaluation
        # computes none, so it always uses that layout. Training follows the memory format of the weights.
        pictures = clips.flatten(0, 1)
        maps = self.backbone(pictures[:, None] if self.training else pictures[..., None].permute(0, 3, 1, 2))
        frames = maps.permute(0, 2, 3, 1).flatten(1, 2).unflatten(0, clips.shape[:2])  # [N, T, position, C]
        return pool_strips(max_over_frames(frames, lengths).float(), self.settings.bins)

    def finish(self, features: Tensor) -> Tensor:
        projected = self.projector(features)
        if not self.pretraining:
            return self.head(projected)
        return F.normalize(self.predictor(projected) if self.settings.zero_shot == "predictor" else projected, dim=1)
