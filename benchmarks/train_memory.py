"""Project the memory of full-size training steps, at each level of saving, without a GPU.

    python benchmarks/train_memory.py [RECIPE...]

Each step runs eagerly in bf16 on fake tensors, which have sizes and no values, and the bytes alive are counted. A card
needs some more for its context, cuDNN's workspace and fragmentation. A compiled step should need less.
"""

import sys
import weakref
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from gaitlu.training.losses import positive_pairs
from gaitlu.training.recipes.catalogue import RECIPES
from gaitlu.training.recipes.gait import GaitRecipe

DEFAULT = ("gaitssb-pretrain", "opengait-pretrain", "deepgaitv2-gait3d")
SUBJECTS = 3000


class LiveBytes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.peak, self._sizes = 0, dict[int, int]()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        for values in result if isinstance(result, tuple | list) else [result]:
            if isinstance(values, torch.Tensor) and id(storage := values.untyped_storage()) not in self._sizes:
                self._sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._sizes.pop, id(storage))
                self.peak = max(self.peak, sum(self._sizes.values()))
        return result


def peaks_gb(recipe: GaitRecipe) -> list[float]:
    recipe, batch = recipe.changed({"augment.spatial": False}), recipe.batch
    task = recipe._task(recipe._encoder(), SUBJECTS)
    task.use_channels_last()
    labels = torch.arange(batch.sequences) // batch.sequences_per_subject
    inputs = {"labels": labels, "positive_pairs": positive_pairs(labels)}
    momentum = sum(parameter.nbytes for parameter in task.parameters())
    peaks = []
    for start_saving in [lambda: None, *(start for _, start in task.memory_savings())]:
        start_saving()
        with FakeTensorMode(allow_non_fake_inputs=True), LiveBytes() as live:
            clips = torch.empty(1 + recipe.pretrains, batch.sequences, batch.frames, 64, 8, dtype=torch.uint8)
            with torch.autocast("cpu", torch.bfloat16):
                loss = task(inputs | {"clips": clips})["loss"]
            torch.autograd.grad(loss, list(task.parameters()))
        peaks.append((live.peak + 2 * momentum) / 1e9)
    return peaks


if __name__ == "__main__":
    for name in sys.argv[1:] or DEFAULT:
        chosen = RECIPES[name]
        assert isinstance(chosen, GaitRecipe)
        print(f"{name:<24}", " -> ".join(f"{peak:.1f}" for peak in peaks_gb(chosen)), "GB", flush=True)
