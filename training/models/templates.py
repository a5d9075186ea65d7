"""A network on templates: a few pictures that sum up a whole clip. It runs once a clip, and not once a frame."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from gaitlu.training.models.module import ModuleSettings
from gaitlu.training.models.parts import PartLinear, PartNorm, pool_strips

_TEMPLATES, _PARTS = 4, 16
_KNEE_ROW = 44
_PHASE_GAIN, _CHANGE_GAIN = 2, 4  # they bring the other templates to about the mean silhouette's range


class TemplateNetSettings(ModuleSettings):
    architecture: Literal["templates"] = "templates"
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128)  # on maps of 32x22, 16x11 and 16x6
    embedding_width: PositiveInt = 128

    def build(self) -> nn.Module:
        return TemplateNet(self.widths, self.embedding_width)


class TemplateNet(nn.Module):
    """Clips [N, T, 64, 44] to embeddings [N, channel, part], batch-normalised and of unit length in each part."""

    def __init__(self, widths: tuple[int, int, int], embedding_width: int) -> None:
        super().__init__()
        first, middle, last = widths
        self.backbone = nn.Sequential(
            _layer(_TEMPLATES, first, size=4, stride=(2, 2)),
            _layer(first, middle, stride=(2, 2)),
            _layer(middle, middle),
            _layer(middle, last, stride=(1, 2)),  # columns are pooled anyway, so they are the cheaper loss
        )
        self.residual = _layer(last, last)
        self.head = nn.Sequential(PartLinear(_PARTS, last, embedding_width), PartNorm(_PARTS, embedding_width))

    def forward(self, clips: Tensor) -> Tensor:
        return self.embed_templates(templates(clips))

    def embed_templates(self, pictures: Tensor) -> Tensor:
        maps = self.backbone(pictures.contiguous(memory_format=torch.channels_last))
        positions = (maps + self.residual(maps)).permute(0, 2, 3, 1).flatten(1, 2)
        with torch.autocast(pictures.device.type, enabled=False):
            return F.normalize(self.head(pool_strips(positions.float(), [_PARTS])), dim=1)


def templates(clips: Tensor) -> Tensor:
    """Four pictures [N, 4, 64, W] of each clip of neighbouring frames.

    They are the mean silhouette (GEI), each pixel's covariance with the spread of the legs and with the rate at which
    they open, and each pixel's mean change from frame to frame.
    """
    count, frames, height, width = clips.shape
    with torch.autocast(clips.device.type, enabled=False):
        columns = clips[:, :, _KNEE_ROW:].sum(2)
        shares = columns / (columns.sum(2, keepdim=True) + 1)
        x = torch.arange(width, device=clips.device, dtype=clips.dtype) - (width - 1) / 2
        spread = (shares @ x.square() - (shares @ x).square()).clamp(min=0).sqrt()  # [N, T]
        padded = F.pad(spread, (1, 1), "replicate")
        phase = F.layer_norm(torch.stack([spread, padded[:, 2:] - padded[:, :-2]], 1), [frames])
        weights = torch.cat([torch.ones_like(spread)[:, None], _PHASE_GAIN * phase], 1) / frames
        means = (weights @ clips.flatten(2)).view(count, -1, height, width)
        # One clip at a time, so that the differences stay in the processor's cache.
        change = torch.stack([clip.diff(dim=0).abs().sum(0) for clip in clips]) * (_CHANGE_GAIN / max(frames - 1, 1))
        return torch.cat([means, change[:, None]], 1)


def _layer(inputs: int, outputs: int, size: int = 3, stride: tuple[int, int] = (1, 1)) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
