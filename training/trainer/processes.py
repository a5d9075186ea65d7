"""Devices, and the processes that share a run."""

import datetime
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from gaitlu.pipeline.errors import GaitluError

T = TypeVar("T")

_COLLECTIVE_TIMEOUT = datetime.timedelta(hours=2)  # long, since other ranks wait while rank 0 scores a test set


def pick_device(name: str | torch.device = "auto") -> torch.device:
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise GaitluError("A CUDA GPU was asked for, and PyTorch finds none. Use --device cpu.")
    return device


@dataclass(frozen=True)
class World:
    """This process's place in a run."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1
    local_size: int = 1  # processes on this machine

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This process's part of a batch of `count`."""
        return slice(self.rank * count // self.size, (self.rank + 1) * count // self.size)

    def from_leader(self, value: T) -> T:
        holder = [value]
        if self.size > 1:
            dist.broadcast_object_list(holder)
        return holder[0]

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values / self.size


@contextmanager
def join_world(device_name: str, rendezvous_file: Path | None = None) -> Iterator[World]:
    """Join the processes that torchrun's variables describe, if any.

    With a `rendezvous_file` they are all on this machine, meet through that file, and listen on loopback alone.
    """
    device = pick_device(device_name)
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size == 1:
        yield World(device)
        return
    rank, local_size = int(os.environ["RANK"]), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if device.type == "cuda":
        if local_size > torch.cuda.device_count():
            raise GaitluError(f"{local_size} processes need a GPU each; this machine has {torch.cuda.device_count()}")
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if rendezvous_file:
        loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    backend = "nccl" if device.type == "cuda" else "gloo"
    address = rendezvous_file.as_uri() if rendezvous_file else "env://"
    dist.init_process_group(backend, address, _COLLECTIVE_TIMEOUT, size, rank)
    try:
        yield World(device, rank, size, local_size)
    finally:
        dist.destroy_process_group()


def gather(values: Tensor) -> Tensor:
    """Every process's rows, in rank order, for a loss that each process then computes on the whole batch.

    A process's own rows get their gradient times the number of processes, which DistributedDataParallel's averaging
    undoes. The backward pass needs no exchange.
    """
    if not (dist.is_available() and dist.is_initialized()):
        return values
    gathered: Tensor = _Gather.apply(values)
    return gathered


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        values = values.contiguous()
        pieces = [torch.empty_like(values) for _ in range(dist.get_world_size())]
        dist.all_gather(pieces, values)
        return torch.cat(pieces)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        size = dist.get_world_size()
        return gradients[0].chunk(size)[dist.get_rank()] * size
