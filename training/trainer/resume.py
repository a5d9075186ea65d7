"""Where a run's weights come from, and whether a command goes on with the run that a folder holds."""

import hashlib
import json
from pathlib import Path

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.settings import flatten
from gaitlu.training.provenance import Provenance, Stage, gaitlu_version
from gaitlu.training.task import Job, Recipe
from gaitlu.training.trainer.checkpoint import Checkpoint, load_weights, read_checkpoint

# Settings that may differ when a run is resumed. Those that choose sequences are checked through the data itself.
_FREE_SETTINGS = ("about", "data.partition", "data.subjects", "evaluate.", "loop.", "model.recompute_blocks")
_FIXED_SETTINGS = ("loop.seed",)


def start(recipe: Recipe, job: Job, init: Path | None) -> Provenance:
    """Give a new run's task its first weights."""
    earlier = job.task.begin(init)
    stage = _stage(recipe, job)
    return earlier.followed_by(stage) if earlier else Provenance(stages=(stage,), complete=init is None)


def resume(recipe: Recipe, job: Job, init: Path | None, saved: Checkpoint, run: Path) -> Provenance:
    """Give the task the saved weights, unless the command asks for another run than the saved one."""
    _check_settings(saved, recipe, run)
    _check_data(saved, recipe, job, run)
    provenance = _with_init(saved.provenance, init, run) if init else saved.provenance
    load_weights(job.task, saved.weights, run)
    stage = _stage(recipe, job)
    # The weights have also seen whatever has left the data since. Version 1's nameless record adds nothing otherwise.
    changed = any(saved.facts.get(key) != value for key, value in job.facts.items())
    now = {record.fingerprint for record in stage.datasets}
    before = [old for old in provenance.last.datasets if old.fingerprint not in now and (old.name or changed)]
    return provenance.with_last(**dict(stage) | {"datasets": (*stage.datasets, *before)})


def _stage(recipe: Recipe, job: Job) -> Stage:
    deciding = {key: value for key, value in flatten(recipe.portable()).items() if not key.startswith(_FREE_SETTINGS)}
    digest = hashlib.sha256(json.dumps(deciding | {"loop.steps": recipe.loop.steps}, sort_keys=True).encode())
    return Stage(
        recipe=recipe.name,
        seed=recipe.loop.seed,
        settings=digest.hexdigest()[:16],
        version=gaitlu_version(),
        datasets=job.records or (),
        split=job.split,
    )


def _with_init(provenance: Provenance, init: Path, run: Path) -> Provenance:
    """`--init` on a resumed run is part of "the same command", so it must be the one that the run started from."""
    advice = f"Leave out --init to go on with {run}, or give another -o for a new run."
    if not init.exists():
        raise SettingsError(f"There is no {init}. {advice}")
    parents = provenance.stages[:-1]
    if not parents and provenance.complete:
        raise SettingsError(f"{run} was started from random weights, not from {init}. {advice}")
    given = read_checkpoint(init).provenance
    if not parents:  # version 1 did not record its --init, so this is the best evidence of it
        return given.followed_by(provenance.last).model_copy(update={"complete": False})
    if given.last.weights != parents[-1].weights:
        raise SettingsError(f"{run} was started from other weights than {init}: {parents[-1].describe()}. {advice}")
    return provenance


def _check_settings(saved: Checkpoint, recipe: Recipe, run: Path) -> None:
    before, now = flatten(saved.recipe), flatten(recipe.portable())
    # A setting that only one side has came with a newer gaitlu, unless it is an option of the user's own code.
    keys = [key for key in before | now if (key in before and key in now) or ".options." in key]
    differences = [
        f"{key} was {before.get(key, 'not set')}, now {now.get(key, 'not set')}"
        for key in keys
        if before.get(key) != now.get(key) and (key in _FIXED_SETTINGS or not key.startswith(_FREE_SETTINGS))
    ]
    if differences:
        listed = "; ".join(differences[:1] if before["name"] != now["name"] else differences)
        raise SettingsError(f"{run} was started with other settings: {listed}. Give another -o for a new run.")


def _check_data(saved: Checkpoint, recipe: Recipe, job: Job, run: Path) -> None:
    changed = [key for key, value in job.facts.items() if saved.facts.get(key) != value]
    if "flow_source" in changed or (changed and not recipe.loop.allow_changed_data):
        raise GaitluError(
            f"{run} was started on other data (it differs in: {', '.join(changed)}). Give another -o for a new run, "
            "or, if only the sequences differ, go on with --set loop.allow_changed_data=true."
        )
