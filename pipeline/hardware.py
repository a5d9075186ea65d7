"""What this process may use of its machine, within a container's limits."""

import ctypes
import math
import os
import sys
import warnings
from pathlib import Path


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _container_limit("cpu.max")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def usable_memory() -> int:
    import psutil

    return min(psutil.virtual_memory().total, *_container_limit("memory.max") or [sys.maxsize])


def usable_gpus() -> tuple[int, str | None]:
    """How many GPUs torch can use; and, if NVIDIA's driver is there but torch can use none, why."""
    if not _has_nvidia_driver():  # torch takes seconds to import
        return 0, None
    import torch

    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        # `device_count` alone also counts GPUs whose driver is too old for this torch.
        if torch.cuda.is_available():
            return torch.cuda.device_count(), None
    if torch.version.cuda is None:
        return 0, "this torch was built without CUDA"
    return 0, str(complaints[0].message).partition("(Triggered")[0].strip() if complaints else None


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):  # no container, or "max"
        return []
