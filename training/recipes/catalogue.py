"""The recipes that `gaitlu train` knows."""

import difflib
from collections.abc import Iterator
from typing import Any, NamedTuple

from gaitlu.pipeline.errors import SettingsError
from gaitlu.training.models.gaitssb import OPENGAIT_MODEL
from gaitlu.training.recipes.cpu import CPU_CASIA_B
from gaitlu.training.recipes.gait import DeepGaitV2Recipe, GaitBaseRecipe, GaitSSBRecipe, GOFNRecipe
from gaitlu.training.task import Recipe
from gaitlu.training.view.recipes import VIEW_RECIPES

GPU_DEFAULT, CPU_DEFAULT = "gaitssb-pretrain", "gaitssb-small-pretrain"


def _schedule(steps: int, *drops: int) -> dict[str, Any]:
    return {"loop.steps": steps, "optimiser.schedule": "drops", "optimiser.drops": [drop / steps for drop in drops]}


def _variant(base: Recipe, name: str, about: str, changes: dict[str, Any]) -> Recipe:
    return base.changed({"name": name, "about": about} | changes)


# The two directions of the loss are averaged. OpenGait sums them, at half this rate and twice this decay: same update.
_PRETRAIN = _variant(
    GaitSSBRecipe(name=""),
    GPU_DEFAULT,
    "The paper's pre-training: 512 pairs of clips, no labels",
    {"optimiser": {"method": "sgd", "rate": 0.1, "weight_decay": 2.5e-4}} | _schedule(150_000, 80_000, 120_000),
)
_OPENGAIT_PRETRAIN = _variant(
    _PRETRAIN,
    "opengait-pretrain",
    "Pre-training as OpenGait released it: 31 parts, overlapping clips, no view sampling",
    {
        "model": OPENGAIT_MODEL.model_dump() | {"recompute_blocks": 2},
        "batch": {"pairing": "independent", "view_sampling": False},
        "augment": {"style": "opengait", "affine": 0.2, "perspective": 0.2, "dilation": 0.2, "blur": 0.2},
        "loop.sync_batch_norm": True,
    },
)


class _Benchmark(NamedTuple):
    protocol: str
    title: str
    subjects: int  # in a batch
    sequences_per_subject: int
    finetune: tuple[int, ...]  # steps, then the steps at which rates drop
    scratch: tuple[int, ...]
    opengait: dict[str, Any] | None  # how its fine-tuning config differs; None if it has none


_SHORT, _LONG = (12_000, 6_000, 8_000, 10_000), (80_000, 50_000, 60_000, 70_000)
_CASIA_SCRATCH, _LONG_SCRATCH = (40_000, 10_000, 20_000, 30_000), (120_000, 60_000, 80_000, 100_000)
_OPENGAIT_CASIA = _schedule(*_SHORT) | {"optimiser.weight_decay": 5e-4}
_OPENGAIT_MVLP = {"optimiser.weight_decay": 5e-3, "finetune.frozen_blocks": 1}
_BENCHMARKS = (
    _Benchmark("casia-b", "CASIA-B", 8, 16, (12_000, 10_000), _CASIA_SCRATCH, _OPENGAIT_CASIA),
    _Benchmark("casia-b-star", "CASIA-B*", 8, 16, (12_000, 10_000), _CASIA_SCRATCH, None),
    _Benchmark("ou-mvlp", "OU-MVLP", 32, 16, _LONG, _LONG_SCRATCH, _OPENGAIT_MVLP),
    _Benchmark("grew", "GREW", 128, 4, _LONG, _LONG_SCRATCH, {}),
    _Benchmark("gait3d", "Gait3D", 64, 4, _SHORT, (60_000, 20_000, 40_000, 50_000), {}),
)


def _benchmark_recipes(benchmark: _Benchmark) -> Iterator[Recipe]:
    name, title, each = benchmark.protocol, benchmark.title, benchmark.sequences_per_subject
    supervised = {
        "objective": "supervised",
        "data.protocol": name,
        "batch": {"sequences": benchmark.subjects * each, "sequences_per_subject": each, "frames": 30},
        "augment.spatial": False,
    }
    finetune = supervised | {"finetune.enabled": True, "optimiser.weight_decay": 0} | _schedule(*benchmark.finetune)
    scratch = supervised | {"optimiser.weight_decay": 5e-4} | _schedule(*benchmark.scratch)
    yield _variant(_PRETRAIN, f"gaitssb-finetune-{name}", f"The paper's fine-tuning on {title}; needs --init", finetune)
    yield _variant(_PRETRAIN, f"gaitssb-scratch-{name}", f"The paper's training from scratch on {title}", scratch)
    if benchmark.opengait is not None:
        released = {"finetune.frozen_blocks": 2, "optimiser.min_rate": 1e-4, "loop.sync_batch_norm": False}
        about = f"OpenGait's fine-tuning on {title}; needs --init"
        yield _variant(_OPENGAIT_PRETRAIN, f"opengait-finetune-{name}", about, finetune | released | benchmark.opengait)


class _Baseline(NamedTuple):
    """One of OpenGait's configs for GaitBase or DeepGaitV2."""

    protocol: str
    subjects: int  # in a batch
    sequences_per_subject: int
    schedule: tuple[int, ...]  # steps, then the steps at which rates drop
    changes: dict[str, Any]


_TITLES = {each.protocol: each.title for each in _BENCHMARKS} | {"ccpg": "CCPG", "sustech1k": "SUSTech1K"}
_60K, _120K = (60_000, 20_000, 40_000, 50_000), (120_000, 60_000, 80_000, 100_000)
_180K = (180_000, 80_000, 120_000, 150_000)
_WARPS = {"augment": {"perspective": 0.2, "flip": 0.2, "affine": 0.2}}
_22_LAYERS = {"model.depths": [1, 4, 4, 1]}
_SUSTECH1K = _Baseline("sustech1k", 8, 8, (50_000, 20_000, 30_000, 40_000), _WARPS | {"batch.frames": 10})
_GAITBASE = (
    _Baseline("casia-b", 8, 16, _60K, {"augment": {"affine": 0.3, "erasing": 0.3}}),
    _Baseline("ou-mvlp", 32, 8, _120K, {}),
    _Baseline("grew", 32, 4, _180K, _WARPS),
    _Baseline("gait3d", 32, 4, _60K, _WARPS),
    _Baseline("ccpg", 8, 16, _60K, {}),
    _SUSTECH1K,  # OpenGait has none for GaitBase, so this is DeepGaitV2's
)
_DEEPGAITV2 = (
    _Baseline("casia-b", 8, 16, _60K, _WARPS),
    _Baseline("ou-mvlp", 32, 8, _120K, _WARPS),
    _Baseline("grew", 32, 4, _180K, _WARPS | _22_LAYERS),
    _Baseline("gait3d", 32, 4, _60K, _WARPS | _22_LAYERS),
    _Baseline("ccpg", 8, 16, _60K, _WARPS),
    _SUSTECH1K,
)
_BASELINE_TRAINING = {
    "objective": "supervised",
    "batch.frames": 30,
    # OpenGait moves corners by up to 10 of 64 px before it cuts the sides off, which is 7 of 44.
    "augment": {"flip": 0, "affine": 0, "perspective": 0, "dilation": 0, "shear": 0, "perspective_px": 7},
    "loss": {"margin": 0.2, "cross_entropy_weight": 1},
    "optimiser": {"method": "sgd", "rate": 0.1, "weight_decay": 5e-4},
    "loop.sync_batch_norm": True,
}


def _baseline_recipes(base: Recipe, title: str, configs: tuple[_Baseline, ...]) -> Iterator[Recipe]:
    pretraining = _PRETRAIN.model_dump(include={"optimiser", "loop"})
    yield _variant(base, f"{base.name}-pretrain", f"{title} on GaitSSB's pre-training, with no labels", pretraining)
    for config in configs:
        each = config.sequences_per_subject
        changes = {
            "data.protocol": config.protocol,
            "batch": {"sequences": config.subjects * each, "sequences_per_subject": each},
        }
        about = f"{title} on {_TITLES[config.protocol]}, with OpenGait's settings"
        changes |= _schedule(*config.schedule) | config.changes
        yield _variant(base.changed(_BASELINE_TRAINING), f"{base.name}-{config.protocol}", about, changes)


_SMALL_PRETRAIN = _variant(
    GaitSSBRecipe(name=""),
    CPU_DEFAULT,
    "A small GaitSSB, pre-trained without labels in minutes on a CPU",
    {
        "model": {"widths": [16, 32, 64], "strides": [2, 1, 1], "stem_stride": 2, "embedding_width": 64},
        "batch": {"sequences": 32, "frames": 8, "spare_frames": 12},
        "optimiser": {"rate": 2e-3, "weight_decay": 0.01, "warmup_steps": 20},
        "loop.steps": 600,
    },
)
_SMALL = _variant(
    _SMALL_PRETRAIN,
    "gaitssb-small",
    "A small GaitSSB, trained on subject labels in minutes on a CPU",
    {"objective": "supervised", "augment": {"affine": 0, "perspective": 0}, "loss.cross_entropy_weight": 0.1},
)
_SMALL_FINETUNE = _variant(
    _SMALL,
    "gaitssb-small-finetune",
    f"Fine-tuning of {CPU_DEFAULT} on subject labels; needs --init",
    {"finetune": {"enabled": True, "backbone_rate": 5e-4, "projector_rate": 1e-3}},
)
_DEMO = _variant(
    _SMALL,
    "gaitssb-demo",
    "A tiny GaitSSB, trained on subject labels in half a minute",
    {"model": {"widths": [16, 32], "strides": [2, 1], "embedding_width": 32}, "loop.steps": 300},
)

_GOFN = _variant(
    GOFNRecipe(name=""),
    "gofn-casia-b",
    "GOFN on CASIA-B, subjects 001-062",
    {
        "objective": "supervised",
        "data.protocol": "casia-b-62",
        "batch": {"sequences": 128, "sequences_per_subject": 16, "frames": 30},
        "loss": {"margin": 0.2, "cross_entropy_weight": 0.1},
        "optimiser": {"rate": 3e-4, "weight_decay": 0.01, "warmup_steps": 1000, "max_gradient_norm": 5},
        "loop.steps": 40_000,
    },
)
_GOFN_CASIA_C = _variant(
    _GOFN,
    "gofn-casia-c",
    "GOFN on CASIA-C, subjects 001-024; --protocol casia-c-62 or casia-c-100 takes more",
    {"data.protocol": "casia-c-24", "batch": {"sequences": 64, "sequences_per_subject": 8}},
)
_GOFN_SMALL = _variant(
    _GOFN,
    "gofn-small",
    "A small GOFN, trained on subject labels in minutes on a CPU",
    {
        "data.protocol": "",
        "model": {"widths": [[16, 32]], "stem_stride": 2, "heads": 2, "feed_forward_width": 32, "embedding_width": 32},
        "batch": {"sequences": 32, "sequences_per_subject": 4, "frames": 8},
        "optimiser": {"rate": 2e-3, "warmup_steps": 20},
        "loop.steps": 600,
    },
)
_GOFN_CONTRASTIVE = {"objective": "contrastive", "data.protocol": "", "augment.flip": 0.5}
_GOFN_PRETRAIN = _variant(
    _GOFN,
    "gofn-pretrain",
    "Our extension: GOFN without labels, on GaitSSB's contrastive objective",
    _GOFN_CONTRASTIVE | {"batch": {"sequences": 256, "frames": 16}, "loop.steps": 150_000},
)
_GOFN_SMALL_PRETRAIN = _variant(
    _GOFN_SMALL,
    "gofn-small-pretrain",
    "Our extension: a small GOFN without labels, in minutes on a CPU",
    _GOFN_CONTRASTIVE | {"batch.spare_frames": 12, "loop.steps": 400},
)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        *(_SMALL_PRETRAIN, _SMALL, _SMALL_FINETUNE, _DEMO, _GOFN_SMALL, _GOFN_SMALL_PRETRAIN),
        CPU_CASIA_B,
        *(_PRETRAIN, _OPENGAIT_PRETRAIN),
        *(recipe for benchmark in _BENCHMARKS for recipe in _benchmark_recipes(benchmark)),
        *_baseline_recipes(GaitBaseRecipe(name="gaitbase"), "GaitBase", _GAITBASE),
        *_baseline_recipes(DeepGaitV2Recipe(name="deepgaitv2"), "DeepGaitV2", _DEEPGAITV2),
        *(_GOFN, _GOFN_CASIA_C, _GOFN_PRETRAIN),
        *VIEW_RECIPES,
    )
}


def get_recipe(name: str) -> Recipe:
    if name.lower() in RECIPES:
        return RECIPES[name.lower()]
    close = difflib.get_close_matches(name.lower(), RECIPES, 3, 0.4)
    hint = f" Did you mean {' or '.join(close)}?" if close else ""
    raise SettingsError(f"Unknown recipe {name!r}.{hint} `gaitlu train --list` shows them all.")
