"""Checkpoints: written whole or not at all, read without running code, and carrying their recipe and provenance."""

import hashlib
import io
import os
import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.store import atomic_file
from gaitlu.training.models import Encoder, ModelSettings, OwnModelSettings, make_encoder, model_settings
from gaitlu.training.opengait.weights import SharedModel, from_opengait
from gaitlu.training.provenance import DataRecord, Provenance, Stage
from gaitlu.training.user_code import Code, name_of

FORMAT_VERSION = 2  # version 1 had no provenance
CHECKPOINT_NAME = "checkpoint.pt"
EXPORT_KEY = "gaitlu"  # in a checkpoint exported to OpenGait: what its layout has no place for


@dataclass(frozen=True)
class Checkpoint:
    recipe: dict[str, Any]
    step: int
    weights: dict[str, Tensor]  # of the task; the encoder's begin with "encoder."
    provenance: Provenance
    facts: dict[str, Any] = field(default_factory=dict)  # about the training data
    progress: dict[str, Any] = field(default_factory=dict)  # the optimiser's state, needed only to resume

    @property
    def pretrained(self) -> bool:
        return self.recipe.get("objective") == "contrastive"

    def model(self, source: object) -> ModelSettings:
        try:
            return model_settings(self.recipe["model"])
        except (KeyError, ValueError):
            raise GaitluError(f"{source} holds no gait encoder: its recipe is {self.recipe.get('name')}") from None

    def encoder_weights(self) -> dict[str, Tensor]:
        prefix = "encoder."
        return {name.removeprefix(prefix): values for name, values in self.weights.items() if name.startswith(prefix)}

    def write(self, path: Path) -> None:
        provenance = self.provenance.model_dump(mode="json")
        save_whole({"format_version": FORMAT_VERSION} | vars(self) | {"provenance": provenance}, path)


def save_whole(content: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()  # torch's own writer would hide a full disk behind a RuntimeError
    torch.save(content, buffer)
    with atomic_file(path) as file:
        file.write(buffer.getbuffer())


def read_checkpoint(run_or_checkpoint: str | os.PathLike[str]) -> Checkpoint:
    """One of ours, or a GaitBase, DeepGaitV2 or GaitSSB checkpoint of OpenGait's."""
    given = Path(run_or_checkpoint)
    path = given / CHECKPOINT_NAME if given.is_dir() else given
    if not path.is_file():
        raise GaitluError(f"{given} is not a training run or a checkpoint: there is no {path}")
    content = _load(path)
    try:
        if "format_version" not in content:
            return _from_opengait(content)
        if (version := content.pop("format_version")) > FORMAT_VERSION:
            raise GaitluError(
                f"{path} has format version {version}, and this gaitlu reads up to {FORMAT_VERSION}. Upgrade gaitlu."
            )
        provenance = _version_1_provenance(content) if version == 1 else Provenance(**content["provenance"])
        return Checkpoint(**content | {"provenance": provenance})
    except (KeyError, TypeError, AttributeError, IndexError, ValueError, RuntimeError, SettingsError):
        raise GaitluError(
            f"{path} is neither a gaitlu checkpoint nor one of OpenGait's GaitBase, DeepGaitV2 or GaitSSB"
        ) from None


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            if zipfile.is_zipfile(file):  # torch stores a CRC for each tensor, and never checks it
                with zipfile.ZipFile(file) as archive:
                    if archive.testzip() is not None:
                        raise ValueError("it fails its CRC check")
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise GaitluError(f"{path} is not a checkpoint, or holds more than tensors and plain values") from None
        except Exception as error:  # torch raises many kinds for a damaged file
            raise GaitluError(f"{path} is damaged or is not a checkpoint: {str(error).partition('. ')[0]}") from None


def _from_opengait(content: dict[str, Any]) -> Checkpoint:
    exported, step = content.get(EXPORT_KEY), int(content.get("iteration", 0))
    model = model_settings(exported["model"]) if exported else None
    if not isinstance(model, SharedModel | None):
        raise ValueError("not a model that OpenGait has")
    recipe, weights = from_opengait(content["model"], model)
    if exported:
        return Checkpoint(recipe, step, weights, Provenance(**exported["provenance"]))
    stage = Stage(recipe=recipe["name"], step=step, weights=weights_digest(weights))
    return Checkpoint(recipe, step, weights, Provenance(stages=(stage,), complete=False))


def _version_1_provenance(content: dict[str, Any]) -> Provenance:
    """It knew its recipe and its subjects, but neither its datasets nor its `--init`."""
    recipe, facts = content["recipe"], content.get("facts", {})
    stage = Stage(
        recipe=recipe["name"],
        step=content["step"],
        seed=recipe.get("loop", {}).get("seed"),
        version="0.1.0",
        datasets=(DataRecord(fingerprint=facts.get("sequences", "")[:16]).with_subjects(facts.get("subjects", ())),),
        split=recipe.get("data", {}).get("protocol", ""),
        weights=weights_digest(content["weights"]),
    )
    return Provenance(stages=(stage,), complete=False)


def weights_digest(weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for values in weights.values():
        if isinstance(values, Tensor):  # a user's module may keep other state too
            digest.update(values.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def load_encoder(run_or_checkpoint: str | os.PathLike[str], model: Code | None = None) -> Encoder:
    """A run's encoder, on the CPU and in evaluation mode.

    A run of your own model needs `model`: its class, or "FILE.py:NAME". A checkpoint never chooses code to run.
    """
    checkpoint = read_checkpoint(run_or_checkpoint)
    settings = checkpoint.model(run_or_checkpoint)
    if isinstance(settings, OwnModelSettings):
        if model is None:
            raise SettingsError(
                f"{run_or_checkpoint} holds the weights of a model of your own, trained as {settings.source!r}. "
                "gaitlu runs no code that you have not named: add --model FILE.py:NAME, or model= in Python."
            )
        settings = settings.changed({"source": name_of(model)})
    elif model is not None:
        raise SettingsError(f"{run_or_checkpoint} holds gaitlu's {settings.architecture}, so leave out --model")
    encoder = make_encoder(settings.model_dump(), checkpoint.pretrained)
    load_weights(encoder, checkpoint.encoder_weights(), run_or_checkpoint)
    encoder.flow_source = checkpoint.facts.get("flow_source")
    encoder.trained_subjects = tuple(filter(None, checkpoint.facts.get("subjects", ())))
    encoder.provenance = checkpoint.provenance
    return encoder.eval()


def load_weights(module: nn.Module, weights: dict[str, Tensor], source: object) -> None:
    """Every tensor must be there and have its shape."""
    expected = module.state_dict()
    problems = [f"{name} is missing" for name in expected if name not in weights]
    problems += [f"{name} is not expected" for name in weights if name not in expected]
    problems += [
        f"{name} is {list(weights[name].shape)}, not {list(values.shape)}"
        for name, values in expected.items()
        if isinstance(values, Tensor) and name in weights and weights[name].shape != values.shape
    ]
    if problems:
        more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise GaitluError(f"{source} does not fit the model: {'; '.join(problems[:3])}{more}")
    module.load_state_dict(weights)
