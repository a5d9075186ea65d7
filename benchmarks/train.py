"""Check and time training and embedding on whatever device is found, against a plain loop.

    python benchmarks/train.py [--device cpu|cuda] [--pairs N]

Both loops train the paper's GaitSSB. The batch is the paper's 512 pairs on an 80 GB card, and less elsewhere.
"""

import argparse
import copy
import gc
import pickle
import platform
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from train_baseline import plain_loss, plain_steps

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
from gaitlu.training.models import GaitSSB, make_encoder
from gaitlu.training.recipes.catalogue import RECIPES
from gaitlu.training.task import Recipe
from gaitlu.training.trainer.allocator import keep_freed_memory
from gaitlu.training.trainer.processes import World, pick_device
from gaitlu.training.trainer.step import Stepper
from gaitlu.training.walkers import random_walker, render_silhouettes

PAPER_FRAMES = 512 * 2 * 16  # in a step


def show(what: str, figure: str) -> None:
    print(f"{what:<58}{figure}", flush=True)


def write_data(folder: Path, sequences: int) -> Dataset:
    """The same rendered sequences of 92 frames, as shards and as pickles."""
    rng, store = np.random.default_rng(0), Store(folder / "dataset")
    walks = [render_silhouettes(random_walker(rng), rng.uniform(0, 180), 92, noise=rng) for _ in range(16)]
    packed = [GaitSequence(walk, None, compute_flow(walk)).pack() for walk in walks]
    writer = ShardWriter(store)
    for number in range(sequences):
        subject = number % len(walks)
        writer.add(replace(packed[subject], info=SequenceInfo(subject=str(subject))))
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


def steps_per_s(what: str, steps: Iterator[float], device: torch.device) -> float:
    on_gpu = device.type == "cuda"
    warmup, timed = (4, 12) if on_gpu else (1, 3)
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
    try:
        list(islice(steps, warmup))
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        losses = list(islice(steps, timed))  # reading a loss waits for the device
        rate = timed / (time.perf_counter() - start)
    except torch.OutOfMemoryError:
        show(what, "out of memory; try fewer --pairs")
        return np.nan
    assert np.isfinite(losses[-1]), losses
    show(what, f"{rate:.3f} steps/s" + (f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if on_gpu else ""))
    return rate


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


def activation_gb(name: str) -> float:
    """What the backbone keeps for the backward pass at the paper's batch, in bf16 and eagerly, from two frames."""
    encoder = make_encoder(RECIPES[name].model_dump()["model"], pretraining=True)
    kept: dict[int, int] = {}

    def note(values: torch.Tensor) -> torch.Tensor:
        if values.ndim >= 4 and 2 in values.shape[:2]:  # weights and statistics do not grow with the batch
            kept[values.untyped_storage().data_ptr()] = values.untyped_storage().nbytes()
        return values

    with torch.autograd.graph.saved_tensors_hooks(note, lambda values: values), torch.autocast("cpu", torch.bfloat16):
        encoder.pool(torch.rand(1, 2, 64, 44))
    return sum(kept.values()) / 2 * PAPER_FRAMES / 1e9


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
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    world, on_gpu = World(device), device.type == "cuda"
    memory_gb = torch.cuda.get_device_properties(device).total_memory / 1e9 if on_gpu else 0
    pairs = arguments.pairs or (min(512, 32 * int(memory_gb / 5)) if on_gpu else 4)
    cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    show("device", f"{torch.cuda.get_device_name(device) if on_gpu else cpu}, torch {torch.__version__}")
    recipe = RECIPES["gaitssb-pretrain"].changed({"batch.sequences": pairs})
    with tempfile.TemporaryDirectory() as folder:
        dataset = write_data(Path(folder), 2000 if on_gpu else 200)
        workers = worker_count("auto", world)
        plain = steps_per_s(f"plain loop, {pairs} pairs", plain_steps(Path(folder), pairs, device, workers), device)
        keep_freed_memory()  # as `gaitlu train` does
        ours = steps_per_s(f"gaitlu, {pairs} pairs", our_steps(recipe, dataset, world), device)
        show("ratio", f"{ours / plain:.2f}x")
        check_pictures(recipe, dataset, device)
        check_step(recipe, dataset, world)
        for name in ("gaitssb-pretrain", "opengait-pretrain"):
            show(f"activations at 512 pairs, {name} (projected)", f"{activation_gb(name):.1f} GB")
        sequences = pairs // 4 if on_gpu else 4
        batch = {"sequences": sequences, "sequences_per_subject": max(2, sequences // 8)}
        gofn = RECIPES["gofn-casia-b"].changed({"data.protocol": "", "batch": batch})
        steps_per_s(f"gofn-casia-b, {sequences} sequences of 30 frames", our_steps(gofn, dataset, world), device)
        for name in () if on_gpu else ("gofn-small", "gaitssb-small"):
            steps_per_s(name, our_steps(RECIPES[name], dataset, world), device)
        for name in ("gaitssb-pretrain", "gofn-casia-b"):
            time_embedding(name, dataset, (200, 2000) if on_gpu else (4,), device)
        for name in () if on_gpu else ("gaitssb-small", "gofn-small"):
            time_embedding(name, dataset, (20, 200), device)


if __name__ == "__main__":
    main()
