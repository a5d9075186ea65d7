"""Checkpoints: written whole or not at all, read without running code, and carrying their recipe."""

import io
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import atomic_file
from gaitlu.training.models import Encoder, make_encoder
from gaitlu.training.models.opengait import convert_opengait

FORMAT_VERSION = 1
CHECKPOINT_NAME = "checkpoint.pt"


@dataclass(frozen=True)
class Checkpoint:
    recipe: dict[str, Any]
    step: int
    weights: dict[str, Tensor]  # of the task; the encoder's begin with "encoder."
    facts: dict[str, Any] = field(default_factory=dict)  # about the training data
    progress: dict[str, Any] = field(default_factory=dict)  # the optimiser's state, needed only to resume

    def write(self, path: Path) -> None:
        content = io.BytesIO()  # torch's own writer would hide a full disk behind a RuntimeError
        torch.save({"format_version": FORMAT_VERSION} | vars(self), content)
        with atomic_file(path) as file:
            file.write(content.getbuffer())


def read_checkpoint(run_or_checkpoint: str | os.PathLike[str]) -> Checkpoint:
    """One of ours, or a GaitSSB checkpoint of OpenGait's."""
    given = Path(run_or_checkpoint)
    path = given / CHECKPOINT_NAME if given.is_dir() else given
    if not path.is_file():
        raise GaitluError(f"{given} is not a training run or a checkpoint: there is no {path}")
    with path.open("rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise GaitluError(f"{path} is not a checkpoint, or holds more than tensors and plain values") from None
        except Exception as error:  # torch raises many kinds for a damaged file
            raise GaitluError(f"{path} is damaged or is not a checkpoint: {str(error).partition('. ')[0]}") from None
    try:
        if "format_version" not in content:
            recipe, weights = convert_opengait(content["model"])
            return Checkpoint(recipe, int(content.get("iteration", 0)), weights)
        if (version := content.pop("format_version")) > FORMAT_VERSION:
            raise GaitluError(
                f"{path} has format version {version}, and this gaitlu reads up to {FORMAT_VERSION}. Upgrade gaitlu."
            )
        return Checkpoint(**content)
    except (KeyError, TypeError, AttributeError, IndexError, RuntimeError):
        raise GaitluError(f"{path} is neither a gaitlu checkpoint nor one of OpenGait's GaitSSB") from None


def load_encoder(run_or_checkpoint: str | os.PathLike[str]) -> Encoder:
    """A run's encoder, on the CPU and in evaluation mode."""
    checkpoint = read_checkpoint(run_or_checkpoint)
    recipe = checkpoint.recipe
    try:
        encoder = make_encoder(recipe["model"], pretraining=recipe["objective"] == "contrastive")
    except (KeyError, ValueError):
        raise GaitluError(f"{run_or_checkpoint} holds no gait encoder: its recipe is {recipe.get('name')}") from None
    weights = {
        name.removeprefix("encoder."): values
        for name, values in checkpoint.weights.items()
        if name.startswith("encoder.")
    }
    load_weights(encoder, weights, run_or_checkpoint)
    encoder.flow_source = checkpoint.facts.get("flow_source")
    encoder.trained_subjects = tuple(checkpoint.facts.get("subjects", ()))
    return encoder.eval()


def load_weights(module: nn.Module, weights: dict[str, Tensor], source: object) -> None:
    """Every tensor must be there and have its shape."""
    expected = module.state_dict()
    problems = [f"{name} is missing" for name in expected if name not in weights]
    problems += [f"{name} is not expected" for name in weights if name not in expected]
    problems += [
        f"{name} is {list(weights[name].shape)}, not {list(values.shape)}"
        for name, values in expected.items()
        if name in weights and weights[name].shape != values.shape
    ]
    if problems:
        more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise GaitluError(f"{source} does not fit the model: {'; '.join(problems[:3])}{more}")
    module.load_state_dict(weights)
