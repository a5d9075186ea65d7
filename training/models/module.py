"""Any `nn.Module` from clips to embeddings as a gait encoder: a user's own, GaitBase or DeepGaitV2."""

from typing import Any, Literal

import torch
from pydantic import Field, JsonValue
from torch import Tensor, nn

from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.normalise import SIZE_PX
from gaitlu.training.models.encoder import Encoder, PictureKind, Pictures
from gaitlu.training.models.parts import part_mlp
from gaitlu.training.user_code import construct

_TRIED_LENGTHS = (1, 2, 4, 8, 16, 32)  # of clips, to find the shortest that a module takes


class ModuleSettings(Settings):
    """How to build a module, and what it reads."""

    @property
    def pictures(self) -> Pictures:
        return Pictures(width_px=NARROW_PX)

    @property
    def reads_order(self) -> bool:
        """Whether the order of the frames may matter to it."""
        return True

    def build(self) -> nn.Module:
        raise NotImplementedError


class OwnModelSettings(ModuleSettings):
    architecture: Literal["own"] = "own"
    source: str  # FILE.py:NAME or package.module:NAME
    options: dict[str, JsonValue] = Field(default_factory=dict)  # the constructor's keyword arguments
    input: PictureKind = "silhouette"
    width_px: Literal[44, 64] = 44  # of silhouettes and GEI; GOFI is always 64 wide

    @property
    def pictures(self) -> Pictures:
        return Pictures(self.input, SIZE_PX if self.input == "gofi" else self.width_px)

    def build(self) -> nn.Module:
        return construct(self.source, "model", self.options)


class ModuleEncoder(Encoder):
    """The embedding is always the module's output, with a part axis added if it has none.

    For `pretraining`, GaitSSB's projector and predictor follow the module. They serve the loss alone.
    """

    settings: ModuleSettings

    def __init__(self, settings: ModuleSettings, pretraining: bool = False) -> None:
        super().__init__()
        self.settings, self.pictures, self.reads_order = settings, settings.pictures, settings.reads_order
        self.module = settings.build()
        self._min_frames, self.embedding_shape = _try_out(self.module, self.pictures)
        if pretraining:
            channels, parts = self.embedding_shape
            self.projector, self.predictor = (part_mlp(parts, channels, channels) for _ in range(2))

    def pool(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        if lengths is not None:  # cut off, not masked: a temporal kernel would carry padding into the real frames
            return torch.cat([self.pool(clip[None, :length]) for clip, length in zip(clips, lengths.tolist())])
        if (frames := clips.shape[1]) < self._min_frames:
            clips = clips.index_select(
                1, torch.arange(self._min_frames, device=clips.device) * frames // self._min_frames
            )
        return self.module(clips).reshape(len(clips), *self.embedding_shape).float()

    def finish(self, features: Tensor) -> Tensor:
        return features

    def pooling_layers(self) -> list[nn.Module]:
        return [self.module]

    def blocks(self) -> list[nn.Module]:
        """The module's children that have weights, in the order of their definition. Containers are opened once."""
        opened = (
            block
            for child in self.module.children()
            for block in (child.children() if isinstance(child, nn.Sequential | nn.ModuleList) else [child])
        )
        return [block for block in opened if next(block.parameters(), None) is not None]


@torch.no_grad()
def _try_out(module: nn.Module, pictures: Pictures) -> tuple[int, tuple[int, int]]:
    """The fewest frames that the module takes, and its output's channels and parts."""
    name = type(module).__name__
    picture = (SIZE_PX, pictures.width_px, *[3] * (pictures.kind == "gofi"))

    def output_shape(frames: int) -> tuple[int, int]:
        output: Any = module(torch.rand(2, frames, *picture, generator=torch.Generator().manual_seed(0)))
        if not isinstance(output, Tensor) or output.ndim not in (2, 3) or len(output) != 2:
            raise ValueError(
                f"it returned {list(output.shape) if isinstance(output, Tensor) else type(output).__name__}"
            )
        if not output.isfinite().all():
            raise ValueError("it returned values that are not finite")
        return output.shape[1], output.shape[2] if output.ndim == 3 else 1

    modes = [(layer, layer.training) for layer in module.modules()]
    module.eval()
    try:
        for frames in _TRIED_LENGTHS:
            try:
                if (shape := output_shape(frames)) != output_shape(3 * frames):
                    raise ValueError("the shape of its output changes with the number of frames")
                return frames, shape
            except (RuntimeError, ValueError, IndexError, AssertionError) as error:
                problem = error
    finally:
        for layer, training in modes:
            layer.training = training
    raise SettingsError(
        f"{name} must turn clips [N, T, {', '.join(map(str, picture))}] of any length T into embeddings [N, channel] "
        f"or [N, channel, part]. With N = 2 and T = {frames}: {problem}"
    ) from problem
