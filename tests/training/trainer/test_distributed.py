import json
import subprocess
import sys

import pytest
import torch

from gaitlu.training.launch import train
from gaitlu.training.losses import info_nce
from gaitlu.training.trainer.checkpoint import read_checkpoint

MEMBER = """
import os, sys, psutil, torch
from pathlib import Path
from gaitlu.training.trainer.processes import gather, join_world
from gaitlu.training.losses import info_nce

folder, rank = Path(sys.argv[1]), sys.argv[2]
os.environ.update(RANK=rank, WORLD_SIZE="2")
with join_world("cpu", folder / "meeting") as world:
    queries, keys = torch.load(folder / "embeddings.pt")[:, world.share(6)]
    loss = info_nce(gather(queries.requires_grad_()), gather(keys))
    loss.backward()
    addresses = [connection.laddr.ip for connection in psutil.Process().net_connections()]
    torch.save((loss.detach(), queries.grad / world.size, addresses), folder / f"{rank}.pt")
    world.mean(loss.detach())
"""


def test_two_processes_give_the_loss_and_gradients_of_one_and_stay_on_loopback(tmp_path):
    embeddings = torch.randn(2, 6, 5, 3)
    torch.save(embeddings, tmp_path / "embeddings.pt")
    members = [subprocess.Popen([sys.executable, "-P", "-c", MEMBER, tmp_path, rank]) for rank in "01"]
    assert [member.wait(200) for member in members] == [0, 0]
    losses, gradients, addresses = zip(*(torch.load(tmp_path / f"{rank}.pt") for rank in "01"))
    queries, keys = embeddings
    alone = info_nce(queries.requires_grad_(), keys)
    alone.backward()
    torch.testing.assert_close(losses, (alone.detach(), alone.detach()))
    torch.testing.assert_close(torch.cat(gradients), queries.grad)
    assert addresses[0]
    assert {*addresses[0], *addresses[1]} <= {"127.0.0.1", "::1"}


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
