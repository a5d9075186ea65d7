"""The training loop. Every recipe runs through it, on any device and any number of processes."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import filelock
import torch

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import PARTIAL_SUFFIX, atomic_file
from gaitlu.pipeline.settings import flatten
from gaitlu.pipeline.signals import stop_requests
from gaitlu.training.data.loader import load_batches, worker_count
from gaitlu.training.data.selection import refuse_expired
from gaitlu.training.task import Job, Recipe
from gaitlu.training.trainer.checkpoint import CHECKPOINT_NAME, Checkpoint, load_weights, read_checkpoint
from gaitlu.training.trainer.logs import RECIPE_NAME, RunLog, say
from gaitlu.training.trainer.processes import World
from gaitlu.training.trainer.step import Stepper

# Settings that may differ when a run is resumed.
_FREE_SETTINGS = ("about", "data.partition", "evaluate.", "loop.", "model.recompute_blocks")
_FIXED_SETTINGS = ("loop.seed",)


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
    torch.manual_seed(recipe.loop.seed)
    job = recipe.prepare(datasets, world)
    with ExitStack() as stack:
        if world.leads:
            stack.enter_context(_lock_run(run))
        # Only rank 0 reads the checkpoint and then broadcasts it, so the machines need no shared disk.
        saved = world.from_leader(read_checkpoint(run) if world.leads and (run / CHECKPOINT_NAME).exists() else None)
        if saved and not saved.step:
            saved = None  # nothing was learnt, so a run that ran out of memory may start again with a smaller batch
        if saved:
            _check_resumable(saved, recipe, job, run)
            load_weights(job.task, saved.weights, run)
        else:
            job.task.begin(init)
        if not saved or saved.step < stop:
            with _explain_out_of_memory():
                _Loop(recipe, job, run, world, saved).train(stop)
        elif world.leads:
            say(f"{run} is already at step {saved.step}. Give more --steps, or another -o for a new run.")
        if job.finish and world.leads:
            job.finish(run)
    return job


class _Loop:
    def __init__(self, recipe: Recipe, job: Job, run: Path, world: World, saved: Checkpoint | None) -> None:
        self._recipe, self._job, self._run, self._world = recipe, job, run, world
        self._stepper = Stepper(job.task, recipe, world)
        self._step = saved.step if saved else 0
        self._saved_step, self._saved_s = self._step, time.monotonic()
        if saved:
            self._stepper.restore(saved.progress)
        if world.leads:
            with atomic_file(run / RECIPE_NAME) as file:
                file.write(f"{recipe.model_dump_json(indent=2)}\n".encode())
            self._describe_run(resumed=saved is not None)
        if not saved:
            self._save()

    def train(self, stop: int) -> None:
        settings, world = self._recipe.loop, self._world
        workers = worker_count(settings.loader_workers, world)
        bad_steps = 0
        with ExitStack() as stack:
            log = stack.enter_context(closing(RunLog(self._run, self._step, stop))) if world.leads else None
            asked_to_stop = stack.enter_context(stop_requests())
            batches = load_batches(self._job.batches, range(self._step, stop), world.device, workers)
            for batch in stack.enter_context(closing(batches)):
                if self._any_process(asked_to_stop.is_set()):
                    break
                values = self._stepper.step(self._step, batch)
                self._step += 1
                bad_steps = 0 if values else bad_steps + 1
                if bad_steps >= settings.max_bad_steps or (bad_steps and self._step == stop == bad_steps):
                    raise GaitluError(
                        f"The loss or its gradient was not finite for {bad_steps} steps in a row. {self._run} keeps "
                        f"the checkpoint of step {self._saved_step}. Try a lower optimiser.rate or loop.precision=fp32."
                    )
                if log:
                    self._record(log, values, stop)
            if log:
                log.write(self._step)
            if self._step > self._saved_step:
                self._save()
            self._any_process(False)  # a barrier: a rank that exited mid-save would make the launcher kill rank 0
        if self._step < stop:
            raise GaitluError(
                f"Stopped at step {self._step} of {stop}, and saved. The same command goes on from there."
            )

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
        if scoring or step == 1 or _every(step, settings.log_every_steps):
            log.write(step, self._evaluate() if scoring else None)

    def _evaluate(self) -> dict[str, float]:
        assert self._job.evaluate
        self._job.task.eval()
        with torch.compiler.set_stance("force_eager"), torch.no_grad():  # every new shape would compile again
            scores = self._job.evaluate(self._world.device)
        self._job.task.train()
        return scores

    def _save(self, keep: bool = False) -> None:
        if not self._world.leads:
            return
        weights = self._job.task.state_dict()
        if not all(values.isfinite().all() for values in weights.values()):
            raise GaitluError(f"The weights are no longer finite. {self._run} keeps step {self._saved_step}.")
        recipe = self._recipe.model_dump(mode="json")
        checkpoint = Checkpoint(recipe, self._step, weights, self._job.facts, self._stepper.state())
        checkpoint.write(self._run / CHECKPOINT_NAME)
        if keep:
            checkpoint.write(self._run / f"step-{self._step:06d}.pt")
        self._saved_step, self._saved_s = self._step, time.monotonic()

    def _any_process(self, flag: bool) -> bool:
        if self._world.size == 1:
            return flag
        return bool(self._world.mean(torch.tensor(float(flag), device=self._world.device)))

    def _describe_run(self, resumed: bool) -> None:
        world, stepper = self._world, self._stepper
        size = sum(parameter.numel() for parameter in self._job.task.parameters())
        where = world.device.type if world.size == 1 else f"{world.size} {world.device.type} processes"
        how = stepper.precision + (", compiled" if stepper.compiled else "")
        say(f"{self._recipe.name}: {size:,} parameters on {where} ({how}), into {self._run}")
        for note in self._job.notes:
            say(note)
        if resumed:
            say(f"Resuming from step {self._step}.")


def _every(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0


def _check_resumable(saved: Checkpoint, recipe: Recipe, job: Job, run: Path) -> None:
    before, now = flatten(saved.recipe), flatten(recipe.model_dump(mode="json"))
    differences = [
        f"{key} was {before[key]}, now {now[key]}"
        for key in now
        if key in before and before[key] != now[key] and (key in _FIXED_SETTINGS or not key.startswith(_FREE_SETTINGS))
    ]
    if differences:
        listed = "; ".join(differences[:1] if before["name"] != now["name"] else differences)
        raise SettingsError(f"{run} was started with other settings: {listed}. Give another -o for a new run.")
    changed = [key for key, value in job.facts.items() if saved.facts.get(key) != value]
    if "flow_source" in changed or (changed and not recipe.loop.allow_changed_data):
        raise GaitluError(
            f"{run} was started on other data (it differs in: {', '.join(changed)}). Give another -o for a new run, "
            "or, if only the sequences differ, go on with --set loop.allow_changed_data=true."
        )


@contextmanager
def _explain_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise GaitluError(
            "The device ran out of memory. Spread the batch over more GPUs with --processes, trade time for memory "
            "with --set model.recompute_blocks=5 (GaitSSB), or shrink the batch with --set batch.sequences=N."
        ) from None


@contextmanager
def _lock_run(run: Path) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(run / ".lock", timeout=0))
        except filelock.Timeout:
            raise GaitluError(f"Another process is training in {run}") from None
        for partial in run.glob(f".*{PARTIAL_SUFFIX}"):  # left by a kill during a save
            partial.unlink()
        yield
