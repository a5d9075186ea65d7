"""Muon (Jordan et al.) for convolution kernels, with AdamW for every other parameter."""

import math
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_ADAMW_UPDATE_RMS = 0.2  # kernel updates are scaled to it, so that one rate and one decay serve both methods


class Muon(torch.optim.AdamW):
    """`torch.optim.Muon` takes matrices alone, and works in bf16, which most CPUs can only emulate."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        stepped = []
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.ndim >= 4 and parameter.grad is not None:
                    self._step_kernel(parameter, parameter.grad, group)
                    stepped.append((parameter, parameter.grad))
                    parameter.grad = None  # AdamW passes over it
        loss = super().step(closure)
        for parameter, gradient in stepped:
            parameter.grad = gradient
        return loss

    def _step_kernel(self, kernel: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        momentum, state = group["betas"][0], self.state[kernel]
        if not state:  # AdamW loads no state without a step
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(kernel))
        state["exp_avg"].lerp_(gradient, 1 - momentum)
        update = orthogonalise(gradient.lerp(state["exp_avg"], momentum).flatten(1))
        size = group["lr"] * _ADAMW_UPDATE_RMS * math.sqrt(max(update.shape))
        kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(kernel.shape), alpha=size)


def orthogonalise(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value brought near one."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
