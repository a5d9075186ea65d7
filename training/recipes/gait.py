"""The settings of a gait encoder's run, and how they become a job for the loop."""

from collections.abc import Callable
from typing import Literal, Self

import torch
from pydantic import Field, model_validator

from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import text_column
from gaitlu.pipeline.settings import Settings
from gaitlu.training.augment import AugmentSettings
from gaitlu.training.data.batches import ClipBatches
from gaitlu.training.data.pictures import check_flow
from gaitlu.training.data.sampling import BatchSettings
from gaitlu.training.data.selection import DataSettings, TrainingSet
from gaitlu.training.embedding import embed
from gaitlu.training.evaluation import evaluate, get_protocol
from gaitlu.training.losses import IdentityLoss
from gaitlu.training.models import Encoder, GaitSSBSettings, GOFNSettings, make_encoder
from gaitlu.training.objectives import ContrastiveTask, EncoderTask, FinetuneSettings, LossSettings, SupervisedTask
from gaitlu.training.task import Job, Recipe
from gaitlu.training.trainer.processes import World


class EvaluateSettings(Settings):
    """Scores while training: by default on the subjects that the `data` section holds out of the first dataset."""

    every_steps: int = Field(default=0, ge=0)  # 0: never
    data: str = ""
    protocol: str = ""
    partition: str = ""
    distance: Literal["euclidean", "cosine"] = "euclidean"


class GaitRecipe(Recipe):
    objective: Literal["contrastive", "supervised"] = "contrastive"
    model: GaitSSBSettings | GOFNSettings
    data: DataSettings = DataSettings()
    batch: BatchSettings = BatchSettings()
    augment: AugmentSettings = AugmentSettings()
    loss: LossSettings = LossSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    def prepare(self, datasets: list[Dataset], world: World) -> Job:
        pairs = self.objective == "contrastive"
        data = TrainingSet(datasets, self.data, labelled=not pairs, seed=self.loop.seed)
        encoder = make_encoder(self.model.model_dump(), pretraining=pairs)
        encoder.flow_source = check_flow(datasets, encoder.pictures, None)
        mirror_share = self.augment.flip if self.augment.spatial else 0
        batches = ClipBatches(data, self.batch, encoder.pictures, pairs, self.loop.seed, world, mirror_share)
        people = "" if pairs else f" of {len(data.subjects):,} subjects"
        summary = f"Training on {len(data):,} sequences{people}, {batches.size} in a batch."
        return Job(
            self._task(encoder, len(data.subjects)),
            batches,
            facts={"sequences": data.fingerprint(), "subjects": data.subjects, "flow_source": encoder.flow_source},
            notes=[summary, *data.notes, *batches.notes],
            evaluate=self._scorer(encoder, datasets[0]) if self.evaluate.every_steps and world.leads else None,
            evaluate_every_steps=self.evaluate.every_steps,
        )

    def _task(self, encoder: Encoder, subjects: int) -> EncoderTask:
        if self.objective == "contrastive":
            return ContrastiveTask(encoder, self.augment, self.loss, self.finetune)
        identity = None
        if self.loss.cross_entropy_weight:
            parts, width = sum(self.model.bins), self.model.embedding_width
            identity = IdentityLoss(parts, width, subjects, self.loss.scale, self.loss.smoothing)
        return SupervisedTask(encoder, self.augment, self.loss, self.finetune, identity)

    def _scorer(self, encoder: Encoder, first: Dataset) -> Callable[[torch.device], dict[str, float]]:
        """Whatever can be wrong with the test set is found now, not hours into the run."""
        settings = self.evaluate
        dataset = Dataset(settings.data) if settings.data else first
        name = settings.protocol or ("" if settings.data else self.data.protocol)
        partition = settings.partition or (None if settings.data else self.data.chosen_partition())
        if not name and not partition:
            raise SettingsError("evaluate.every_steps needs a test set: give evaluate.protocol or evaluate.partition")
        protocol = get_protocol(name or "custom", partition)
        tested = dataset.filter(protocol.require_test_rows(text_column(dataset.index, "subject")))
        check_flow([tested], encoder.pictures, encoder.flow_source)

        def score(device: torch.device) -> dict[str, float]:
            embeddings = embed(encoder, tested, device)
            return dict(evaluate(embeddings, protocol, distance=settings.distance, device=device.type).scores)

        return score


class GaitSSBRecipe(GaitRecipe):
    model: GaitSSBSettings = GaitSSBSettings()


class GOFNRecipe(GaitRecipe):
    model: GOFNSettings = GOFNSettings()
    augment: AugmentSettings = AugmentSettings(flip=0, affine=0, perspective=0, dilation=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        augment = self.augment
        others = augment.affine or augment.perspective or augment.dilation or augment.blur
        if self.model.input == "gofi" and augment.spatial and others:
            raise ValueError("GOFI takes augment.flip alone: the other transforms would not match the stored flow")
        return self
