"""GOFN, the Gait Optical Flow Network. Its authors released no code, so this is a reconstruction from the paper."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.normalise import SIZE_PX
from gaitlu.training.models.encoder import (
    Encoder,
    PictureKind,
    Pictures,
    max_over_frames,
    mean_over_frames,
    median_over_frames,
)
from gaitlu.training.models.parts import PartLinear, PartNorm, check_bins, part_mlp, pool_strips

_SETS_AT_ONCE = 16_384  # CUDA's attention kernels take at most 65,535 sets and heads


class GOFNSettings(Settings):
    architecture: Literal["gofn"] = "gofn"
    input: PictureKind = "gofi"
    sigma: float = Field(default=0.5, ge=0, le=1)  # GOFI: 1 is flow alone, 0 is edges alone
    gei_frames: PositiveInt = 24  # GEI: about one gait cycle
    # The two convolutions of each block. The paper has one block; each further one halves the map again.
    widths: tuple[tuple[PositiveInt, PositiveInt], ...] = Field(default=((32, 64),), min_length=1, max_length=5)
    stem_stride: Literal[1, 2] = 1  # 2 quarters the work of every layer
    pooling: Literal["set-transition", "max", "mean", "median", "attention"] = "set-transition"
    heads: PositiveInt = 4
    feed_forward_width: PositiveInt = 128
    feed_forward_weight: float = 1  # the paper's r
    # the Inherent Feature Pyramid
    bins: tuple[PositiveInt, ...] = Field(default=(1, 2, 4, 8, 16, 32, 64), min_length=1)
    embedding_width: PositiveInt = 128

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.widths[-1][1] % self.heads:
            raise ValueError("the last width must be a multiple of the number of heads")
        side = SIZE_PX // self.stem_stride >> len(self.widths)
        check_bins(self.bins, side, side)
        return self


class GOFN(Encoder):
    """Convolutions on each frame, Set Transition across frames, a pyramid of strips and a matrix for each strip.

    `pretraining` is our extension: it adds GaitSSB's predictor, for the contrastive objective.
    """

    settings: GOFNSettings

    def __init__(self, settings: GOFNSettings | None = None, pretraining: bool = False) -> None:
        super().__init__()
        self.settings = settings = settings or GOFNSettings()
        self.pretraining = pretraining
        self.pictures = Pictures(settings.input, SIZE_PX, settings.sigma, settings.gei_frames)
        channels = 3 if settings.input == "gofi" else 1
        layers: list[nn.Module] = []
        for middle, outputs in settings.widths:
            size, stride = (3, 1) if layers else (5, settings.stem_stride)
            layers += [nn.Conv2d(channels, middle, size, stride, size // 2, bias=False), nn.LeakyReLU(inplace=True)]
            # Pooling before the activation gives the same result from a quarter of the values.
            layers += [nn.Conv2d(middle, outputs, 3, 1, 1, bias=False), nn.MaxPool2d(2), nn.LeakyReLU(inplace=True)]
            channels = outputs
        self.backbone = nn.Sequential(*layers)
        for layer in layers:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        self.mixer: nn.Module | None = None
        if settings.pooling == "set-transition":
            self.mixer = SetTransition(
                channels, settings.heads, settings.feed_forward_width, settings.feed_forward_weight
            )
        elif settings.pooling == "attention":
            self.mixer = SetAttention(channels)
        parts, width = sum(settings.bins), settings.embedding_width
        self.embedding_shape = (width, parts)
        self.projector = nn.Sequential(PartLinear(parts, channels, width))
        if pretraining:
            self.projector.append(PartNorm(parts, width))  # without it, untrained embeddings are all nearly equal
            self.predictor = part_mlp(parts, width, width)

    def pool(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        pictures = (clips if clips.ndim == 5 else clips[..., None]).flatten(0, 1)
        maps = self.backbone(pictures.permute(0, 3, 1, 2))  # channels last
        frames = maps.permute(0, 2, 3, 1).flatten(1, 2).unflatten(0, clips.shape[:2])  # [N, T, position, C]
        if self.mixer is not None:
            frames = self.mixer(frames, lengths)
        reduce = {"mean": mean_over_frames, "median": median_over_frames}.get(self.settings.pooling, max_over_frames)
        return pool_strips(reduce(frames, lengths).float(), self.settings.bins)

    def finish(self, features: Tensor) -> Tensor:
        projected = self.projector(features)
        return F.normalize(projected, dim=1) if self.pretraining else projected

    def pooling_layers(self) -> list[nn.Module]:
        return [self.backbone] if self.mixer is None else [self.backbone, self.mixer]


class SetTransition(nn.Module):
    """Self-attention among the frames at each position, then a feed-forward layer. Keeps [N, T, position, C]."""

    def __init__(self, width: int, heads: int, feed_forward_width: int, feed_forward_weight: float) -> None:
        super().__init__()
        self.heads, self.feed_forward_weight = heads, feed_forward_weight
        self.into_heads, self.from_heads = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, feed_forward_width), nn.ReLU(), nn.Linear(feed_forward_width, width)
        )
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, frames: Tensor, lengths: Tensor | None = None) -> Tensor:
        real = None
        if lengths is not None:
            real = (torch.arange(frames.shape[1], device=frames.device) < lengths[:, None])[:, None, None]
        positions_at_once = max(1, _SETS_AT_ONCE // len(frames))
        mixed = [self._mix(chunk, real) for chunk in frames.split(positions_at_once, 2)]
        return mixed[0] if len(mixed) == 1 else torch.cat(mixed, 2)

    def _mix(self, frames: Tensor, real: Tensor | None) -> Tensor:
        # Every head at every position is one more head to the kernel: [N, position x head, T, C / heads].
        weights, biases = self.into_heads.weight.chunk(3), self.into_heads.bias.chunk(3)
        queries, keys, values = (
            F.linear(frames, weight, bias).unflatten(3, (self.heads, -1)).flatten(2, 3).transpose(1, 2)
            for weight, bias in zip(weights, biases)
        )
        attended = _attend(queries, keys, values, real).transpose(1, 2).reshape(frames.shape)
        frames = self.norm1(frames + self.from_heads(attended))
        return self.norm2(frames.add(self.feed_forward(frames), alpha=self.feed_forward_weight))


def _attend(queries: Tensor, keys: Tensor, values: Tensor, real: Tensor | None) -> Tensor:
    if queries.is_cuda:
        return F.scaled_dot_product_attention(queries, keys, values, real)
    with torch.autocast("cpu", enabled=False):  # on sets this small, the CPU's bf16 kernel is up to 8 times slower
        return F.scaled_dot_product_attention(queries.float(), keys.float(), values.float(), real).to(queries.dtype)


class SetAttention(nn.Module):
    """The ablation's attention pooling, after GaitSet (Chao et al.): the set's statistics reweight its frames."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_frame, self.from_set = nn.Linear(width, width), nn.Linear(3 * width, width, bias=False)

    def forward(self, frames: Tensor, lengths: Tensor | None = None) -> Tensor:
        statistics = [reduce(frames, lengths) for reduce in (max_over_frames, mean_over_frames, median_over_frames)]
        weights = self.from_frame(frames) + self.from_set(torch.cat(statistics, -1))[:, None]
        return frames + frames * weights.sigmoid()
