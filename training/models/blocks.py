"""Residual blocks, and a sequence of blocks that can trade time for memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class Blocks(nn.Sequential):
    """An `nn.Sequential` whose first `recomputed` blocks keep no activations, and run again in the backward pass.

    A block must not change its input in place.
    """

    recomputed = 0

    def forward(self, input: Tensor) -> Tensor:
        for number, block in enumerate(self):
            again = number < self.recomputed and torch.is_grad_enabled()
            input = recompute(block, input, block) if again else block(input)
        return input


def recompute(function: Callable[[Tensor], Tensor], values: Tensor, owner: nn.Module) -> Tensor:
    """`function(values)` under activation checkpointing. `owner` holds its batch norms, which count the batch once."""
    if torch.compiler.is_compiling():  # compiled recomputation does not update batch-norm statistics again
        return checkpoint(function, values, use_reentrant=False)
    return checkpoint(function, values, use_reentrant=False, context_fn=lambda: (nullcontext(), _spare_buffers(owner)))


@contextmanager
def _spare_buffers(owner: nn.Module) -> Iterator[None]:
    buffers = [(layer, *named) for layer in owner.modules() for named in layer.named_buffers(recurse=False)]
    for layer, name, buffer in buffers:
        setattr(layer, name, buffer.clone())
    try:
        yield
    finally:
        for layer, name, buffer in buffers:
            setattr(layer, name, buffer)


class ResidualBlock(nn.Module):
    """ResNet's basic block on pictures [N, C, H, W], or with `temporal` on clips [N, C, T, H, W]."""

    def __init__(self, inputs: int, outputs: int, stride: int, temporal: bool = False) -> None:
        super().__init__()
        self.conv1, self.norm1 = conv_and_norm(inputs, outputs, 3, stride, temporal)
        self.conv2, self.norm2 = conv_and_norm(outputs, outputs, 3, 1, temporal)
        self.shortcut = shortcut(inputs, outputs, stride, temporal)

    def forward(self, maps: Tensor) -> Tensor:
        inner = self.norm1(self.conv1(maps)).relu_()
        return self.norm2(self.conv2(inner)).add_(self.shortcut(maps)).relu_()


def conv_and_norm(
    inputs: int, outputs: int, size: int, stride: int, temporal: bool = False
) -> tuple[nn.Module, nn.Module]:
    """A `temporal` one is 3-D, and strides in space alone."""
    conv: nn.Conv2d | nn.Conv3d
    if temporal:
        conv = nn.Conv3d(inputs, outputs, size, (1, stride, stride), size // 2, bias=False)
    else:
        kind = _Subsampling if size == 1 and inputs < 16 else nn.Conv2d
        conv = kind(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.xavier_uniform_(conv.weight)
    return conv, nn.BatchNorm3d(outputs) if temporal else nn.BatchNorm2d(outputs)


class _Subsampling(nn.Conv2d):
    """A strided 1x1 convolution that takes its stride first, for the same result.

    On a CPU, oneDNN's weight gradient of the strided one corrupts the heap if it has only a few input channels
    (seen with 2 and 4, in fp32 and channels last, in torch 2.14).
    """

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.conv2d(input[..., :: self.stride[0], :: self.stride[1]], self.weight)


def shortcut(inputs: int, outputs: int, stride: int, temporal: bool = False) -> nn.Sequential:
    if stride == 1 and inputs == outputs:
        return nn.Sequential()
    return nn.Sequential(*conv_and_norm(inputs, outputs, 1, stride, temporal))


def randomise_norms(model: nn.Module) -> None:
    """Batch-norm scales start near one, as in OpenGait."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            nn.init.normal_(module.weight, 1, 0.02)
