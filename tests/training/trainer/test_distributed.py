import json
import multiprocessing
import subprocess
import sys

import pytest
import torch

from gaitlu.pipeline.errors import GaitluError
from gaitlu.training.launch import train
from gaitlu.training.losses import info_nce
from gaitlu.training.trainer.checkpoint import read_checkpoint
from gaitlu.training.trainer.processes import join_world

MEMBER = """
import functools, json, os, sys, psutil, torch
from pathlib import Path
from gaitlu.training.trainer.processes import gather, join_world
from gaitlu.training.losses import info_nce
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.training.data.batches import ClipBatches
from gaitlu.training.recipes.catalogue import get_recipe
from gaitlu.training.trainer.loop import run_training

folder, rank = Path(sys.argv[1]), sys.argv[2]
os.environ.update(RANK=rank, WORLD_SIZE="2")
with join_world("cpu", folder / "meeting") as world:
    queries, keys = torch.load(folder / "embeddings.pt")[:, world.share(6)]
    loss = info_nce(gather(queries.requires_grad_()), gather(keys))
    loss.backward()
    addresses = [connection.laddr.ip for connection in psutil.Process().net_connections()]
    torch.save((loss.detach(), queries.grad / world.size, addresses), folder / f"{rank}.pt")

    # This backend traces and partitions the graph as a GPU's does, and only generates no kernels.
    torch.compile = functools.partial(torch.compile, backend="aot_eager")
    datasets, recipe = [Dataset(sys.argv[3])], get_recipe("gaitssb-pretrain").changed(json.loads(sys.argv[4]))
    run_training(recipe, datasets, folder / "plain", world)

    job = type(recipe).prepare
    def prepare_with_little_memory(*arguments):
        prepared, failures = job(*arguments), [torch.OutOfMemoryError()] * 2 * world.rank
        def fail(*_):
            if failures:
                raise failures.pop()
        prepared.task.register_forward_hook(fail)
        return prepared
    type(recipe).prepare = prepare_with_little_memory
    run_training(recipe.changed({"loop.compile": True}), datasets, folder / "thrifty", world)
    type(recipe).prepare = job

    read = ClipBatches.__call__
    def read_or_fail(self, step):
        if world.rank == 1 and step == 2:
            raise GaitluError("Rank 1 lost a shard")
        return read(self, step)
    ClipBatches.__call__ = read_or_fail
    try:
        run_training(recipe, datasets, folder / "cut", world)
    except GaitluError as error:
        (folder / f"error-{rank}.txt").write_text(str(error))
"""


@pytest.fixture(scope="module")
def two_processes(tiny, dataset, tmp_path_factory):
    """Their folder, and what the first one printed. Starting them is slow, so they do several jobs."""
    folder = tmp_path_factory.mktemp("two")
    torch.save(torch.randn(2, 6, 5, 3, generator=torch.Generator().manual_seed(0)), folder / "embeddings.pt")
    settings = json.dumps(tiny("gaitssb", loop__steps=3, optimiser__rate=0.001, model__recompute_blocks=1))
    commands = [[sys.executable, "-P", "-c", MEMBER, folder, rank, dataset.store.path, settings] for rank in "01"]
    with subprocess.Popen(commands[1]) as second:
        try:
            first = subprocess.run(commands[0], capture_output=True, text=True, timeout=300)
            assert first.returncode == 0, first.stderr
            assert second.wait(60) == 0
        finally:
            second.kill()
    return folder, first.stderr


def test_two_processes_give_the_loss_and_gradients_of_one_and_stay_on_loopback(two_processes):
    folder, _ = two_processes
    embeddings = torch.load(folder / "embeddings.pt")
    losses, gradients, addresses = zip(*(torch.load(folder / f"{rank}.pt") for rank in "01"))
    queries, keys = embeddings
    alone = info_nce(queries.requires_grad_(), keys)
    alone.backward()
    torch.testing.assert_close(losses, (alone.detach(), alone.detach()))
    torch.testing.assert_close(torch.cat(gradients), queries.grad)
    assert addresses[0]
    assert {*addresses[0], *addresses[1]} <= {"127.0.0.1", "::1"}


def test_compiling_and_recomputing_for_one_process_short_of_memory_change_nothing(two_processes):
    folder, printed = two_processes
    assert printed.count("with the same result") == 2
    assert "uncompiled" not in printed
    plain, thrifty = (read_checkpoint(folder / run).weights for run in ("plain", "thrifty"))
    torch.testing.assert_close(thrifty, plain, atol=1e-4, rtol=1e-3)


def test_when_one_process_cannot_read_its_data_all_stop_and_the_run_is_saved(two_processes):
    folder, _ = two_processes
    for rank in "01":
        assert (folder / f"error-{rank}.txt").read_text() == "Stopped at step 2 of 3, and saved. Rank 1 lost a shard"
    saved = read_checkpoint(folder / "cut")
    assert (saved.step, saved.weights["encoder.backbone.0.1.num_batches_tracked"]) == (2, 4)


STUCK = """
import atexit, os, time
def loss(a, b):
    if os.environ["RANK"] == "1":
        atexit.register(time.sleep, 3600)
        raise ZeroDivisionError("the real cause")
    time.sleep(3600)
"""


def test_one_failed_process_ends_all_with_its_error_even_if_none_can_exit(tiny, dataset, tmp_path):
    """As under NCCL, where the others wait in a collective and the failed one waits for them."""
    (tmp_path / "stuck.py").write_text(STUCK)
    before = set(multiprocessing.active_children())
    options = {"loss": f"{tmp_path}/stuck.py:loss", "settings": tiny("gaitssb"), "processes": 2, "device": "cpu"}
    with pytest.raises(GaitluError, match=r"(?s)process 1 failed.*ZeroDivisionError: the real cause"):
        train("gaitssb-pretrain", dataset, tmp_path / "run", **options)
    assert set(multiprocessing.active_children()) <= before


def test_a_failed_process_does_not_wait_for_the_others_to_leave_the_group(monkeypatch):
    calls = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *arguments: calls.append("join"))
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: calls.append("leave"))
    with pytest.raises(ZeroDivisionError), join_world("cpu"):
        raise ZeroDivisionError
    with join_world("cpu"):
        pass
    assert calls == ["join", "join", "leave"]


def test_a_run_resumed_on_two_processes_equals_one_on_one(tiny, dataset, tmp_path):
    """GOFN's backbone has no batch norm, so nothing in it depends on how the batch is shared out."""
    name = "gofn-small-pretrain"
    settings = tiny(name, optimiser__method="sgd", optimiser__rate=0.01, loop__steps=3)
    train(name, dataset, tmp_path / "one", settings=settings)
    train(name, dataset, tmp_path / "two", settings=settings, steps=1)
    train(name, dataset.store.path, tmp_path / "two", settings=settings, processes=2, device="cpu")
    one, two = (read_checkpoint(tmp_path / run) for run in ("one", "two"))
    torch.testing.assert_close(one.weights, two.weights, atol=1e-4, rtol=1e-3)
    one, two = (json.loads((tmp_path / run / "log.jsonl").read_text().splitlines()[-1]) for run in ("one", "two"))
    assert [two["step"], two["loss"], two["gradient_norm"]] == pytest.approx(
        [3, one["loss"], one["gradient_norm"]], 1e-2
    )
