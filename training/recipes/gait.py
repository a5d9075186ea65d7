"""The settings of a gait encoder's run, and how they become a job for the loop."""

import re
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator

from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.settings import Settings, without_folders
from gaitlu.training.augment import AugmentSettings
from gaitlu.training.data.batches import ClipBatches
from gaitlu.training.data.pictures import check_flow
from gaitlu.training.data.sampling import BatchSettings
from gaitlu.training.data.selection import DataSettings, TrainingSet
from gaitlu.training.embedding import embed
from gaitlu.training.evaluation import evaluate, get_protocol, tested_sequences
from gaitlu.training.losses import IdentityLoss
from gaitlu.training.models import (
    DeepGaitV2Settings,
    Encoder,
    GaitBaseSettings,
    GaitSSBSettings,
    GOFNSettings,
    ModelSettings,
    OwnModelSettings,
    make_encoder,
)
from gaitlu.training.objectives import (
    ContrastiveTask,
    EncoderTask,
    FinetuneSettings,
    LossSettings,
    OwnLoss,
    SupervisedTask,
)
from gaitlu.training.provenance import UNNAMED_SUBJECTS
from gaitlu.training.task import Job, Recipe
from gaitlu.training.trainer.processes import World
from gaitlu.training.user_code import Code, name_of

Scorer = Callable[[torch.device], dict[str, float]]

_FEWEST_USEFUL_WALKERS = 1000  # a cautious guess between 194, which did harm, and 4,000: docs/results.md
_PATH_SETTINGS = (
    ("data", "partition"),
    ("evaluate", "data"),
    ("evaluate", "partition"),
    ("model", "source"),
    ("loss", "source"),
)


class EvaluateSettings(Settings):
    """Scores while training: by default on the subjects that the `data` section holds out of the first dataset."""

    every_steps: int = Field(default=0, ge=0)  # 0: never
    data: str = ""
    protocol: str = ""
    partition: str = ""
    distance: Literal["euclidean", "cosine"] = "euclidean"
    within_recordings: bool = False  # true lets sequences with equal labels match each other, which flatters a model


class GaitRecipe(Recipe):
    objective: Literal["contrastive", "supervised"] = "contrastive"
    model: ModelSettings
    data: DataSettings = DataSettings()
    batch: BatchSettings = BatchSettings()
    augment: AugmentSettings = AugmentSettings()
    loss: LossSettings = LossSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        augment = self.augment
        others = augment.affine or augment.perspective or augment.dilation or augment.blur or augment.erasing
        if getattr(self.model, "input", None) == "gofi" and augment.spatial and others:
            raise ValueError("GOFI takes augment.flip alone: the other transforms would not match the stored flow")
        if self.pretrains and self.loss.source and getattr(self.model, "zero_shot", None) == "predictor":
            raise ValueError("a loss of your own does not train the predictor, so set model.zero_shot=projector")
        return self

    @property
    def pretrains(self) -> bool:
        return self.objective == "contrastive"

    def prepare(self, datasets: list[Dataset], world: World) -> Job:
        return self.prepare_again(datasets, world, {"order": "content"})

    def prepare_again(self, datasets: list[Dataset], world: World, facts: dict[str, Any]) -> Job:
        order = facts.get("order")  # None in a run of 0.1.0, which goes on in the order that it began in
        data = TrainingSet(datasets, self.data, not self.pretrains, self.loop.seed, stored_order=order is None)
        if not self.pretrains and facts.get("subjects"):
            data.keep_classes(facts["subjects"])
        encoder = self._encoder()
        encoder.flow_source = check_flow(datasets, encoder.pictures, None)
        batches = self._batches(data, encoder, world)
        people = f"{data.walker_count:,} walkers" if self.pretrains else f"{sum(map(bool, data.subjects)):,} subjects"
        summary = f"Training on {len(data):,} sequences of {people}, {batches.size} in a batch."
        score, tested = self._scorer(encoder, datasets[0]) if self.evaluate.every_steps and world.leads else (None, ())
        facts = {"sequences": data.fingerprint(), "order": order, "flow_source": encoder.flow_source}
        return Job(
            self._task(encoder, len(data.subjects)),
            batches,
            facts=facts if self.pretrains else facts | {"subjects": data.subjects},
            notes=[summary, *data.notes, *batches.notes, *_flow_notes(data, encoder), *self._size_notes(data)],
            evaluate=score,
            evaluate_every_steps=self.evaluate.every_steps,
            evaluated_subjects=tested,
            records=data.records(),
            split=DataSettings(**self.portable()["data"]).describe_split(),
        )

    def portable(self) -> dict[str, Any]:
        """Files are named without their folders, and pre-training names no subject."""
        settings = super().portable()
        for section, key in _PATH_SETTINGS:
            if key in settings[section]:
                settings[section][key] = without_folders(settings[section][key])
        if self.pretrains and self.data.subjects:
            settings["data"]["subjects"] = UNNAMED_SUBJECTS
        return settings

    def _size_notes(self, data: TrainingSet) -> list[str]:
        if not self.pretrains or data.walker_count >= _FEWEST_USEFUL_WALKERS:
            return []
        return [
            f"WARNING: {data.walker_count:,} walkers are too few. With under {_FEWEST_USEFUL_WALKERS:,}, pre-training "
            "may teach little or do harm. Build more videos, or add rendered walkers: run "
            "`gaitlu render -o rendered`, then train into a new -o with `--data rendered` after your own --data."
        ]

    def _encoder(self) -> Encoder:
        return make_encoder(self.model.model_dump(), self.pretrains)

    def _batches(self, data: TrainingSet, encoder: Encoder, world: World) -> ClipBatches:
        settings = self.batch.changed({"ordered": encoder.reads_order}) if self.batch.ordered == "auto" else self.batch
        mirror_share = self.augment.flip if self.augment.spatial else 0
        return ClipBatches(data, settings, encoder.pictures, self.pretrains, self.loop.seed, world, mirror_share)

    def _task(self, encoder: Encoder, subjects: int) -> EncoderTask:
        loss, (channels, parts) = self.loss, encoder.embedding_shape
        own = OwnLoss(loss, encoder.embedding_shape, 0 if self.pretrains else subjects) if loss.source else None
        if self.pretrains:
            return ContrastiveTask(encoder, self.augment, loss, self.finetune, own)
        classifies = loss.cross_entropy_weight and own is None
        identity = IdentityLoss(parts, channels, subjects, loss.scale, loss.smoothing) if classifies else None
        return SupervisedTask(encoder, self.augment, loss, self.finetune, identity, own)

    def _scorer(self, encoder: Encoder, first: Dataset) -> tuple[Scorer, tuple[str, ...]]:
        """Also the subjects that it scores. A fault in the test set is found now, not hours into the run."""
        settings = self.evaluate
        dataset = Dataset(settings.data) if settings.data else first
        name = settings.protocol or ("" if settings.data else self.data.protocol)
        partition = settings.partition or (None if settings.data else self.data.chosen_partition())
        if not name and not partition:
            raise SettingsError("evaluate.every_steps needs a test set: give evaluate.protocol or evaluate.partition")
        protocol = get_protocol(name or "custom", partition)
        tested = tested_sequences(dataset, protocol, settings.within_recordings)
        check_flow([tested], encoder.pictures, encoder.flow_source)

        def score(device: torch.device) -> dict[str, float]:
            embeddings = embed(encoder, tested, device)
            result = evaluate(
                embeddings, protocol, None, settings.distance, device.type, within_recordings=settings.within_recordings
            )
            return dict(result.scores)

        return score, tuple(tested.index["subject"].unique().to_pylist())


def _flow_notes(data: TrainingSet, encoder: Encoder) -> list[str]:
    if encoder.flow_source is None or all(part.stores_flow(0) for part in data.parts):
        return []
    return ["Flow is computed as it is read. For a long run, `gaitlu import --flow` stores it once."]


class GaitSSBRecipe(GaitRecipe):
    model: GaitSSBSettings = GaitSSBSettings()


class GOFNRecipe(GaitRecipe):
    model: GOFNSettings = GOFNSettings()
    augment: AugmentSettings = AugmentSettings(flip=0, affine=0, perspective=0, dilation=0)


class GaitBaseRecipe(GaitRecipe):
    model: GaitBaseSettings = GaitBaseSettings()


class DeepGaitV2Recipe(GaitRecipe):
    model: DeepGaitV2Settings = DeepGaitV2Settings()


class OwnModelRecipe(GaitRecipe):
    model: OwnModelSettings


def with_own_code(recipe: Recipe, model: Code | None, loss: Code | None) -> Recipe:
    """The recipe with a user's model or loss in place of its own. Its data, batches and schedule stay."""
    if model is None and loss is None:
        return recipe
    if not isinstance(recipe, GaitRecipe):
        raise SettingsError(f"{recipe.name} trains no gait encoder, so it takes no --model or --loss")
    if model is not None:
        section = OwnModelSettings(source=name_of(model), input=getattr(recipe.model, "input", "silhouette"))
        name = f"{recipe.name}-{re.split('[:.]', section.source)[-1]}"
        shared = {key: getattr(recipe, key) for key in GaitRecipe.model_fields}
        recipe = OwnModelRecipe.model_validate(
            shared | {"name": name, "about": f"Your own model, by {recipe.name}", "model": section}
        )
    if loss is not None:
        untrained_predictor = recipe.pretrains and isinstance(recipe.model, GaitSSBSettings)
        changes = {"loss.source": name_of(loss)} | ({"model.zero_shot": "projector"} if untrained_predictor else {})
        recipe = recipe.changed(changes)
    return recipe
