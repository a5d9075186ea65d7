"""Devices, and the processes that share a run."""

import datetime
import functools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.hardware import usable_gpus
from gaitlu.training.trainer.logs import say

T = TypeVar("T")

_COLLECTIVE_TIMEOUT = datetime.timedelta(hours=2)  # long, since other ranks wait while rank 0 scores a test set
_rehearsing = ContextVar("rehearsing", default=False)


def pick_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        return _best_device()
    device = torch.device(name)
    if device.type == "cuda":
        count, why_none = usable_gpus()
        if not count:
            cause = f" ({why_none})" if why_none else ""
            raise GaitluError(
                f"A CUDA GPU was asked for, and PyTorch finds none that it can use{cause}. Use --device cpu."
            )
    return device


@functools.cache  # so that the reason is told once
def _best_device() -> torch.device:
    count, why_none = usable_gpus()
    if why_none:
        say(f"Using the CPU, since PyTorch cannot use this machine's GPU: {why_none}")
    return torch.device("cuda" if count else "cpu")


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

    def from_all(self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
            values = values / self.size
        return values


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
    yield World(device, rank, size, local_size)
    # Not after a failure. Under NCCL this is a collective, so it would wait for ranks that are waiting for this one.
    dist.destroy_process_group()


@contextmanager
def rehearsal() -> Iterator[None]:
    """`gather` repeats this process's rows in place of asking the others, so a step can fail without stalling them."""
    token = _rehearsing.set(True)
    try:
        yield
    finally:
        _rehearsing.reset(token)


def gather(values: Tensor) -> Tensor:
    """Every process's rows, in rank order, for a loss that each process then computes on the whole batch.

    A process's own rows get their gradient times the number of processes, which DistributedDataParallel's averaging
    undoes. The backward pass needs no exchange.
    """
    if not (dist.is_available() and dist.is_initialized()):
        return values
    if _rehearsing.get():
        return torch.cat([values] * dist.get_world_size())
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
