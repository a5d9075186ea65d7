"""Optimisers, and a rate schedule that depends on the step alone."""

import math
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from gaitlu.pipeline.settings import Settings
from gaitlu.training.trainer.muon import Muon


class OptimiserSettings(Settings):
    method: Literal["sgd", "adamw", "muon"] = "adamw"  # muon: for convolution kernels, with AdamW for the rest
    rate: float = Field(default=1e-3, gt=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0, ge=0)
    schedule: Literal["drops", "cosine", "linear"] = "cosine"
    drops: tuple[Annotated[float, Field(gt=0, le=1)], ...] = ()  # shares of the run after which rates fall tenfold
    warmup_steps: int = Field(default=0, ge=0)
    min_rate: float = Field(default=0, ge=0)
    max_gradient_norm: float = Field(default=0, ge=0)  # 0: no clipping


def make_optimiser(groups: list[dict[str, Any]], settings: OptimiserSettings, fused: bool) -> torch.optim.Optimizer:
    groups = [group | {"first_lr": group.get("lr", settings.rate)} for group in groups if group["params"]]
    if settings.method == "sgd":
        return torch.optim.SGD(
            groups, settings.rate, momentum=settings.momentum, weight_decay=settings.weight_decay, foreach=True
        )
    betas = (settings.momentum, 0.999)
    method = Muon if settings.method == "muon" else torch.optim.AdamW
    return method(groups, settings.rate, betas, weight_decay=settings.weight_decay, fused=fused)


def rate_factor(settings: OptimiserSettings, step: int, steps: int) -> float:
    """The share of the starting rate for the update that follows `step` finished ones, in a run of `steps`."""
    warmup = min(1.0, (step + 1) / max(settings.warmup_steps, 1))
    if settings.schedule == "cosine":
        return warmup * (1 + math.cos(math.pi * step / steps)) / 2
    if settings.schedule == "linear":
        return warmup * (1 - step / steps)
    return warmup * 0.1 ** sum(step >= round(share * steps) for share in settings.drops)


def set_rates(optimiser: torch.optim.Optimizer, settings: OptimiserSettings, step: int, steps: int) -> float:
    """Returns the highest of the groups' rates."""
    factor = rate_factor(settings, step, steps)
    for group in optimiser.param_groups:
        group["lr"] = max(group["first_lr"] * factor, settings.min_rate)
    return float(max(group["lr"] for group in optimiser.param_groups))
