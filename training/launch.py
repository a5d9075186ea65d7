"""Starting a run: in this process, in several on this machine, or as one of torchrun's."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.signals import on_parent_exit, stop_requests
from gaitlu.training.recipes.catalogue import get_recipe
from gaitlu.training.recipes.gait import with_own_code
from gaitlu.training.task import Recipe
from gaitlu.training.trainer.allocator import keep_freed_memory
from gaitlu.training.trainer.loop import run_training
from gaitlu.training.trainer.processes import join_world, pick_device
from gaitlu.training.user_code import Code

DatasetLike = Dataset | str | os.PathLike[str]


def train(
    recipe: Recipe | str,
    data: DatasetLike | Sequence[DatasetLike],
    run: str | os.PathLike[str],
    *,
    model: Code | None = None,
    loss: Code | None = None,
    settings: Mapping[str, Any] | None = None,
    init: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    device: str = "auto",
    processes: int = 1,
) -> Path:
    """Train a recipe into the folder `run`, resuming if it holds a checkpoint, and return the folder.

    `settings` are dotted, as in `--set`. `steps` pauses the schedule early, or stretches it if beyond its end.
    `model` and `loss` replace the recipe's with your own: a class or function, or its name as "FILE.py:NAME".
    """
    if "://" in os.fspath(run):
        raise SettingsError("A run is written to a local folder. Only datasets can be on object storage.")
    recipe = get_recipe(recipe) if isinstance(recipe, str) else recipe
    recipe = with_own_code(recipe, model, loss).changed(settings or {})
    sources = [data] if isinstance(data, Dataset | str | os.PathLike) else list(data)
    if recipe.needs_data and not sources:
        raise SettingsError(f"{recipe.name} needs a dataset")
    launch = _Launch(recipe, sources, Path(run), Path(init) if init else None, steps, device)
    if processes == 1:
        launch.train()
    elif "WORLD_SIZE" in os.environ:
        raise SettingsError("Under torchrun, leave out --processes and use its --nproc-per-node")
    else:
        _in_local_processes(launch, processes)
    return launch.run


@dataclass(frozen=True)
class _Launch:
    recipe: Recipe
    data: list[DatasetLike]
    run: Path
    init: Path | None
    steps: int | None
    device: str

    def train(self, rendezvous_file: Path | None = None) -> None:
        datasets = [source if isinstance(source, Dataset) else Dataset(source) for source in self.data]
        with join_world(self.device, rendezvous_file) as world:
            run_training(self.recipe, datasets, self.run, world, self.init, self.steps)


def _in_local_processes(launch: _Launch, count: int) -> None:
    """Spawn the ranks here. torchrun is not used, since its rendezvous listens on every network interface."""
    launch = replace(launch, device=pick_device(launch.device).type)
    context = multiprocessing.get_context("spawn")
    errors = context.SimpleQueue()
    threads = max(1, torch.get_num_threads() // count)
    with tempfile.TemporaryDirectory(prefix="gaitlu-train-") as folder, stop_requests() as asked_to_stop:
        arguments = (launch, count, threads, Path(folder) / "rendezvous", errors)
        running = [context.Process(target=_run_rank, args=(rank, *arguments)) for rank in range(count)]
        for process in running:
            process.start()
        try:
            status = _wait(running, asked_to_stop, errors)
            first_error = None if errors.empty() else errors.get()  # later ones only follow from it
        finally:
            for process in running:
                process.kill()
                process.join()
    if first_error:
        raise first_error
    if status:
        raise GaitluError(f"A training process ended with status {status}. The same command resumes the run.")


def _wait(processes: Sequence[multiprocessing.process.BaseProcess], asked_to_stop: threading.Event, errors: Any) -> int:
    """Wait until all have ended or one has failed, and return the first non-zero exit status, or 0.

    A reported error counts as failure at once, since under NCCL that process may never manage to exit.
    """
    while alive := [process for process in processes if process.exitcode is None]:
        if any(process.exitcode for process in processes) or not errors.empty():
            break
        if asked_to_stop.is_set():
            for process in alive:
                process.terminate()  # the loop takes it as a request to save and stop
        multiprocessing.connection.wait([process.sentinel for process in alive], 0.5)
    return next((process.exitcode for process in processes if process.exitcode), 0)


def _run_rank(rank: int, launch: _Launch, count: int, threads: int, rendezvous_file: Path, errors: Any) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    torch.set_num_threads(threads)
    keep_freed_memory()
    on_parent_exit(lambda: os.kill(os.getpid(), signal.SIGTERM))
    try:
        launch.train(rendezvous_file)
    except (GaitluError, OSError) as error:
        errors.put(error)
        sys.exit(1)
    except Exception:
        errors.put(GaitluError(f"Training process {rank} failed:\n{traceback.format_exc()}"))
        sys.exit(1)
    # All is saved. A native thread that is still running when Python finalises can abort the process, and fail the run.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
