"""The direction of the papers' claims, with tiny models on a subset of CASIA-B. docs/results.md has the outcome.

    python benchmarks/casia_b_claims.py CASIA_B WORK [--street DATASET] [--seeds 0 1 2]

CASIA_B is an imported dataset, with or without flow. Every run and score is kept in WORK, so the same command resumes.
"""

import argparse
import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import index_table, write_index
from gaitlu.pipeline.format.manifest import MANIFEST_NAME, Manifest
from gaitlu.pipeline.format.sequence import GaitSequence
from gaitlu.pipeline.format.shard import ShardWriter
from gaitlu.pipeline.format.store import Store, atomic_file
from gaitlu.pipeline.stages.flow import compute_flow
from gaitlu.training.embedding import embed
from gaitlu.training.evaluation import evaluate, mean_silhouettes, split
from gaitlu.training.launch import train
from gaitlu.training.trainer.allocator import keep_freed_memory
from gaitlu.training.trainer.checkpoint import load_encoder
from gaitlu.training.walkers.dataset import RenderSettings, render_dataset

CONDITIONS = ("nm", "bg", "cl")
WALKS = ("nm-01", "nm-05", "bg-01", "cl-01")  # the first is the gallery
FRAMES, FRAME_STEP = 13, 2  # one gait cycle from the middle of each sequence
WALKERS = 4000
SIZES = (40, 200, 1000)

TINY = {"model.widths": [16, 32], "model.strides": [2, 1], "model.embedding_width": 32, "batch.frames": 4}


@dataclass(frozen=True)
class Arm:
    """One training run, repeated with each seed."""

    name: str
    recipe: str | None  # None: the mean silhouette, which learns nothing
    data: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    init: str | None = None  # another arm

    def but(self, name: str, settings: dict[str, Any]) -> "Arm":
        return replace(self, name=name, settings=self.settings | settings)


def arms() -> Iterator[Arm]:
    # In runs this short, spatial augmentation leaves scores so low that it would hide every other difference.
    plain = TINY | {"loop.steps": 400, "augment.spatial": False}
    full = Arm(f"rendered-{WALKERS}", "gaitssb-small-pretrain", ("rendered",), plain)
    yield Arm("mean-silhouette", None, ())
    yield full.but("untrained", {"loop.steps": 0})
    yield full
    for size in SIZES:
        yield full.but(f"rendered-{size}", {"data.sequence_share": size / WALKERS})
    yield replace(full, name="street", data=("street",))
    yield replace(full, name="street-and-rendered", data=("street", "rendered"))
    yield (spatial := full.but("spatial", {"augment.spatial": True}))
    yield spatial.but("spatial-200", {"data.sequence_share": 200 / WALKERS})
    yield replace(spatial, name="spatial-street", data=("street",))
    yield full.but("no-view-sampling", {"batch.view_sampling": False})
    yield full.but("one-clip", {"batch.view_sampling": False, "batch.pairing": "same"})
    for percent, steps in (10, 60), (100, 300):
        settings = TINY | {"data.protocol": "casia-b", "data.subject_share": percent / 100, "loop.steps": steps}
        yield Arm(f"scratch-{percent}%", "gaitssb-small", ("subset",), settings)
        yield Arm(f"finetuned-{percent}%", "gaitssb-small-finetune", ("subset",), settings, init=full.name)
    gofn = {"data.protocol": "casia-b", "model.bins": [1, 2, 4, 8, 16], "batch.frames": 6, "loop.steps": 200}
    paper = Arm("gofn", "gofn-small", ("subset",), gofn)
    yield paper
    yield paper.but("gofn-gei", {"model.input": "gei"})
    yield paper.but("gofn-max", {"model.pooling": "max"})


# Each claim says that the sum of the first arms beats the sum of the second.
CLAIMS = {
    "Pre-training helps, with no labels": ([f"rendered-{WALKERS}"], ["untrained"]),
    "Pre-training helps, with 10% of the subjects": (["finetuned-10%"], ["scratch-10%"]),
    "Pre-training helps, with all subjects": (["finetuned-100%"], ["scratch-100%"]),
    "It helps more with few labels": (["finetuned-10%", "scratch-100%"], ["scratch-10%", "finetuned-100%"]),
    f"More data helps: {WALKERS} walkers against {SIZES[1]}": ([f"rendered-{WALKERS}"], [f"rendered-{SIZES[1]}"]),
    "Spatial augmentation counts": (["spatial"], [f"rendered-{WALKERS}"]),
    "Sampling by view counts": ([f"rendered-{WALKERS}"], ["no-view-sampling"]),
    "Two different clips count": (["no-view-sampling"], ["one-clip"]),
    "GOFI beats GEI": (["gofn"], ["gofn-gei"]),
    "Set Transition beats max pooling": (["gofn"], ["gofn-max"]),
    **{
        f"`{name}` beats the mean silhouette": ([name], ["mean-silhouette"])
        for name in (*(f"rendered-{size}" for size in (*SIZES, WALKERS)), "street")
    },
    "Adding rendered walkers to `street` helps": (["street-and-rendered"], ["street"]),
}


def write_subset(casia_b: Dataset, folder: Path) -> None:
    """Each frame's flow leads to the frame that followed it in the whole sequence."""
    shutil.rmtree(folder, ignore_errors=True)
    store = Store(folder)
    writer = ShardWriter(store)
    for sequence in casia_b.where(condition=WALKS):
        whole = sequence.silhouettes
        frames = np.arange(max(0, len(whole) - FRAMES * FRAME_STEP) // 2, len(whole), FRAME_STEP)[:FRAMES]
        if len(frames) > 1:
            flow = np.concatenate([compute_flow(whole[frame : frame + 2]) for frame in frames[:-1]])
            writer.add(GaitSequence(whole[frames], flow=flow, info=sequence.info).pack())
    write_index(store, index_table(writer.finish()))
    Manifest(kind="imported", layout="casia-b", flow_source="mask").write(store)


def score_file(work: Path, name: str, seed: int) -> Path:
    return work / f"seed-{seed}" / f"{name}.json"


def run_arm(arm: Arm, seed: int, datasets: dict[str, Dataset], work: Path) -> None:
    path, started = score_file(work, arm.name, seed), time.process_time()
    path.parent.mkdir(exist_ok=True)
    tested = split(datasets["subset"], "casia-b")[1]
    if arm.recipe is None:
        embeddings = mean_silhouettes(tested)
    else:
        run = train(
            arm.recipe,
            [datasets[name] for name in arm.data],
            path.parent / arm.name,
            settings=arm.settings | {"loop.seed": seed, "loop.log_every_steps": 100},
            init=path.parent / arm.init if arm.init else None,
        )
        embeddings = embed(load_encoder(run), tested)
    scores = {name.lower(): score for name, score in evaluate(embeddings, "casia-b").scores.items()}
    with atomic_file(path) as file:
        file.write(json.dumps(scores | {"cpu_s": time.process_time() - started}).encode())


def spread(values: np.ndarray, sign: str = "") -> str:
    return f"{values.mean():{sign}.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")


def verdict(gains: np.ndarray) -> str:
    """Decided only if every seed agrees, and the mean is over two standard errors from zero."""
    if len(gains) < 2 or abs(np.sign(gains).sum()) < len(gains):
        return "undecided"
    if abs(gains.mean()) <= 2 * gains.std(ddof=1) / np.sqrt(len(gains)):
        return "undecided"
    return "holds" if gains.mean() > 0 else "reversed"


def print_tables(work: Path, seeds: list[int]) -> None:
    means: dict[str, dict[int, float]] = {}  # over the three conditions, by arm and seed
    print("| Run | Seeds | NM | BG | CL | CPU seconds a seed |\n|---|--:|--:|--:|--:|--:|")
    for arm in arms():
        paths = {seed: score_file(work, arm.name, seed) for seed in seeds}
        found = {seed: json.loads(path.read_text()) for seed, path in paths.items() if path.exists()}
        means[arm.name] = {seed: float(np.mean([each[name] for name in CONDITIONS])) for seed, each in found.items()}
        if found:
            *scores, cpu_s = (np.array([each[name] for each in found.values()]) for name in (*CONDITIONS, "cpu_s"))
            print(f"| `{arm.name}` | {len(found)} | {' | '.join(map(spread, scores))} | {cpu_s.mean():.0f} |")
    print("\n| Claim | Gain | By seed | Outcome |\n|---|--:|---|---|")
    for claim, (better, worse) in CLAIMS.items():
        done = [seed for seed in seeds if all(seed in means[name] for name in better + worse)]
        gains = np.array([sum(means[a][seed] - means[b][seed] for a, b in zip(better, worse)) for seed in done])
        if done:
            each = ", ".join(f"{gain:+.1f}" for gain in gains)
            print(f"| {claim} | {spread(gains, '+')} | {each} | {verdict(gains)} |")
        else:
            print(f"| {claim} | | | not run |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("casia_b")
    parser.add_argument("work", type=Path)
    parser.add_argument("--street", help="a small dataset built from videos, to pre-train on as well")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="*", metavar="RUN", help="train these alone; with none, just print the tables")
    options = parser.parse_args()
    work = options.work
    keep_freed_memory()
    if not (work / "subset" / MANIFEST_NAME).exists():
        write_subset(Dataset(options.casia_b), work / "subset")
    if not (work / "rendered" / MANIFEST_NAME).exists():
        render_dataset(work / "rendered", RenderSettings(walkers=WALKERS))
    datasets = {name: Dataset(work / name) for name in ("subset", "rendered")}
    if options.street:
        datasets["street"] = Dataset(options.street)
    for seed in options.seeds:
        for arm in arms():
            wanted = (options.only is None or arm.name in options.only) and set(arm.data) <= set(datasets)
            if wanted and not score_file(work, arm.name, seed).exists():
                run_arm(arm, seed, datasets, work)
    print_tables(work, options.seeds)


if __name__ == "__main__":
    main()
