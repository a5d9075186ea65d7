"""The device on which the tests run torch, and a stand-in for a GPU."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from footage import picture_of, smooth_image
from gaitlu.pipeline.video.picture import Crop

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def fake_cuda():
    """Inside this, "cuda" tensors have shapes and types but no values. Mixing devices raises, as does reading one."""
    if not torch.backends.cuda.is_built():
        pytest.skip("fake CUDA tensors need a CUDA build of torch")
    return FakeTensorMode(allow_non_fake_inputs=True)


def move_to_fake_cuda(network, mode):
    """What `network.to("cuda", torch.float16)` does, which cannot turn a real parameter into a fake one."""
    with mode:
        for tensors in (held for module in network.modules() for held in (module._parameters, module._buffers)):
            for name, tensor in tensors.items():
                if tensor is not None:
                    tensors[name] = tensor.detach().to("cuda", torch.float16 if tensor.is_floating_point() else None)
    return network.eval()


@contextmanager
def device_work():
    """Counts "launches" (operations on the GPU that are not views), "uploads", and "waits" for the GPU."""
    counts = Counter()

    def on_gpu(values):
        return {value.is_cuda for value in tree_leaves(values) if isinstance(value, torch.Tensor) and value.ndim}

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            inputs, outputs = on_gpu(args), on_gpu(result)
            if True in outputs and False in inputs:
                counts["uploads"] += 1
                counts["waits"] += not ((kwargs or {}).get("non_blocking") or any(value is True for value in args))
            elif True in inputs and False in outputs:
                counts["waits"] += 1
            elif True in outputs and not operation.is_view:
                counts["launches"] += 1
            return result

    with Counting():
        yield counts


def work_by_batch_size(network, canvas, dtype=torch.float16, sizes=(2, 3, 9)):
    """What a `TorchNetwork` gives a fake GPU for batches of these sizes, each crop from a picture of its own."""
    crops = [Crop.fitted(picture_of(smooth_image(n)), np.array([n, 0, 40, 60.0]), canvas) for n in range(max(sizes))]
    work = []
    for size in sizes:
        with device_work() as counts:
            joined, _ = network.launch(crops[:size])
        assert joined.is_cuda and joined.dtype == dtype and len(joined) == size
        work.append(counts)
    return work
