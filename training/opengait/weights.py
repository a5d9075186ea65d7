"""Translating between OpenGait's weights and ours. Only their names differ."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from gaitlu.training.models import DeepGaitV2Settings, GaitBaseSettings, GaitSSBSettings
from gaitlu.training.models.gaitssb import OPENGAIT_MODEL

SharedModel = GaitSSBSettings | GaitBaseSettings | DeepGaitV2Settings
PYRAMID = OPENGAIT_MODEL.bins

# The layers within a block, by our name and then by OpenGait's.
_BLOCK = {"conv1": "conv1", "norm1": "bn1", "conv2": "conv2", "norm2": "bn2", "shortcut": "downsample"}
_P3D_BLOCK = {
    "conv1": "conv1.forward_block.0",
    "norm1": "conv1.forward_block.1",
    "conv2": "conv2.forward_block.0",
    "norm2": "conv2.forward_block.1",
    "temporal_conv": "shortcut3d",
    "temporal_norm": "sbn",
    "shortcut": "downsample",
}
_RESNET = "Backbone.forward_block"


def from_opengait(
    state: Mapping[str, Tensor], model: SharedModel | None = None
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """As much of a recipe as the weights show, and the weights under our names.

    Unless `model` is given, widths and depths are read from the shapes. Strides leave no trace there, and are taken
    to be those of OpenGait's configs. Another model than these three raises a KeyError.
    """
    model = model or _read_model(state)
    weights = _renamed(state, {theirs: ours for ours, theirs in _names(model)})
    recipe = {
        "name": f"OpenGait's {class_name(model, pretrained='predictor.0.fc_bin' in state)}",
        "objective": "contrastive" if "predictor.0.fc_bin" in state else "supervised",
        "model": model.model_dump(mode="json"),
    }
    return recipe, weights


def to_opengait(weights: Mapping[str, Tensor], model: SharedModel) -> dict[str, Tensor]:
    """The weights that OpenGait's model has a place for."""
    names = dict(_names(model))
    return _renamed({name: values for name, values in weights.items() if _prefix(name, names)}, names)


def class_name(model: SharedModel, pretrained: bool) -> str:
    if isinstance(model, GaitSSBSettings):
        return "GaitSSB_Pretrain" if pretrained else "GaitSSB_Finetune"
    return "Baseline" if isinstance(model, GaitBaseSettings) else "DeepGaitV2"


def _renamed(weights: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    prefixes = {name: _prefix(name, names) for name in weights}
    return {names[prefix] + name.removeprefix(prefix): weights[name] for name, prefix in prefixes.items()}


def _prefix(name: str, names: Mapping[str, str]) -> str:
    return next((prefix for prefix in names if name == prefix or name.startswith(f"{prefix}.")), "")


def _names(model: SharedModel) -> Iterator[tuple[str, str]]:
    """Each layer's or weight's name in our checkpoints, and in OpenGait's."""
    if isinstance(model, GaitSSBSettings):
        yield from _backbone_names("encoder.backbone", model, (1,) * len(model.widths))
        for mlp in ("projector", "predictor"):
            yield from ((f"encoder.{mlp}.{layer}.weight", f"{mlp}.{layer}.fc_bin") for layer in (0, 3))
            yield from ((f"encoder.{mlp}.{layer}", f"{mlp}.{layer}.bn1d") for layer in (1, 4))
        yield "encoder.head.weight", "head0.fc_bin"
    else:
        yield from _backbone_names("encoder.module.backbone", model, model.depths)
        yield "encoder.module.head.weight", "FCs.fc_bin"
        yield "identity.classifier.0", "BNNecks.bn1d"
        yield "identity.classifier.1.weight", "BNNecks.fc_bin"


def _backbone_names(ours: str, model: SharedModel, depths: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    mode = model.mode if isinstance(model, DeepGaitV2Settings) else None
    yield f"{ours}.0.0", "layer0.forward_block.0" if mode else f"{_RESNET}.conv1.conv"
    yield f"{ours}.0.1", "layer0.forward_block.1" if mode else f"{_RESNET}.bn1"
    blocks = [(stage, block) for stage, depth in enumerate(depths, 1) for block in range(depth)]
    for number, (stage, block) in enumerate(blocks, 1):
        flat = mode == "2d" or stage == 1
        theirs = f"layer{stage}{'.forward_block' * flat}" if mode else f"{_RESNET}.layer{stage}"
        for layer, their_layer in (_P3D_BLOCK if mode == "p3d" and not flat else _BLOCK).items():
            yield f"{ours}.{number}.{layer}", f"{theirs}.{block}.{their_layer}"


def _read_model(state: Mapping[str, Tensor]) -> SharedModel:
    widths: dict[int, int] = {}
    depths: dict[int, int] = {}
    for name, values in state.items():
        if found := re.search(r"layer([1-4])\.(?:forward_block\.)?(\d+)\.conv1\.(?:forward_block\.0\.)?weight$", name):
            stage = int(found[1])
            widths[stage], depths[stage] = len(values), max(depths.get(stage, 0), int(found[2]) + 1)
    shape: dict[str, Any] = {"widths": [widths[stage] for stage in (1, 2, 3, 4)]}
    if "projector.0.fc_bin" in state:
        return OPENGAIT_MODEL.changed(shape | {"embedding_width": state["projector.0.fc_bin"].shape[2]})
    parts, _, width = state["FCs.fc_bin"].shape
    bins = {16: (16,), sum(PYRAMID): PYRAMID}[parts]
    shape |= {"depths": [depths[stage] for stage in (1, 2, 3, 4)], "bins": bins, "embedding_width": width}
    if f"{_RESNET}.bn1.weight" in state:
        return GaitBaseSettings(**shape)
    mode = "p3d" if "layer2.0.sbn.weight" in state else "3d" if "layer2.0.bn1.weight" in state else "2d"
    return DeepGaitV2Settings.model_validate(shape | {"mode": mode})
