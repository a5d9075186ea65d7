"""Check and time training and embedding on whatever device is found, against a plain loop.

    python benchmarks/train.py [--device cpu|cuda] [--pairs N] [--steps-only] [--only RECIPE] [--json FILE]

Both loops train the paper's GaitSSB, and DeepGaitV2 as OpenGait does on Gait3D. The batches are the recipes' own on an
80 GB card. Elsewhere they are smaller, so that the plain loop fits.
"""

import argparse
import copy
import functools
import gc
import json
import pickle
import platform
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from train_baseline import SUBJECTS, plain_loss, plain_pretraining, plain_supervised

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import index_table, write_index
from gaitlu.pipeline.format.manifest import Manifest
from gaitlu.pipeline.format.sequence import GaitSequence, SequenceInfo
from gaitlu.pipeline.format.shard import ShardWriter
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.stages.flow import compute_flow
from gaitlu.pipeline.stages.normalise import crop_width
from gaitlu.training.augment import AugmentSettings, SpatialAugmentation
from gaitlu.training.data.loader import load_batches, worker_count
from gaitlu.training.data.pictures import unpack_clips
from gaitlu.training.embedding import embed
from gaitlu.training.losses import IdentityLoss
from gaitlu.training.models import GaitSSB, make_encoder
from gaitlu.training.recipes.catalogue import RECIPES
from gaitlu.training.recipes.gait import GaitRecipe
from gaitlu.training.task import Recipe
from gaitlu.training.trainer.allocator import keep_freed_memory
from gaitlu.training.trainer.processes import World, pick_device
from gaitlu.training.trainer.step import Stepper
from gaitlu.training.walkers import random_walker, render_silhouettes

COMPARED = ("gaitssb-pretrain", "deepgaitv2-gait3d")


def show(what: str, figure: str) -> None:
    print(f"{what:<58}{figure}", flush=True)


def write_data(folder: Path, sequences: int) -> Dataset:
    """The same rendered sequences of 92 frames, as shards and as pickles."""
    rng, store = np.random.default_rng(0), Store(folder / "dataset")
    walks = [render_silhouettes(random_walker(rng), rng.uniform(0, 180), 92, noise=rng) for _ in range(SUBJECTS)]
    packed = [GaitSequence(walk, None, compute_flow(walk)).pack() for walk in walks]
    writer = ShardWriter(store)
    for number in range(sequences):
        subject = number % len(walks)
        writer.add(replace(packed[subject], info=SequenceInfo(subject=str(subject), condition=str(number))))
        (folder / f"{number}.pkl").write_bytes(pickle.dumps(crop_width(walks[subject], 44).copy()))
    write_index(store, index_table(writer.finish()))
    Manifest(kind="built", flow_source="mask").write(store)
    return Dataset(folder / "dataset")


def our_steps(recipe: Recipe, dataset: Dataset, world: World) -> Iterator[float]:
    job = recipe.prepare([dataset], world)
    stepper = Stepper(job.task, recipe, world)
    for step, batch in enumerate(load_batches(job.batches, range(10**9), world.device, worker_count("auto", world))):
        values = stepper.step(step, batch)
        yield values["loss"] if values else np.nan


def plain_steps(recipe: GaitRecipe, folder: Path, world: World) -> Iterator[float]:
    encoder = make_encoder(recipe.model.model_dump(), recipe.pretrains)
    size, workers = recipe.batch.sequences, worker_count("auto", world)
    if isinstance(encoder, GaitSSB):
        return plain_pretraining(encoder, folder, size, world.device, workers)
    identity = IdentityLoss(*reversed(encoder.embedding_shape), SUBJECTS)
    module = encoder.get_submodule("module")
    return plain_supervised(module, identity, folder, size, recipe.batch.frames, world.device, workers)


def time_steps(what: str, start_loop: Callable[[], Iterator[float]], device: torch.device) -> dict[str, Any]:
    """Steps a second and peak memory, or the error. A failure is shown, and the benchmark goes on."""
    on_gpu = device.type == "cuda"
    warmup, timed = (4, 12) if on_gpu else (1, 3)
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
    try:
        steps = start_loop()
        list(islice(steps, warmup))
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        losses = list(islice(steps, timed))  # reading a loss waits for the device
        rate = timed / (time.perf_counter() - start)
        assert np.isfinite(losses[-1]), losses
    except Exception as error:
        traceback.print_exc()
        show(what, "failed")
        return {"error": f"{type(error).__name__}: {error}".partition("\n")[0]}
    peak_gb = torch.cuda.max_memory_allocated() / 1e9 if on_gpu else None
    show(what, f"{rate:.3f} steps/s" + (f", {peak_gb:.1f} GB" if on_gpu else ""))
    return {"steps_per_s": rate, "peak_gb": peak_gb}


def sized(name: str, pairs: int, tiny: bool) -> GaitRecipe:
    """The recipe, with its batch cut in the proportion of `pairs` to the paper's 512."""
    recipe = RECIPES[name]
    assert isinstance(recipe, GaitRecipe)
    size = max(4, recipe.batch.sequences * pairs // 512 // SUBJECTS * SUBJECTS) if not recipe.pretrains else pairs
    batch = {"sequences": size, "sequences_per_subject": max(2, size // SUBJECTS)}
    narrow = {"model": {"widths": [8] * 4, "embedding_width": 8}} if tiny else {}
    return recipe.changed({"data.protocol": "", "batch": batch} | narrow)


def compare(recipe: GaitRecipe, dataset: Dataset, folder: Path, world: World) -> dict[str, Any]:
    batch = f"{recipe.batch.sequences} {'pairs' if recipe.pretrains else 'clips'} of {recipe.batch.frames} frames"
    show(recipe.name, batch)
    plain = time_steps("  plain loop", lambda: plain_steps(recipe, folder, world), world.device)
    ours = time_steps("  gaitlu", lambda: our_steps(recipe, dataset, world), world.device)
    ratio = None if "error" in plain | ours else ours["steps_per_s"] / plain["steps_per_s"]
    show("  ratio", f"{ratio:.2f}x" if ratio else "none")
    return {"name": recipe.name, "batch": batch, "plain": plain, "gaitlu": ours, "ratio": ratio}


def check_pictures(recipe: Recipe, dataset: Dataset, device: torch.device) -> None:
    packed = recipe.prepare([dataset], World()).batches(0)["clips"].flatten(0, 1)[:64]
    results = []
    for place in ("cpu", device):
        torch.manual_seed(0)
        results.append(SpatialAugmentation(AugmentSettings())(unpack_clips(packed.to(place), GaitSSB.pictures)).cpu())
    difference = (results[0] - results[1]).abs().max()
    assert difference < 1e-3, difference
    show("check: unpacked and augmented clips against the CPU's", f"differ by {difference:.1g}")


def check_step(recipe: Recipe, dataset: Dataset, world: World) -> None:
    """One tuned step against the plain loss in fp32, from the same weights and clips."""
    recipe = recipe.changed({"augment.spatial": False, "batch.sequences": 16 if world.device.type == "cuda" else 4})
    job = recipe.prepare([dataset], world)
    batch = {name: values.to(world.device) for name, values in job.batches(0).items()}
    plain = copy.deepcopy(job.task.get_submodule("encoder")).to(world.device)
    with torch.no_grad():
        expected = plain_loss(plain, unpack_clips(batch["clips"], GaitSSB.pictures)).item()
    stepper = Stepper(job.task, recipe, world)
    values = next(filter(None, (stepper.step(0, batch) for _ in range(20))))  # fp16 first has to find its scale
    assert abs(values["loss"] / expected - 1) < 0.03, (values, expected)
    how = stepper.precision + (", compiled" if stepper.compiled else "")
    show(f"check: loss ({how}) against the plain one (fp32)", f"{values['loss']:.3f} and {expected:.3f}")


def time_embedding(name: str, dataset: Dataset, counts: tuple[int, ...], device: torch.device) -> None:
    encoder = make_encoder(RECIPES[name].model_dump()["model"], pretraining=False)
    embed(encoder, dataset.take([0]), device)
    for count in counts:
        start = time.perf_counter()
        embed(encoder, dataset.take(range(count)), device)
        show(f"embed, {name}, {count} sequences", f"{92 * count / (time.perf_counter() - start):,.0f} frames/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--pairs", type=int)
    parser.add_argument("--steps-only", action="store_true", help="only the steps beside the plain loop")
    parser.add_argument("--only", choices=COMPARED)
    parser.add_argument("--tiny", action="store_true", help="narrow models, to try the script out")
    parser.add_argument("--json", type=Path, help="write the compared steps here, anew after each")
    arguments = parser.parse_args()
    keep_freed_memory()  # as `gaitlu train` does; the plain loop gains from it too
    device = pick_device(arguments.device)
    world, on_gpu = World(device), device.type == "cuda"
    memory_gb = torch.cuda.get_device_properties(device).total_memory / 1e9 if on_gpu else 0
    pairs = arguments.pairs or (min(512, 32 * max(1, int(memory_gb / 5))) if on_gpu else 4)
    cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    machine = f"{torch.cuda.get_device_name(device) if on_gpu else cpu}, torch {torch.__version__}"
    show("device", machine)
    with tempfile.TemporaryDirectory() as folder:
        dataset, rows = write_data(Path(folder), 2000 if on_gpu else 200), []
        for name in [arguments.only] if arguments.only else COMPARED:
            rows.append(compare(sized(name, pairs, arguments.tiny), dataset, Path(folder), world))
            if arguments.json:
                arguments.json.write_text(json.dumps({"device": machine, "rows": rows}, indent=2))
        if arguments.steps_only:
            return
        recipe = sized("gaitssb-pretrain", pairs, arguments.tiny)
        check_pictures(recipe, dataset, device)
        check_step(recipe, dataset, world)
        others = [sized("gofn-casia-b", pairs, tiny=False)]
        for other in others if on_gpu else [*others, RECIPES["gofn-small"], RECIPES["gaitssb-small"]]:
            what = f"{other.name}, {other.model_dump()['batch']['sequences']} clips"
            time_steps(what, functools.partial(our_steps, other, dataset, world), device)
        for name in ("gaitssb-pretrain", "gofn-casia-b"):
            time_embedding(name, dataset, (200, 2000) if on_gpu else (4,), device)
        for name in () if on_gpu else ("gaitssb-small", "gofn-small"):
            time_embedding(name, dataset, (20, 200), device)


if __name__ == "__main__":
    main()
