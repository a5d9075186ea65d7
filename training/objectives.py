"""The two ways to train an encoder: on pairs of clips, and on subject labels."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.settings import Settings
from gaitlu.training.augment import AugmentSettings, SpatialAugmentation
from gaitlu.training.data.pictures import unpack_clips
from gaitlu.training.losses import IdentityLoss, cosine_loss, info_nce, triplet_loss
from gaitlu.training.models import Encoder
from gaitlu.training.task import Batch, Task
from gaitlu.training.trainer.checkpoint import load_encoder, load_weights
from gaitlu.training.trainer.processes import gather

_FREE_MODEL_SETTINGS = ("recompute_blocks", "zero_shot")  # may differ from those of the --init model


class LossSettings(Settings):
    scale: float = Field(default=16, gt=0)  # cosines are multiplied by it
    smoothing: float = Field(default=0.1, ge=0, lt=1)
    negatives: bool = True  # contrastive: false only pulls each pair together
    margin: float = Field(default=0.3, ge=0)  # supervised, like the next two
    triplet_weight: float = Field(default=1, ge=0)
    cross_entropy_weight: float = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.triplet_weight and not self.cross_entropy_weight:
            raise ValueError("triplet_weight and cross_entropy_weight cannot both be zero")
        return self


class FinetuneSettings(Settings):
    """Learning rates for pre-trained layers. New layers (the head) use `optimiser.rate`."""

    enabled: bool = False  # needs --init
    backbone_rate: float = Field(default=1e-3, gt=0)
    projector_rate: float = Field(default=1e-2, gt=0)
    frozen_norms: bool = True  # batch norm keeps its statistics; its scales and shifts still learn
    frozen_blocks: int = Field(default=0, ge=0)  # the backbone's first blocks, counting the stem, do not learn


class EncoderTask(Task):
    """Each process pools its own clips. Heads and losses then run on the whole batch, gathered, in fp32."""

    def __init__(
        self, encoder: Encoder, augment: AugmentSettings, loss: LossSettings, finetune: FinetuneSettings
    ) -> None:
        super().__init__()
        self.encoder, self.loss, self.finetune = encoder, loss, finetune
        # Warping a finished GOFI would leave its hues wrong, so those are mirrored as they are read.
        self.augment = nn.Identity() if encoder.pictures.kind == "gofi" else SpatialAugmentation(augment)
        self._compiled_pool: Callable[[Tensor], Tensor] | None = None
        if finetune.enabled:
            for block in list(encoder.backbone.children())[: finetune.frozen_blocks]:
                block.requires_grad_(False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        views = batch["clips"]
        full_precision = torch.autocast(views.device.type, enabled=False)
        with full_precision:
            clips = self.augment(unpack_clips(views.flatten(0, 1), self.encoder.pictures))
        # One forward pass for each clip of the pair, so that a clip shares no batch statistics with its positive.
        pooled = [(self._compiled_pool or self.encoder.pool)(view) for view in clips.chunk(len(views))]
        with full_precision:
            return self.losses([gather(features) for features in pooled], batch["labels"])

    def losses(self, views: list[Tensor], labels: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def compile_hot_path(self) -> None:
        self._compiled_pool = torch.compile(self.encoder.pool, dynamic=False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.finetune.enabled and self.finetune.frozen_norms:
            for module in self.encoder.modules():
                if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.SyncBatchNorm):
                    module.eval()
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        if not self.finetune.enabled:
            return super().parameter_groups()
        backbone: dict[str, Any] = {"params": [], "lr": self.finetune.backbone_rate}
        projector: dict[str, Any] = {"params": [], "lr": self.finetune.projector_rate}
        head: dict[str, Any] = {"params": []}
        groups = {"backbone": backbone, "mixer": backbone, "projector": projector}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                groups.get(name.split(".")[1], head)["params"].append(parameter)
        return [backbone, projector, head]

    def begin(self, init: Path | None) -> None:
        if init is None:
            if self.finetune.enabled:
                raise SettingsError("This recipe fine-tunes a model: name its run or checkpoint with --init.")
            return
        source, target = load_encoder(init), self.encoder
        _check_same_model(source, target, init)
        if source.flow_source != target.flow_source:
            raise GaitluError(
                f"{init} was trained on flow from the {source.flow_source} image, and this data holds flow from the "
                f"{target.flow_source} image. The two do not mix."
            )
        # Changing the objective swaps the last layers. Everything that the two models share is taken over.
        found = source.state_dict()
        load_weights(target, {name: found.get(name, new) for name, new in target.state_dict().items()}, init)


class ContrastiveTask(EncoderTask):
    """Each clip's prediction must pick the other clip of its sequence among the whole batch's."""

    def losses(self, views: list[Tensor], labels: Tensor) -> dict[str, Tensor]:
        keys = [self.encoder.projector(features) for features in views]
        queries = [self.encoder.predictor(projected) for projected in keys]
        return {"loss": (self._one_way(queries[0], keys[1]) + self._one_way(queries[1], keys[0])) / 2}

    def _one_way(self, queries: Tensor, keys: Tensor) -> Tensor:
        if self.loss.negatives:
            return info_nce(queries, keys, self.loss.scale, self.loss.smoothing)
        return cosine_loss(queries, keys)


class SupervisedTask(EncoderTask):
    """Triplet loss, and cross-entropy if given an `identity` classifier."""

    def __init__(
        self,
        encoder: Encoder,
        augment: AugmentSettings,
        loss: LossSettings,
        finetune: FinetuneSettings,
        identity: IdentityLoss | None = None,
    ) -> None:
        super().__init__(encoder, augment, loss, finetune)
        self.identity = identity

    def losses(self, views: list[Tensor], labels: Tensor) -> dict[str, Tensor]:
        embeddings = self.encoder.finish(views[0])
        terms, total = {}, embeddings.new_zeros(())
        if self.identity is not None:
            terms["cross_entropy"] = self.identity(embeddings, labels)
            total = total + self.loss.cross_entropy_weight * terms["cross_entropy"]
        if self.loss.triplet_weight:
            terms["triplet"] = triplet_loss(embeddings, labels, self.loss.margin).mean()
            total = total + self.loss.triplet_weight * terms["triplet"]
        return {"loss": total} | (terms if len(terms) > 1 else {})


def _check_same_model(source: Encoder, target: Encoder, init: Path) -> None:
    """Compare the settings, since a changed stride leaves the weights' shapes the same."""
    theirs, ours = source.settings.model_dump(mode="json"), target.settings.model_dump(mode="json")
    if theirs["architecture"] != ours["architecture"]:
        raise GaitluError(f"{init} does not fit: it is {theirs['architecture']}, and the recipe {ours['architecture']}")
    if keys := [key for key in ours if theirs[key] != ours[key] and key not in _FREE_MODEL_SETTINGS]:
        options = " ".join(f"--set 'model.{key}={json.dumps(theirs[key])}'" for key in keys)
        raise GaitluError(f"{init} does not fit the recipe's model. To train a model of its shape, add: {options}")
