"""The training loop. Every recipe runs through it, on any device and any number of processes."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import filelock
import torch

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import PARTIAL_SUFFIX, atomic_file
from gaitlu.pipeline.signals import stop_requests
from gaitlu.training.data.loader import load_batches, worker_count
from gaitlu.training.data.selection import find_rewritten, refuse_expired
from gaitlu.training.provenance import PROVENANCE_NAME, Provenance, describe_dataset
from gaitlu.training.task import Batch, Job, Recipe
from gaitlu.training.trainer.checkpoint import CHECKPOINT_NAME, Checkpoint, read_checkpoint, weights_digest
from gaitlu.training.trainer.logs import RECIPE_NAME, RunLog, say
from gaitlu.training.trainer.processes import World
from gaitlu.training.trainer.resume import resume, start
from gaitlu.training.trainer.step import StepCancelledError, Stepper


def run_training(
    recipe: Recipe,
    datasets: list[Dataset],
    run: Path,
    world: World | None = None,
    init: Path | None = None,
    stop_step: int | None = None,
) -> Job:
    """Train in the folder `run`, going on from its checkpoint if it has one. The job returned holds the trained task.

    `stop_step` pauses the recipe's schedule early; beyond the schedule's end, it stretches the schedule.
    """
    for dataset in datasets:
        refuse_expired(dataset)
    world = world or World()
    stop = recipe.loop.steps if stop_step is None else stop_step
    recipe = recipe.changed({"loop.steps": max(stop, recipe.loop.steps)})
    with ExitStack() as stack:
        stack.enter_context(_explain_out_of_memory())
        existed = world.leads and run.exists()
        if existed:
            stack.enter_context(_lock_run(run))
        # Only rank 0 reads the checkpoint and then broadcasts it, so the machines need no shared disk.
        saved = world.from_leader(read_checkpoint(run) if existed and (run / CHECKPOINT_NAME).exists() else None)
        if saved and not saved.step:
            saved = None  # nothing was learnt, so a run that ran out of memory may start again with a smaller batch
        torch.manual_seed(recipe.loop.seed)
        job = recipe.prepare_again(datasets, world, saved.facts) if saved else recipe.prepare(datasets, world)
        job = replace(job, records=tuple(map(describe_dataset, datasets))) if job.records is None else job
        provenance = resume(recipe, job, init, saved, run) if saved else start(recipe, job, init)
        if world.leads and not existed:  # only now, so that a refused command leaves no folder behind
            stack.enter_context(_lock_run(run, new=True))
        if not saved or saved.step < stop:
            _Loop(recipe, job, datasets, run, world, saved, provenance).train(stop)
        elif world.leads:
            say(f"{run} is already at step {saved.step}. Give more --steps, or another -o for a new run.")
        if job.finish and world.leads:
            job.finish(run)
    return job


class _Loop:
    def __init__(
        self,
        recipe: Recipe,
        job: Job,
        datasets: list[Dataset],
        run: Path,
        world: World,
        saved: Checkpoint | None,
        provenance: Provenance,
    ) -> None:
        self._recipe, self._job, self._run, self._world = recipe, job, run, world
        self._datasets, self._provenance = datasets, provenance
        self._stepper = Stepper(job.task, recipe, world)
        self._step = saved.step if saved else 0
        self._saved_step, self._saved_s = self._step, time.monotonic()
        self._data_error: GaitluError | None = None  # stops the run like Ctrl-C does, so that it is saved first
        if saved:
            self._stepper.restore(saved.progress)
        if world.leads:
            self._write_text(RECIPE_NAME, json.dumps(recipe.portable(), indent=2))
            self._describe_run(resumed=saved is not None)
        if not saved:
            self._save()

    def train(self, stop: int) -> None:
        world = self._world
        workers = worker_count(self._recipe.loop.loader_workers, world)
        with ExitStack() as stack:
            asked_to_stop = stack.enter_context(stop_requests())
            with ExitStack() as logging:
                log = logging.enter_context(closing(RunLog(self._run, self._step, stop))) if world.leads else None
                batches = load_batches(self._job.batches, range(self._step, stop), world.device, workers)
                self._take_steps(stack.enter_context(closing(batches)), stop, log, asked_to_stop)
                if log:
                    log.write(self._step)
            if self._step > self._saved_step:
                self._save()
            # Also a barrier: a rank that exited mid-save would make the launcher kill rank 0.
            data_error = next(filter(None, world.from_all(self._data_error)), None)
        if self._step < stop or data_error:
            stopped = f"Stopped at step {self._step} of {stop}, and saved."
            raise GaitluError(f"{stopped} {data_error or 'The same command goes on from there.'}")

    def _take_steps(
        self, batches: Iterator[Batch], stop: int, log: RunLog | None, asked_to_stop: threading.Event
    ) -> None:
        bad_steps, batch = 0, None
        while self._step < stop:
            with self._reading_data():
                batch = next(batches) if self._data_error is None else batch
            cancel = asked_to_stop.is_set() or self._data_error is not None
            if batch is None or (cancel and self._world.size == 1):
                if self._world.size > 1 and self._data_error:
                    raise self._data_error  # before the first step, so there is nothing to save
                return
            try:
                # A process whose data failed repeats its last batch, only to tell the others through the step.
                values = self._stepper.step(self._step, batch, cancel)
            except StepCancelledError:
                return
            self._step += 1
            bad_steps = 0 if values else bad_steps + 1
            if bad_steps >= self._recipe.loop.max_bad_steps or (bad_steps and self._step == stop == bad_steps):
                raise GaitluError(
                    f"The loss or its gradient was not finite for {bad_steps} steps in a row. {self._run} keeps "
                    f"the checkpoint of step {self._saved_step}. Try a lower optimiser.rate or loop.precision=fp32."
                )
            if log:
                self._record(log, values, stop)

    @contextmanager
    def _reading_data(self) -> Iterator[None]:
        """Keeps an error for the end of the run. If `forget` caused it, that is what the user needs to hear."""
        try:
            yield
        except GaitluError as error:
            self._data_error = find_rewritten(self._datasets) or error

    def _record(self, log: RunLog, values: dict[str, float] | None, stop: int) -> None:
        settings, step = self._recipe.loop, self._step
        log.add(values or {})
        if values is None:
            say(f"step {step}: skipped, since its loss or gradient is not finite")
            return
        keep = _every(step, settings.keep_every_steps)
        scoring = self._job.evaluate and (step == stop or _every(step, self._job.evaluate_every_steps))
        if keep or scoring or time.monotonic() - self._saved_s >= settings.save_every_s:
            self._save(keep)
            if step < stop:  # local copies of remote shards stay readable after a `forget`, so look at the index too
                self._data_error = find_rewritten(self._datasets)
        if scoring or step == 1 or _every(step, settings.log_every_steps):
            with self._reading_data():
                log.write(step, self._evaluate() if scoring else None)

    def _evaluate(self) -> dict[str, float]:
        assert self._job.evaluate
        self._job.task.eval()
        try:
            with torch.compiler.set_stance("force_eager"), torch.no_grad():  # every new shape would compile again
                return self._job.evaluate(self._world.device)
        finally:
            self._job.task.train()

    def _save(self, keep: bool = False) -> None:
        if not self._world.leads:
            return
        weights = self._job.task.state_dict()
        tensors = {name: values.cpu() for name, values in weights.items() if isinstance(values, torch.Tensor)}
        # A buffer may hold infinities on purpose, such as an attention mask.
        if any(values.isnan().any() for values in tensors.values()) or any(
            tensors[name].isinf().any() for name, _ in self._job.task.named_parameters()
        ):
            raise GaitluError(f"The weights are no longer finite. {self._run} keeps step {self._saved_step}.")
        provenance = self._provenance.with_last(step=self._step, weights=weights_digest(tensors))
        recipe, facts, progress = self._recipe.portable(), self._job.facts, self._stepper.state()
        checkpoint = Checkpoint(recipe, self._step, weights | tensors, provenance, facts, progress)
        checkpoint.write(self._run / CHECKPOINT_NAME)
        self._write_text(PROVENANCE_NAME, provenance.model_dump_json())
        if keep:
            checkpoint.write(self._run / f"step-{self._step:06d}.pt")
        self._saved_step, self._saved_s = self._step, time.monotonic()

    def _write_text(self, name: str, text: str) -> None:
        with atomic_file(self._run / name) as file:
            file.write(f"{text}\n".encode())

    def _describe_run(self, resumed: bool) -> None:
        world, stepper = self._world, self._stepper
        size = sum(parameter.numel() for parameter in self._job.task.parameters())
        where = world.device.type if world.size == 1 else f"{world.size} {world.device.type} processes"
        how = stepper.precision + (", compiled" if stepper.compiled else "")
        say(f"{self._recipe.name}: {size:,} parameters on {where} ({how}), into {self._run}")
        for note in self._job.notes:
            say(note)
        if seen := self._provenance.seen(self._job.evaluated_subjects):
            say(
                f"WARNING: these weights are or were trained on {len(seen)} subjects with the labels of held-out ones. "
                "If they are the same people, the held-out scores are too high."
            )
        if resumed:
            say(f"Resuming from step {self._step}.")


def _every(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0


@contextmanager
def _explain_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # The CPU's allocator raises a plain RuntimeError.
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "can't allocate memory" not in str(error):
            raise
        raise GaitluError(
            "The device ran out of memory. Spread the batch over more GPUs with --processes, or shrink it with "
            "--set batch.sequences=N or batch.frames=N."
        ) from None


@contextmanager
def _lock_run(run: Path, new: bool = False) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(run / ".lock", timeout=0))
        except filelock.Timeout:
            raise GaitluError(f"Another process is training in {run}") from None
        if new and (run / CHECKPOINT_NAME).exists():
            raise GaitluError(f"Another process has just trained in {run}")
        for partial in run.glob(f".*{PARTIAL_SUFFIX}"):  # left by a kill during a save
            partial.unlink()
        yield
