"""Settings for the whole process, which is why only commands make them. Importing this does not import torch."""

import os

from gaitlu.training.trainer.allocator import keep_freed_memory

_SPINS = "1000"


def tune_process() -> None:
    """Call it before torch is imported: OpenMP reads its variables when it loads. A user's own values are kept.

    OpenMP's threads spin for milliseconds while they wait for each other. On a busy machine they thus use up their
    turns on a core, while the thread that they wait for has none. A short spin still bridges the gap between two
    operators on an idle machine.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)  # GNU's, in the Linux wheels
        os.environ.setdefault("KMP_BLOCKTIME", "0")  # LLVM's and Intel's, on macOS and in conda's builds
    keep_freed_memory()
