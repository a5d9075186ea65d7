"""The two ways to train an encoder: on pairs of clips, and on subject labels. Either takes a user's own loss."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import Field, JsonValue, model_validator
from torch import Tensor, nn

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.settings import Settings, flatten
from gaitlu.training.augment import AugmentSettings, SpatialAugmentation
from gaitlu.training.data.pictures import unpack_clips
from gaitlu.training.losses import IdentityLoss, cosine_loss, info_nce, triplet_loss
from gaitlu.training.models import Blocks, Encoder, OwnModelSettings
from gaitlu.training.models.blocks import recompute
from gaitlu.training.provenance import Provenance
from gaitlu.training.task import Batch, Task
from gaitlu.training.trainer.checkpoint import load_weights, read_checkpoint
from gaitlu.training.trainer.compiling import compile_if_possible
from gaitlu.training.trainer.processes import gather
from gaitlu.training.user_code import check_arguments, construct, resolve

_FREE_MODEL_SETTINGS = ("recompute_blocks", "zero_shot", "source")  # may differ from those of the --init model
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class LossSettings(Settings):
    scale: float = Field(default=16, gt=0)  # cosines are multiplied by it
    smoothing: float = Field(default=0.1, ge=0, lt=1)
    negatives: bool = True  # contrastive: false only pulls each pair together
    margin: float = Field(default=0.3, ge=0)  # supervised, like the next two
    triplet_weight: float = Field(default=1, ge=0)
    cross_entropy_weight: float = Field(default=0, ge=0)
    source: str = ""  # a loss of your own, in place of all the above: FILE.py:NAME or package.module:NAME
    options: dict[str, JsonValue] = Field(default_factory=dict)  # its keyword arguments

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.triplet_weight and not self.cross_entropy_weight:
            raise ValueError("triplet_weight and cross_entropy_weight cannot both be zero")
        if self.options and not self.source:
            raise ValueError("options are for a loss of your own, which --loss names")
        return self


class OwnLoss(nn.Module):
    """A user's function or module. A module's constructor may ask for `channels`, `parts` and `subjects`."""

    def __init__(self, settings: LossSettings, embedding_shape: tuple[int, int], subjects: int = 0) -> None:
        super().__init__()
        self._name, self.function = settings.source, resolve(settings.source)
        if inspect.isclass(self.function):
            sizes = dict(zip(("channels", "parts"), embedding_shape), subjects=subjects)
            self.function = construct(settings.source, "loss", settings.options, sizes)
        else:
            check_arguments(settings.source, "loss", None, None, **settings.options)
            self.function = functools.partial(self.function, **settings.options)

    def forward(self, first: Tensor, second: Tensor) -> dict[str, Tensor]:
        result = self.function(first, second)
        terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if "loss" not in terms or not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms.values()):
            raise SettingsError(f'{self._name} must return a tensor of one value, or a dict of such with a "loss"')
        if not terms["loss"].requires_grad:
            raise SettingsError(f"The result of {self._name} has no gradient, so nothing could be learnt from it")
        return {name: term.reshape(()) for name, term in terms.items()}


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
        self,
        encoder: Encoder,
        augment: AugmentSettings,
        loss: LossSettings,
        finetune: FinetuneSettings,
        own_loss: OwnLoss | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.loss, self.finetune, self.own_loss = encoder, loss, finetune, own_loss
        # Warping a finished GOFI would leave its hues wrong, so those are mirrored as they are read.
        self.augment = nn.Identity() if encoder.pictures.kind == "gofi" else SpatialAugmentation(augment)
        self._own_model = isinstance(encoder.settings, OwnModelSettings)
        self.may_leave_parameters_unused = self._own_model or own_loss is not None
        self._compiled_pool: Callable[[Tensor], Tensor] | None = None
        self._recompute_first_clips = False
        if finetune.enabled:
            for block in encoder.blocks()[: finetune.frozen_blocks]:
                block.requires_grad_(False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        views = batch["clips"]
        full_precision = torch.autocast(views.device.type, enabled=False)
        with full_precision:
            clips = self.augment(unpack_clips(views.flatten(0, 1), self.encoder.pictures))
        # One forward pass for each clip of the pair, so that a clip shares no batch statistics with its positive.
        pool, (first, *others) = self._compiled_pool or self.encoder.pool, clips.chunk(len(views))
        pooled = [
            recompute(pool, first, self.encoder) if self._recompute_first_clips else pool(first),
            *map(pool, others),
        ]
        with full_precision:
            return self.losses([gather(features) for features in pooled], batch)

    def losses(self, views: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError

    def compile_hot_path(self) -> None:
        self._compiled_pool = compile_if_possible(self.encoder.pool)

    def use_channels_last(self) -> None:
        if not self._own_model:  # in that format, a `.view` in the user's code would fail
            super().use_channels_last()

    def memory_savings(self) -> list[tuple[str, Callable[[], None]]]:
        chains = [m for m in self.encoder.modules() if isinstance(m, Blocks) and m.recomputed < len(m)]

        def recompute_blocks() -> None:
            for blocks in chains:
                blocks.recomputed = len(blocks)

        return [("every block is recomputed in the backward pass", recompute_blocks)] if chains else []

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.finetune.enabled and self.finetune.frozen_norms:
            for module in self.encoder.modules():
                if isinstance(module, _BATCH_NORMS):
                    module.eval()
        return self

    def parameter_groups(self) -> list[dict[str, Any]]:
        if not self.finetune.enabled:
            return super().parameter_groups()
        backbone = {parameter for layer in self.encoder.pooling_layers() for parameter in layer.parameters()}
        projector = set(self.encoder.projector.parameters()) if hasattr(self.encoder, "projector") else set()
        learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [p for p in learning if p in backbone], "lr": self.finetune.backbone_rate},
            {"params": [p for p in learning if p in projector], "lr": self.finetune.projector_rate},
            {"params": [p for p in learning if p not in backbone and p not in projector]},
        ]

    def begin(self, init: Path | None) -> Provenance | None:
        if init is None:
            if self.finetune.enabled:
                raise SettingsError("This recipe fine-tunes a model: name its run or checkpoint with --init.")
            return None
        source, target = read_checkpoint(init), self.encoder
        _check_same_model(source.model(init), target.settings, init)
        if (flow_source := source.facts.get("flow_source")) != target.flow_source:
            raise GaitluError(
                f"{init} was trained on flow from the {flow_source} image, and this data holds flow from the "
                f"{target.flow_source} image. The two do not mix."
            )
        # Changing the objective swaps the last layers, so only those may be new or left over.
        pooling = tuple(f"{name}." for name, layer in target.named_children() if layer in target.pooling_layers())
        found, wanted = source.encoder_weights(), target.state_dict()
        new = {name: values for name, values in wanted.items() if not name.startswith(pooling)}
        kept = {name: values for name, values in found.items() if name in wanted or name.startswith(pooling)}
        load_weights(target, new | kept, init)
        return source.provenance


class ContrastiveTask(EncoderTask):
    """Each clip's prediction must pick the other clip of its walker among the whole batch's."""

    def losses(self, views: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        keys = [self.encoder.projector(features) for features in views]
        if self.own_loss is not None:
            return dict(self.own_loss(*keys))
        queries = [self.encoder.predictor(projected) for projected in keys]
        return {"loss": (self._one_way(queries[0], keys[1]) + self._one_way(queries[1], keys[0])) / 2}

    def memory_savings(self) -> list[tuple[str, Callable[[], None]]]:
        def recompute_first_clips() -> None:
            self._recompute_first_clips = True

        return [*super().memory_savings(), ("the two clips of each pair take turns in it", recompute_first_clips)]

    def begin(self, init: Path | None) -> Provenance | None:
        earlier = super().begin(init)
        return earlier and earlier.without_names()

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
        own_loss: OwnLoss | None = None,
    ) -> None:
        super().__init__(encoder, augment, loss, finetune, own_loss)
        self.identity = identity

    def losses(self, views: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        embeddings, labels = self.encoder.finish(views[0]), batch["labels"]
        if self.own_loss is not None:
            return dict(self.own_loss(embeddings, labels))
        terms, total = {}, embeddings.new_zeros(())
        if self.identity is not None:
            terms["cross_entropy"] = self.identity(embeddings, labels)
            total = total + self.loss.cross_entropy_weight * terms["cross_entropy"]
        if self.loss.triplet_weight:
            terms["triplet"] = triplet_loss(embeddings, labels, self.loss.margin, batch.get("positive_pairs")).mean()
            total = total + self.loss.triplet_weight * terms["triplet"]
        return {"loss": total} | (terms if len(terms) > 1 else {})


def _check_same_model(source: Settings, target: Settings, init: Path) -> None:
    """Compare the settings, since a changed stride leaves the weights' shapes the same."""
    theirs, ours = flatten(source.model_dump(mode="json")), flatten(target.model_dump(mode="json"))
    if theirs["architecture"] != ours["architecture"]:
        raise GaitluError(f"{init} does not fit: it is {theirs['architecture']}, and the recipe {ours['architecture']}")
    if keys := [key for key in theirs | ours if theirs.get(key) != ours.get(key) and key not in _FREE_MODEL_SETTINGS]:
        advice = [
            f"add --set 'model.{key}={json.dumps(theirs[key])}'" if key in theirs else f"leave out model.{key}"
            for key in keys
        ]
        raise GaitluError(f"{init} does not fit the recipe's model. To train a model of its shape, {', '.join(advice)}")
