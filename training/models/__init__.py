"""Gait encoders, as plain PyTorch modules."""

from typing import Any

from gaitlu.training.models.encoder import Encoder
from gaitlu.training.models.gaitssb import GaitSSB, GaitSSBSettings
from gaitlu.training.models.gofn import GOFN, GOFNSettings

__all__ = ["GOFN", "Encoder", "GOFNSettings", "GaitSSB", "GaitSSBSettings", "make_encoder"]


def make_encoder(settings: dict[str, Any], pretraining: bool) -> Encoder:
    """The encoder that a recipe's model section describes, with random weights."""
    if settings["architecture"] == "gofn":
        return GOFN(GOFNSettings(**settings), pretraining)
    return GaitSSB(GaitSSBSettings(**settings), pretraining)
