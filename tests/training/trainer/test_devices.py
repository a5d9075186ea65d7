"""What a GPU needs, as far as it can be checked without one, and on one where there is one."""

import warnings
from collections import Counter

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from devices import fake_cuda
from gaitlu.pipeline import hardware
from gaitlu.pipeline.errors import GaitluError
from gaitlu.training.data.pictures import unpack_clips
from gaitlu.training.launch import train
from gaitlu.training.recipes.catalogue import get_recipe
from gaitlu.training.trainer.checkpoint import read_checkpoint
from gaitlu.training.trainer.processes import World, _best_device, pick_device
from gaitlu.training.trainer.step import Stepper, _synchronise_batch_norm

RECIPES = [
    ("gaitssb-pretrain", {}),
    ("opengait-pretrain", {}),
    ("gaitssb-small", {}),
    ("gofn-small-pretrain", {"model__pooling": "attention"}),
    ("gofn-small", {}),
    ("gaitbase-casia-b", {}),
    ("deepgaitv2-pretrain", {"model__mode": "3d"}),
    ("deepgaitv2-casia-b", {}),
    ("cpu-casia-b", {"model": {}}),
]


def prepared(name, changes, tiny, dataset, world=None):
    recipe = get_recipe(name).changed(tiny(name, **changes))
    torch.manual_seed(0)
    return recipe, recipe.prepare([dataset], world or World())


@pytest.mark.parametrize(("name", "changes"), RECIPES)
def test_forward_paths_run_on_fake_cuda_tensors_and_never_read_one(name, changes, tiny, dataset, monkeypatch):
    """A fake tensor checks devices and dtypes. It has no values, so an operator that waits for one raises."""
    _, job = prepared(name, changes, tiny, dataset)
    task, batch, mode = job.task, job.batches(0), fake_cuda()

    def on_gpu(values):
        with mode:
            return torch.empty_strided(values.shape, values.stride(), dtype=values.dtype, device="cuda")

    task.use_channels_last()
    for module in task.modules():
        for store in (module._parameters, module._buffers):
            store.update({key: on_gpu(values) for key, values in store.items() if values is not None})
    batch = {key: on_gpu(values) for key, values in batch.items()}
    with torch.no_grad(), FakeDevice(mode, monkeypatch):
        loss = task(batch)["loss"]
        embeddings = task.eval().encoder(unpack_clips(batch["clips"][0], task.encoder.pictures))
    assert (loss.device.type, loss.dtype, loss.shape) == ("cuda", torch.float32, ())
    assert (embeddings.device.type, embeddings.shape[1:]) == ("cuda", task.encoder.embedding_shape)


class FakeDevice(torch.overrides.TorchFunctionMode):
    """Calls that name or touch the GPU are fake. The others stay real, as the augmentation's random draws must."""

    def __init__(self, mode, monkeypatch):
        super().__init__()
        self.mode = mode
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda values: values)
        monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # its grid sampler has no fake kernel

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = torch.utils._pytree.tree_leaves((args, kwargs))
        places = [value.device if isinstance(value, torch.Tensor) else value for value in given]
        if any(isinstance(place, torch.device) and place.type == "cuda" for place in places):
            with self.mode:
                return function(*args, **kwargs or {})
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(("name", "changes"), RECIPES)
def test_a_step_in_the_devices_own_precision_is_near_the_cpus_in_fp32(name, changes, device, tiny, dataset):
    results = []
    for place, precision in [(torch.device("cpu"), "fp32"), (device, "auto")]:
        recipe, job = prepared(name, changes | {"loop__precision": precision}, tiny, dataset)
        stepper, batch = Stepper(job.task, recipe, World(place)), {k: v.to(place) for k, v in job.batches(0).items()}
        results.append(next(filter(None, (stepper.step(0, batch) for _ in range(20))))["loss"])  # fp16 finds its scale
    assert results[1] == pytest.approx(results[0], rel=0.1)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator.overloadpacket.__name__] += 1
        return operator(*args, **kwargs or {})


def test_a_step_reads_no_value_early_and_copies_no_buffer_singly(tiny, dataset):
    recipe, job = prepared("deepgaitv2-casia-b", {"augment__spatial": False}, tiny, dataset)
    stepper, batch = Stepper(job.task, recipe, World()), job.batches(0)
    stepper.step(0, batch)
    with Operators() as operators:
        stepper.step(1, batch)
    assert not {"nonzero", "_local_scalar_dense", "masked_select", "_unique2"} & set(operators.counts)
    assert operators.counts["_foreach_copy_"] == 2
    assert operators.counts["copy_"] < len(list(job.task.buffers()))


class Memory(torch.autograd.graph.saved_tensors_hooks):
    """A device with room for this many bytes of activations in each forward pass."""

    def __init__(self, room):
        self.used = self.most = 0

        def keep(values):
            self.used += values.nbytes
            self.most = max(self.most, self.used)
            if self.used > room:
                self.used = 0
                raise torch.OutOfMemoryError("CUDA out of memory")
            return values

        def release(values):
            self.used = 0
            return values

        super().__init__(keep, release)


@pytest.mark.parametrize("name", ["gaitssb-pretrain", "deepgaitv2-pretrain"])
def test_a_run_fits_itself_to_a_small_device_with_the_same_result(name, tiny, dataset, tmp_path, capsys):
    def within(room):
        memory = Memory(room)
        with memory:
            run = train(name, dataset, tmp_path / str(room), settings=tiny(name, loop__steps=2), device="cpu")
        return read_checkpoint(run).weights, memory.most, capsys.readouterr().err.count("with the same result")

    expected, needed, savings = within(2**60)
    assert savings == 0
    for level in (1, 2):
        weights, _, savings = within(needed - 1)
        torch.testing.assert_close(weights, expected)
        assert savings == level
        recipe, job = prepared(name, {}, tiny, dataset)
        for _, start in job.task.memory_savings()[:level]:
            start()
        memory = Memory(2**60)
        with memory:
            Stepper(job.task, recipe, World()).step(0, job.batches(0))
        needed = memory.most
    with pytest.raises(GaitluError, match="ran out of memory"):
        within(100)


def test_a_run_that_cannot_compile_says_why_and_trains_the_same(tiny, dataset, tmp_path, monkeypatch, capsys):
    def no_compiler(graph, inputs):
        raise RuntimeError("Failed to find C compiler")

    compile_with = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile_with(function, backend=no_compiler))
    runs = [
        train("gaitssb-small", dataset, tmp_path / str(on), settings=tiny("gaitssb", loop__compile=on), device="cpu")
        for on in (True, False)
    ]
    assert capsys.readouterr().err.count("Failed to find C compiler") == 1
    torch.testing.assert_close(*(read_checkpoint(run).weights for run in runs), rtol=0, atol=0)


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
def test_a_gpu_whose_driver_is_too_old_is_named_and_the_cpu_taken(monkeypatch, capsys, request):
    monkeypatch.setattr(hardware, "_has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("The driver is too old", stacklevel=1))
    _best_device.cache_clear()
    request.addfinalizer(_best_device.cache_clear)
    assert pick_device() == pick_device() == torch.device("cpu")
    assert capsys.readouterr().err.count("too old") == 1
    with pytest.raises(GaitluError, match="too old"):
        pick_device("cuda")


def test_3d_batch_norms_are_synchronised_and_frozen_and_rates_go_by_role(tiny, dataset):
    changes = {"finetune": {"enabled": True, "frozen_blocks": 1}}
    recipe, job = prepared("deepgaitv2-casia-b", changes, tiny, dataset)
    module, before = job.task.encoder.module, job.task.state_dict()
    norms = sum(isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d) for layer in module.modules())
    assert not any(layer.training for layer in job.task.train().modules() if isinstance(layer, nn.BatchNorm3d))
    _synchronise_batch_norm(job.task)
    assert [layer.training for layer in job.task.modules() if isinstance(layer, nn.SyncBatchNorm)] == [False] * norms
    assert all(values.data_ptr() == before[name].data_ptr() for name, values in job.task.state_dict().items())
    backbone, _, head = job.task.parameter_groups()
    assert set(backbone["params"]) == set(module.parameters()) - set(module.backbone[0].parameters())
    assert (backbone["lr"], set(head["params"])) == (recipe.finetune.backbone_rate, set(job.task.identity.parameters()))
