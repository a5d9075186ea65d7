"""Writing a checkpoint, and a config for it, that OpenGait runs."""

import os
from pathlib import Path
from typing import Any

import torch
import yaml

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.store import atomic_file
from gaitlu.training.losses import IdentityLoss
from gaitlu.training.models import DeepGaitV2Settings, GaitBaseSettings, GaitSSBSettings
from gaitlu.training.models.baselines import BINS, STRIDES
from gaitlu.training.opengait.weights import PYRAMID, SharedModel, class_name, to_opengait
from gaitlu.training.trainer.checkpoint import CHECKPOINT_NAME, EXPORT_KEY, Checkpoint, read_checkpoint, save_whole

CONFIG_NAME = "config.yaml"
# OpenGait's name for each protocol's dataset, and the function that scores it.
_BENCHMARKS = {
    "casia-b": ("CASIA-B", "evaluate_indoor_dataset"),
    "casia-b-star": ("CASIA-B", "evaluate_indoor_dataset"),
    "ou-mvlp": ("OUMVLP", "evaluate_indoor_dataset"),
    "grew": ("GREW", "GREW_submission"),
    "gait3d": ("Gait3D", "evaluate_Gait3D"),
    "ccpg": ("CCPG", "evaluate_CCPG"),
    "sustech1k": ("SUSTech1K", "evaluate_indoor_dataset"),
}
_HEADER = f"""\
# Set data_cfg.dataset_root, and make evaluator_cfg.sampler.batch_size the number of GPUs. Then, in OpenGait's folder:
#   python -m torch.distributed.launch --nproc_per_node=1 opengait/main.py --phase test --cfgs /path/to/{CONFIG_NAME}
"""


def export_checkpoint(
    run_or_checkpoint: str | os.PathLike[str], output: str | os.PathLike[str], protocol: str | None = None
) -> Path:
    """Write checkpoint.pt and config.yaml into a new folder, and return the config's path.

    The config tests on `protocol`: by default the one that the run trained on, or else CASIA-B.
    """
    folder = Path(output).absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise GaitluError(f"{output} already exists. Give a new folder.")
    if protocol and protocol.lower() not in _BENCHMARKS:
        raise SettingsError(f"OpenGait has no protocol {protocol}. It has: {', '.join(_BENCHMARKS)}")
    checkpoint = read_checkpoint(run_or_checkpoint)
    model = checkpoint.model(run_or_checkpoint)
    if not isinstance(model, SharedModel):
        raise GaitluError(f"OpenGait has GaitBase, DeepGaitV2 and GaitSSB, but not the model of {run_or_checkpoint}")
    if unfit := [need for need, met in _requirements(model, checkpoint.pretrained).items() if not met]:
        raise GaitluError(f"OpenGait cannot build the model of {run_or_checkpoint}. It needs {'; '.join(unfit)}.")

    weights = dict(checkpoint.weights)
    if not isinstance(model, GaitSSBSettings) and "identity.classifier.1.weight" not in weights:
        # OpenGait's model always has a classifier, though no embedding passes through it.
        with torch.random.fork_rng([]):
            weights |= IdentityLoss(sum(model.bins), model.embedding_width, 1).state_dict(prefix="identity.")
    state = {name: values.contiguous() for name, values in to_opengait(weights, model).items()}
    ours = {"model": model.model_dump(mode="json"), "provenance": checkpoint.provenance.model_dump(mode="json")}
    save_whole({"model": state, "iteration": checkpoint.step, EXPORT_KEY: ours}, folder / CHECKPOINT_NAME)

    benchmark = (protocol or checkpoint.recipe.get("data", {}).get("protocol", "")).lower()
    classes = state["BNNecks.fc_bin"].shape[2] if "BNNecks.fc_bin" in state else 0
    config = _config(checkpoint, model, classes, benchmark, folder / CHECKPOINT_NAME)
    with atomic_file(folder / CONFIG_NAME) as file:
        file.write((_HEADER + yaml.safe_dump(config, sort_keys=False, default_flow_style=None)).encode())
    return folder / CONFIG_NAME


def _requirements(model: SharedModel, pretrained: bool) -> dict[str, bool]:
    """What OpenGait's classes fix and our settings leave open, and whether the model keeps to each."""
    needs = {"four entries in model.widths": len(model.widths) == 4}
    if isinstance(model, GaitSSBSettings):
        return needs | {
            f"model.bins={list(PYRAMID)}, as in the recipe opengait-pretrain": model.bins == PYRAMID,
            "model.projector_norm=true": model.projector_norm,
            "model.stem_stride=1": model.stem_stride == 1,
            "model.embedding_width equal to the last width": model.embedding_width == model.widths[-1],
            "model.zero_shot=predictor": not pretrained or model.zero_shot == "predictor",
        }
    if isinstance(model, DeepGaitV2Settings):
        return needs | {
            f"model.strides={list(STRIDES)}": model.strides == STRIDES,
            f"model.bins={list(BINS)}": model.bins == BINS,
            "model.embedding_width equal to the third width": (model.embedding_width,) == model.widths[2:3],
        }
    return needs


def _config(checkpoint: Checkpoint, model: SharedModel, classes: int, protocol: str, weights: Path) -> dict[str, Any]:
    """OpenGait takes the sections and keys that are left out from its configs/default.yaml."""
    dataset, scoring = _BENCHMARKS.get(protocol, _BENCHMARKS["casia-b"])
    name = class_name(model, checkpoint.pretrained)
    return {
        "data_cfg": {
            "dataset_name": dataset,
            "test_dataset_name": dataset,
            "dataset_root": "your_path",
            "dataset_partition": f"./datasets/{dataset}/{dataset}.json",
        },
        "model_cfg": {"model": name} | _model_config(model, classes),
        "evaluator_cfg": {
            "restore_hint": str(weights),
            "restore_ckpt_strict": True,
            "save_name": name,
            "enable_float16": False,  # gaitlu embeds in fp32
            "eval_func": scoring,
            "metric": "euc",
            "sampler": {"batch_size": 1, "sample_type": "all_ordered", "frames_all_limit": 720},
            "transform": [{"type": "BaseSilCuttingTransform"}],
        },
    }


def _model_config(model: SharedModel, classes: int) -> dict[str, Any]:
    widths, parts = list(model.widths), sum(model.bins)
    if isinstance(model, DeepGaitV2Settings):
        backbone = {"mode": model.mode, "in_channels": 1, "layers": list(model.depths), "channels": widths}
        return {"Backbone": backbone, "SeparateBNNecks": {"class_num": classes}}
    depths = list(model.depths) if isinstance(model, GaitBaseSettings) else [1] * len(widths)
    shape = {"channels": widths, "layers": depths, "strides": list(model.strides)}
    resnet = {"backbone_cfg": {"type": "ResNet9", "block": "BasicBlock", **shape, "maxpool": False}}
    if isinstance(model, GaitSSBSettings):  # the fine-tuning class reads its rates even to test
        return resnet | {"parts_num": parts, "backbone_lr": [0.0, 1e-3, 1e-3, 1e-3], "projector_lr": 1e-2}
    return resnet | {
        "SeparateFCs": {"in_channels": widths[-1], "out_channels": model.embedding_width, "parts_num": parts},
        "SeparateBNNecks": {"class_num": classes, "in_channels": model.embedding_width, "parts_num": parts},
        "bin_num": list(model.bins),
    }
