"""What every gait encoder has in common."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.flow import FlowSource
from gaitlu.pipeline.stages.normalise import SIZE_PX
from gaitlu.training.provenance import Provenance

PictureKind = Literal["silhouette", "gofi", "gei"]


@dataclass(frozen=True)
class Pictures:
    """What an encoder is shown for each frame."""

    kind: PictureKind = "silhouette"
    width_px: int = SIZE_PX
    sigma: float = 0.5  # GOFI: the weight of flow against edges
    gei_frames: int = 24  # GEI: the frames in each mean


class Encoder(nn.Module):
    """Clips in 0..1, [N, T, 64, W] or GOFI [N, T, 64, 64, 3], to embeddings [N, channel, part].

    With `lengths` [N], the frames past each clip's length are padding, and have no effect in evaluation mode.
    """

    settings: Settings
    pictures: Pictures
    embedding_shape: tuple[int, int]  # channels and parts
    reads_order = False  # true if it needs clips of neighbouring frames, not a set from anywhere in the sequence
    provenance: Provenance | None = None  # of a loaded checkpoint
    flow_source: FlowSource | None = None  # of the data that it was trained on, if it reads flow
    trained_subjects: tuple[str, ...] = ()  # of a supervised run; `provenance.seen` covers every run and its `--init`
    backbone: nn.Module
    projector: nn.Module
    predictor: nn.Module  # only when built for pre-training

    def pool(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Features [N, channel, part]. Nearly all the work is here, and each process does it for its own clips."""
        raise NotImplementedError

    def finish(self, features: Tensor) -> Tensor:
        """The embeddings of pooled features."""
        raise NotImplementedError

    def pooling_layers(self) -> list[nn.Module]:
        """All that `pool` runs. Fine-tuning gives them the backbone's rate."""
        return [self.backbone]

    def blocks(self) -> list[nn.Module]:
        """The steps of the backbone from its input on, of which fine-tuning can freeze the first."""
        return list(self.backbone.children())

    def forward(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.finish(self.pool(clips, lengths))


def fill_padding(frames: Tensor, lengths: Tensor | None, value: float) -> Tensor:
    """[N, T, ...] with `value` in the frames past each length."""
    if lengths is None:
        return frames
    padding = torch.arange(frames.shape[1], device=frames.device) >= lengths[:, None]
    return frames.masked_fill(padding.view(*padding.shape, *[1] * (frames.ndim - 2)), value)


def max_over_frames(frames: Tensor, lengths: Tensor | None) -> Tensor:
    return fill_padding(frames, lengths, -torch.inf).amax(1)


def mean_over_frames(frames: Tensor, lengths: Tensor | None) -> Tensor:
    if lengths is None:
        return frames.mean(1)
    return fill_padding(frames, lengths, 0).sum(1) / lengths.view(-1, *[1] * (frames.ndim - 2))


def median_over_frames(frames: Tensor, lengths: Tensor | None) -> Tensor:
    return fill_padding(frames, lengths, torch.nan).nanmedian(1).values
