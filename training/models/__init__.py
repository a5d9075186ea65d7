"""Gait encoders, as plain PyTorch modules."""

from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from gaitlu.training.models.baselines import DeepGaitV2, DeepGaitV2Settings, GaitBase, GaitBaseSettings
from gaitlu.training.models.blocks import Blocks
from gaitlu.training.models.encoder import Encoder
from gaitlu.training.models.gaitssb import GaitSSB, GaitSSBSettings
from gaitlu.training.models.gofn import GOFN, GOFNSettings
from gaitlu.training.models.module import ModuleEncoder, OwnModelSettings
from gaitlu.training.models.templates import TemplateNetSettings

__all__ = [
    "GOFN",
    "Blocks",
    "DeepGaitV2",
    "DeepGaitV2Settings",
    "Encoder",
    "GOFNSettings",
    "GaitBase",
    "GaitBaseSettings",
    "GaitSSB",
    "GaitSSBSettings",
    "ModelSettings",
    "OwnModelSettings",
    "make_encoder",
    "model_settings",
]

ModelSettings = (
    GaitSSBSettings | GOFNSettings | GaitBaseSettings | DeepGaitV2Settings | TemplateNetSettings | OwnModelSettings
)


def model_settings(values: dict[str, Any]) -> ModelSettings:
    """A recipe's model section, typed by its `architecture`."""
    adapter: TypeAdapter[ModelSettings] = TypeAdapter(Annotated[ModelSettings, Field(discriminator="architecture")])
    return adapter.validate_python(values)


def make_encoder(settings: dict[str, Any], pretraining: bool) -> Encoder:
    """The encoder that a recipe's model section describes, with random weights. This runs an own model's code."""
    typed = model_settings(settings)
    if isinstance(typed, GOFNSettings):
        return GOFN(typed, pretraining)
    if isinstance(typed, GaitSSBSettings):
        return GaitSSB(typed, pretraining)
    return ModuleEncoder(typed, pretraining)
