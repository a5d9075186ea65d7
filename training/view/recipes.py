"""Training the view classifier: four fully connected layers with batch norm, and smoothed labels."""

import zlib
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import atomic_file
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.view import FEATURE_SHAPE, MODEL_NAME, VIEW_CLASSES, ViewTagger
from gaitlu.training.task import Batch, Job, LoopSettings, Recipe, Task
from gaitlu.training.trainer.optimiser import OptimiserSettings
from gaitlu.training.trainer.processes import World
from gaitlu.training.view.clips import ViewClips, dataset_clips, rendered_clips

HOLD_OUT_EVERY = 10  # people


class ClassifierSettings(Settings):
    widths: tuple[Annotated[int, Field(ge=1, le=2048)], ...] = Field(
        default=(256, 128, 128, 64), min_length=1, max_length=8
    )
    smoothing: float = Field(default=0.1, ge=0, lt=1)
    batch_clips: int = Field(default=256, ge=2, le=65_536)


class ViewClassifier(Task):
    def __init__(self, settings: ClassifierSettings) -> None:
        super().__init__()
        widths = [FEATURE_SHAPE[0] * FEATURE_SHAPE[1], *settings.widths]
        self.blocks = [(nn.Linear(*pair, bias=False), nn.BatchNorm1d(pair[1])) for pair in pairwise(widths)]
        self.hidden = nn.Sequential(nn.Flatten(), *(layer for block in self.blocks for layer in (*block, nn.ReLU())))
        self.output = nn.Linear(widths[-1], VIEW_CLASSES)
        self.loss = nn.CrossEntropyLoss(label_smoothing=settings.smoothing)

    def logits(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(features))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.logits(batch["features"]).float()
        correct = logits.argmax(dim=1) == batch["classes"]
        return {"loss": self.loss(logits, batch["classes"]), "accuracy": correct.float().mean()}

    def tagger(self) -> ViewTagger:
        """The same function for NumPy. The module must be in evaluation mode."""
        layers = [*(nn.utils.fuse_linear_bn_eval(*block) for block in self.blocks), self.output]
        return ViewTagger.from_layers([(x.weight.numpy(force=True).T, x.bias.numpy(force=True)) for x in layers])


@dataclass(frozen=True)
class _Batches:
    clips: ViewClips
    size: int
    share: slice
    seed: int

    def __call__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.seed, step])
        rows = rng.integers(len(self.clips), size=self.size)[self.share]
        features = self.clips.features(rows)
        features[::2] = features[::2, :, ::-1]  # a mirror image has the same class
        return {"features": torch.from_numpy(features), "classes": torch.from_numpy(self.clips.classes[rows])}


class ViewRecipe(Recipe):
    """Learns from the view labels of datasets."""

    classifier: ClassifierSettings = ClassifierSettings()
    loop: LoopSettings = LoopSettings(steps=6000, precision="fp32", compile=False, loader_workers=0, log_every_steps=50)
    optimiser: OptimiserSettings = OptimiserSettings(rate=3e-3, weight_decay=0.3, warmup_steps=100)

    def clips(self, datasets: list[Dataset]) -> ViewClips:
        return dataset_clips(datasets)

    def prepare(self, datasets: list[Dataset], world: World) -> Job:
        task = ViewClassifier(self.classifier)
        clips, held_out = self.clips(datasets).split(HOLD_OUT_EVERY)

        def evaluate(_: torch.device) -> dict[str, float]:
            errors = np.abs(task.tagger().classify(held_out.features()) - held_out.classes)
            return {"exact": 100 * float(np.mean(errors == 0)), "within_one_class": 100 * float(np.mean(errors <= 1))}

        def finish(run: Path) -> None:
            with atomic_file(run / MODEL_NAME) as file:
                file.write(task.eval().tagger().content)

        size = self.classifier.batch_clips
        return Job(
            task,
            _Batches(clips, size, world.share(size), self.loop.seed),
            facts={"clips": len(clips), "classes_crc32": zlib.crc32(clips.classes.tobytes())},
            notes=[f"{len(clips):,} clips, and {len(held_out):,} of held-out people. The result is {MODEL_NAME}."],
            evaluate=evaluate if len(held_out) else None,
            evaluate_every_steps=500,
            finish=finish,
        )


class RenderedViewRecipe(ViewRecipe):
    """Learns from walkers that it renders."""

    needs_data: ClassVar[bool] = False

    walkers: int = Field(default=40_000, ge=HOLD_OUT_EVERY, le=5_000_000)

    def clips(self, datasets: list[Dataset]) -> ViewClips:
        if datasets:
            raise SettingsError(
                f"The recipe {self.name} renders its own data. To learn from --data, use view-labelled."
            )
        return rendered_clips(self.walkers, self.loop.seed)


VIEW_RECIPES: list[Recipe] = [
    RenderedViewRecipe(name="view", about="The default view classifier, on rendered walkers"),
    ViewRecipe(name="view-labelled", about="A view classifier on data with view labels, such as OU-MVLP or CASIA-B"),
]
