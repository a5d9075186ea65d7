"""`torch.compile`, on machines that may lack what it needs."""

from collections.abc import Callable

import torch
from torch import Tensor

from gaitlu.training.trainer.logs import say


def compile_if_possible(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Compiling needs a C compiler, Python's headers and a recent GPU, and finds out only in the first call."""
    from torch._dynamo.exc import TorchDynamoException

    current = torch.compile(function, dynamic=False)

    def call(values: Tensor) -> Tensor:
        nonlocal current
        try:
            return current(values)
        except TorchDynamoException as error:
            cause = getattr(error, "inner_exception", error)
            if isinstance(cause, torch.OutOfMemoryError):
                raise cause from None
            reason = str(cause).strip().partition("\n")[0]
        say(f"Running uncompiled, which trains the same model more slowly. torch.compile failed: {reason}")
        current = function
        return function(values)

    return call
