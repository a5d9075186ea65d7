"""One optimiser step, in mixed precision, on any number of processes."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from gaitlu.training.task import Batch, Recipe, Task
from gaitlu.training.trainer.optimiser import make_optimiser, set_rates
from gaitlu.training.trainer.processes import World

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def pick_precision(wanted: str, device: torch.device) -> str:
    if wanted != "auto":
        return wanted
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Without these instructions bf16 is emulated, and far slower than fp32.
    return "bf16" if getattr(torch.cpu, "_is_avx512_bf16_supported", bool)() else "fp32"


class Stepper:
    def __init__(self, task: Task, recipe: Recipe, world: World) -> None:
        self.task, self._recipe, self._world = task, recipe, world
        loop, on_gpu = recipe.loop, world.device.type == "cuda"
        synchronised = loop.sync_batch_norm and on_gpu and world.size > 1
        if synchronised:
            _synchronise_batch_norm(task)
        task.to(world.device).train()
        for module in task.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        self.compiled = on_gpu and not synchronised if loop.compile == "auto" else loop.compile
        if self.compiled:
            task.compile_hot_path()
        self.precision = pick_precision(loop.precision, world.device)
        # The default scale of 2**16 overflows on the first, largest gradients, and those steps would be lost.
        self._scaler = torch.amp.GradScaler(world.device.type, 2.0**10, enabled=self.precision == "fp16")
        self._optimiser = make_optimiser(task.parameter_groups(), recipe.optimiser, fused=on_gpu)
        self._parameters = [parameter for group in self._optimiser.param_groups for parameter in group["params"]]
        self._forward = DistributedDataParallel(task) if world.size > 1 else task
        self._buffers = list(task.buffers())
        self._good_buffers = [buffer.clone() for buffer in self._buffers]

    def step(self, step: int, batch: Batch) -> dict[str, float] | None:
        """Make the update that follows `step` finished ones. If it is not finite, change nothing and return None."""
        device, settings = self._world.device, self._recipe.optimiser
        self._seed(step)
        rate = set_rates(self._optimiser, settings, step, self._recipe.loop.steps)
        _copy(self._good_buffers, self._buffers)
        # cuDNN autotunes for each new input shape. Training has one shape, but evaluation has many.
        benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        with torch.autocast(device.type, _HALVES.get(self.precision), enabled=self.precision in _HALVES):
            outputs = self._forward(batch)
        self._scaler.scale(outputs["loss"]).backward()
        torch.backends.cudnn.benchmark = benchmark
        self._scaler.unscale_(self._optimiser)
        norm = nn.utils.get_total_norm([p.grad for p in self._parameters if p.grad is not None])
        outputs = outputs | {"gradient_norm": norm}
        # The step's only device synchronisation. Averaging also makes all ranks agree on skipping the step.
        values = self._world.mean(torch.stack([value.detach().float() for value in outputs.values()])).tolist()
        finite = bool(np.isfinite(values).all())
        if finite:
            if settings.max_gradient_norm:
                nn.utils.clip_grads_with_norm_(self._parameters, settings.max_gradient_norm, norm)
            self._optimiser.step()
        else:
            _copy(self._buffers, self._good_buffers)  # undo the bad batch's effect on batch-norm statistics
        self._scaler.update()
        self._optimiser.zero_grad()
        return dict(zip(outputs, values)) | {"rate": rate} if finite else None

    def state(self) -> dict[str, Any]:
        return {"optimiser": self._optimiser.state_dict(), "scaler": self._scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        # The groups stay as they were made here: they hold choices that depend on the device.
        groups = self._optimiser.state_dict()["param_groups"]
        self._optimiser.load_state_dict({"state": state["optimiser"]["state"], "param_groups": groups})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])

    def _seed(self, step: int) -> None:
        seed = int(np.random.SeedSequence([self._recipe.loop.seed, step, self._world.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._world.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    for target, source in zip(targets, sources):
        target.copy_(source)


def _synchronise_batch_norm(task: Task) -> None:
    """Convert the 2-D layers. Heads run on the gathered batch, so theirs see every process already."""
    for parent in list(task.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.BatchNorm2d):
                setattr(parent, name, nn.SyncBatchNorm.convert_sync_batchnorm(child))
