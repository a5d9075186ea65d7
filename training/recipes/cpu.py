"""`cpu-casia-b`: as much accuracy as a CPU can buy in minutes. docs/results.md says how its settings were chosen."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.settings import Settings
from gaitlu.training.data.pictures import unpack_clips
from gaitlu.training.models import Encoder
from gaitlu.training.models.templates import TemplateNet, TemplateNetSettings, templates
from gaitlu.training.objectives import EncoderTask, SupervisedTask
from gaitlu.training.recipes.gait import GaitRecipe
from gaitlu.training.task import Batch, Job
from gaitlu.training.trainer.processes import World, gather

# How far each variant moves the waist, and the chest against the knees, in half heights. The first is the subject.
_VARIANT_SHIFTS = ((0.0, 0.0), (0.07, 0.0), (-0.07, 0.0), (0.0, 0.05), (0.0, -0.05))


class WarpSettings(Settings):
    """Warps of the templates, which cost a tenth of warping every frame."""

    # Each subject is also shown with other proportions, as so many different people. With few subjects, the network
    # would otherwise soon know them all by heart.
    variants: int = Field(default=5, ge=1, le=len(_VARIANT_SHIFTS))
    jitter: float = Field(default=0.5, ge=0, le=5)  # at 1, shears, shifts and stretches move a point by a pixel or two


class TemplateTask(SupervisedTask):
    warp = WarpSettings()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        net = self.encoder.module
        assert isinstance(net, TemplateNet)
        full_precision = torch.autocast(batch["clips"].device.type, enabled=False)
        with full_precision:
            clips = self.augment(unpack_clips(batch["clips"][0], self.encoder.pictures))
            pictures = warp_templates(templates(clips), batch["shifts"], self.warp.jitter)
        embeddings = net.embed_templates(pictures)
        with full_precision:
            return self.losses([gather(embeddings)], batch)


def warp_templates(pictures: Tensor, shifts: Tensor, jitter: float) -> Tensor:
    """Give pictures [N, C, H, W] the proportions of `shifts` [N, 2], and a small random affine transform each."""
    count, _, height, width = pictures.shape
    x = torch.linspace(-1, 1, width, device=pictures.device)
    y = torch.linspace(-1, 1, height, device=pictures.device)[:, None]
    noise = (jitter * (2 * torch.rand(6, count, 1, 1) - 1)).to(pictures.device)
    waist, chest = shifts.T[..., None, None]
    source_x = x * (1 + 0.05 * noise[0]) + 0.1 * noise[1] * y + 0.04 * noise[2]
    source_y = y * (1 + 0.02 * noise[3]) + 0.04 * noise[4] * x + 0.015 * noise[5]
    source_y = source_y + waist * torch.cos(y * math.pi / 2) + chest * torch.sin(y * math.pi)
    return F.grid_sample(pictures, torch.stack([source_x, source_y], -1), align_corners=True)


@dataclass(frozen=True)
class VariantBatches:
    """Shows each subject of a batch as one of its variants. "shifts" [N, 2] covers this process's share."""

    batches: Callable[[int], Batch]
    variants: int
    seed: int
    world: World

    def __call__(self, step: int) -> Batch:
        batch = self.batches(step)
        subjects, places = batch["labels"].unique(return_inverse=True)
        drawn = np.random.default_rng([self.seed, 4, step]).integers(self.variants, size=len(subjects))
        variants = torch.from_numpy(drawn)[places]
        shifts = torch.tensor(_VARIANT_SHIFTS)[variants][self.world.share(len(variants))]
        return batch | {"labels": batch["labels"] * self.variants + variants, "shifts": shifts}


class TemplateRecipe(GaitRecipe):
    objective: Literal["supervised"] = "supervised"
    model: TemplateNetSettings = TemplateNetSettings()
    warp: WarpSettings = WarpSettings()

    def prepare_again(self, datasets: list[Dataset], world: World, facts: dict[str, Any]) -> Job:
        job = super().prepare_again(datasets, world, facts)
        return replace(job, batches=VariantBatches(job.batches, self.warp.variants, self.loop.seed, world))

    def _task(self, encoder: Encoder, subjects: int) -> EncoderTask:
        plain = super()._task(encoder, subjects * self.warp.variants)
        assert isinstance(plain, SupervisedTask)
        task = TemplateTask(encoder, self.augment, self.loss, self.finetune, plain.identity, plain.own_loss)
        task.warp = self.warp
        return task


CPU_CASIA_B = TemplateRecipe(name="cpu-casia-b", about="The best on CASIA-B that a CPU trains in minutes").changed(
    {
        "data.protocol": "casia-b",
        "batch": {"sequences": 32, "sequences_per_subject": 4, "frames": 40, "spare_frames": 0},
        "augment.spatial": False,
        "loss": {"margin": 0.2, "cross_entropy_weight": 1},
        "optimiser": {"method": "muon", "rate": 4e-3, "weight_decay": 0.05, "schedule": "linear", "warmup_steps": 20},
        "loop": {"steps": 7000, "compile": False, "log_every_steps": 50},
    }
)
