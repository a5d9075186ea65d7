"""Making batches ahead of the device, in order."""

import os
import sys
from collections.abc import Callable, Generator
from typing import Any, Literal

import cv2
import torch
from torch.utils.data import DataLoader

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.hardware import usable_cores
from gaitlu.training.task import Batch
from gaitlu.training.trainer.processes import World

_MAX_WORKERS = 8


def worker_count(wanted: int | Literal["auto"], world: World) -> int:
    if wanted != "auto":
        return max(wanted, 0)
    if world.device.type == "cpu":
        return 0  # the model needs every core
    cores = usable_cores()
    return max(1, min(_MAX_WORKERS, cores // world.local_size - 1))


def load_batches(make: Callable[[int], Batch], numbers: range, device: torch.device, workers: int) -> Generator[Batch]:
    """`make(number)` for each number, on the device. Workers make them and a thread pins them while the GPU is busy."""
    batches: Any = map(make, numbers)
    if workers:
        batches = DataLoader(
            _Numbered(make),
            batch_size=None,
            sampler=numbers,
            num_workers=workers,
            pin_memory=device.type == "cuda",
            worker_init_fn=_start_worker,
            multiprocessing_context="fork" if sys.platform == "linux" else None,  # workers then share the index
        )
    for batch in batches:
        if isinstance(batch, GaitluError):
            raise batch
        yield {name: values.to(device, non_blocking=True) for name, values in batch.items()}


class _Numbered(torch.utils.data.Dataset):
    def __init__(self, make: Callable[[int], Batch]) -> None:
        self._make = make

    def __getitem__(self, number: int) -> Batch | GaitluError:
        try:
            return self._make(number)
        except GaitluError as error:
            return error  # raised here, it would reach the user wrapped in a traceback


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # Ctrl-C then misses the workers, so the run can finish its step. They end with their parent.
