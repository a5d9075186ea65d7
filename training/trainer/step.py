"""One optimiser step, in mixed precision, on any number of processes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gaitlu.training.task import Batch, Recipe, Task
from gaitlu.training.trainer.logs import say
from gaitlu.training.trainer.optimiser import make_optimiser, set_rates
from gaitlu.training.trainer.processes import World, rehearsal

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def pick_precision(wanted: str, device: torch.device) -> str:
    if wanted != "auto":
        return wanted
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Without these instructions bf16 is emulated, and far slower than fp32.
    return "bf16" if getattr(torch.cpu, "_is_avx512_bf16_supported", bool)() else "fp32"


class StepCancelledError(Exception):
    """A process asked to stop, so the step was undone. All processes raise this together."""


class Stepper:
    def __init__(self, task: Task, recipe: Recipe, world: World) -> None:
        self.task, self._recipe, self._world = task, recipe, world
        loop, on_gpu = recipe.loop, world.device.type == "cuda"
        self._synchronised = loop.sync_batch_norm and on_gpu and world.size > 1
        task.to(world.device).train()
        task.use_channels_last()
        self.compiled = on_gpu and not self._synchronised if loop.compile == "auto" else loop.compile
        self.precision = pick_precision(loop.precision, world.device)
        # The default scale of 2**16 overflows on the first, largest gradients, and those steps would be lost.
        self._scaler = torch.amp.GradScaler(world.device.type, 2.0**10, enabled=self.precision == "fp16")
        self._optimiser = make_optimiser(task.parameter_groups(), recipe.optimiser, fused=on_gpu)
        self._parameters = [parameter for group in self._optimiser.param_groups for parameter in group["params"]]
        self._savings = task.memory_savings()
        self._savings_made = 0
        self._forward: Callable[[Batch], dict[str, Tensor]] | None = None  # made in the first step
        self._buffers = _BufferBackup(task)

    def step(self, step: int, batch: Batch, cancel: bool = False) -> dict[str, float] | None:
        """Make the update that follows `step` finished ones. If it is not finite, change nothing and return None.

        `cancel` travels with the losses, so that stopping all processes needs no exchange of its own.
        """
        settings = self._recipe.optimiser
        rate = set_rates(self._optimiser, settings, step, self._recipe.loop.steps)
        self._buffers.save()
        self._forward = self._forward or self._set_up(step, batch)
        # A retry would leave other processes waiting in a collective, so with several the rehearsal has to suffice.
        backward = self._backward_within_memory if self._world.size == 1 else self._backward
        outputs = backward(self._forward, step, batch)
        self._scaler.unscale_(self._optimiser)
        norm = nn.utils.get_total_norm([p.grad for p in self._parameters if p.grad is not None])
        outputs["gradient_norm"] = norm
        # The step's only device synchronisation. Averaging also makes all ranks agree on skipping the step.
        *values, cancelled = self._world.mean(torch.stack([*outputs.values(), norm.new_full((), cancel)])).tolist()
        good = bool(np.isfinite(values).all()) and not cancelled
        if good:
            if settings.max_gradient_norm:
                nn.utils.clip_grads_with_norm_(self._parameters, settings.max_gradient_norm, norm)
            self._optimiser.step()
        else:
            self._buffers.restore()
        self._optimiser.zero_grad()
        if cancelled:
            raise StepCancelledError
        self._scaler.update()
        return dict(zip(outputs, values)) | {"rate": rate} if good else None

    def _set_up(self, step: int, batch: Batch) -> Callable[[Batch], dict[str, Tensor]]:
        task = self.task
        if self._world.size > 1 and self._savings:
            self._rehearse(step, batch)
        if self._synchronised:
            _synchronise_batch_norm(task)
        if self.compiled:
            task.compile_hot_path()
        if self._world.size == 1:
            return task
        return DistributedDataParallel(task, find_unused_parameters=task.may_leave_parameters_unused)

    def _rehearse(self, step: int, batch: Batch) -> None:
        """Find the savings that a step needs, with no other process involved. All then take those of the neediest."""
        # Stands in for what is allocated later: the optimiser's state, and the buckets that average the gradients.
        reserved = [torch.empty_like(parameter) for parameter in self._parameters * 3]
        with rehearsal():
            self._backward_within_memory(self.task, step, batch)
        del reserved
        self._undo()
        for _ in range(max(self._world.from_all(self._savings_made)) - self._savings_made):
            self._save_memory()

    def _backward_within_memory(
        self, forward: Callable[[Batch], dict[str, Tensor]], step: int, batch: Batch
    ) -> dict[str, Tensor]:
        while True:
            try:
                return self._backward(forward, step, batch)
            except torch.OutOfMemoryError:
                if self._savings_made == len(self._savings):
                    raise
            self._undo()  # outside the handler, whose traceback holds on to the activations
            self._save_memory()

    def _backward(self, forward: Callable[[Batch], dict[str, Tensor]], step: int, batch: Batch) -> dict[str, Tensor]:
        self._seed(step)
        # cuDNN autotunes for each new input shape. Training has one shape, but evaluation has many.
        benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            with torch.autocast(self._world.device.type, _HALVES.get(self.precision), self.precision in _HALVES):
                outputs = forward(batch)
            self._scaler.scale(outputs["loss"]).backward()
        finally:
            torch.backends.cudnn.benchmark = benchmark
        return {name: value.detach().float() for name, value in outputs.items()}

    def _undo(self) -> None:
        self._optimiser.zero_grad()
        self._buffers.restore()

    def _save_memory(self) -> None:
        description, start = self._savings[self._savings_made]
        self._savings_made += 1
        start()
        if self._world.leads:
            say(f"The step does not fit the device's memory, so {description}. This is slower, with the same result.")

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


class _BufferBackup:
    """Batch-norm statistics change in the forward pass, before it is known whether the step counts."""

    def __init__(self, task: Task) -> None:
        buffers = list(task.buffers())
        # A list of one dtype is copied in one launch.
        groups = ([b for b in buffers if b.dtype == dtype] for dtype in {buffer.dtype for buffer in buffers})
        self._pairs = [(group, [buffer.clone() for buffer in group]) for group in groups]

    def save(self) -> None:
        for buffers, copies in self._pairs:
            torch._foreach_copy_(copies, buffers)

    def restore(self) -> None:
        for buffers, copies in self._pairs:
            torch._foreach_copy_(buffers, copies)


def _synchronise_batch_norm(task: Task) -> None:
    """The new layers share the old ones' tensors. A `PartNorm` is left: heads run on the gathered batch already."""
    for parent in list(task.modules()):
        for name, child in parent.named_children():
            if type(child) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
                setattr(parent, name, nn.SyncBatchNorm.convert_sync_batchnorm(child).train(child.training))
