"""A dataset of rendered walkers, to pre-train on beside real sequences that are too few."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pyarrow as pa
from pydantic import Field
from tqdm import tqdm

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.destination import unfinished_dataset
from gaitlu.pipeline.format.index import index_table, write_index
from gaitlu.pipeline.format.manifest import Manifest
from gaitlu.pipeline.format.sequence import UNSTORED_FLOW, PackedSequence, SequenceInfo, pack_pixels, unpack_pixels
from gaitlu.pipeline.format.shard import ShardWriter
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.funnel import KEPT
from gaitlu.pipeline.hardware import usable_cores
from gaitlu.pipeline.parallel import map_ahead
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.signals import on_parent_exit
from gaitlu.pipeline.view import ViewTagger
from gaitlu.training.walkers.body import random_walker
from gaitlu.training.walkers.silhouettes import render_silhouettes

_FPS = 25
_TURN_DEG = (45, 120)  # over a whole sequence; a smaller turn would seldom change its view tags
_DAMAGED_SHARE = 0.5
_WALKERS_A_TASK = 16
_FEWEST_FOR_WORKERS = 128  # starting a process costs as much as a few dozen walkers


class RenderSettings(Settings):
    walkers: int = Field(default=4000, ge=1)  # one sequence each
    frames: int = Field(default=64, ge=2, le=1000)
    turning_share: float = Field(default=0.35, ge=0, le=1)
    seed: int = Field(default=0, ge=0)


def render_dataset(
    output: str | os.PathLike[str], settings: RenderSettings | None = None, workers: int | None = None
) -> Dataset:
    """Write a new dataset. A walker depends on the seed and its number alone, so a larger one holds a smaller one.

    Workers are spawned, so a script must call this under `if __name__ == "__main__":`, or pass `workers=1`.
    """
    settings, store, tagger = settings or RenderSettings(), Store(output), ViewTagger.load()
    for name in unfinished_dataset(store):
        store.delete(name)
    writer, tables = ShardWriter(store), []
    rendered = _render_all(settings, workers or usable_cores())
    for sequence in tqdm(rendered, "Rendering", settings.walkers, leave=False, unit=" walkers", disable=None):
        # Tagged here, since each worker would keep a spinning BLAS thread for every core.
        info = replace(sequence.info, clip_views=tagger.tag(unpack_pixels(sequence.pixels)))
        writer.add(replace(sequence, info=info))
        if rows := writer.take_rows():
            tables.append(index_table(rows))
    write_index(store, pa.concat_tables([*tables, index_table(writer.finish())]))
    Manifest(
        kind="rendered",
        flow_source="mask",
        settings={"render": settings.model_dump()},
        models={"view": tagger.sha256},
        funnel={"frames": {KEPT: settings.walkers * settings.frames}, "sequences": {KEPT: settings.walkers}},
    ).write(store)
    return Dataset(output)


def render_sequence(settings: RenderSettings, number: int) -> PackedSequence:
    """One walker, from a random direction. The masks are binary, as a build's are. Flow is computed on reading."""
    rng = np.random.default_rng([settings.seed, number])
    walker, first_deg, turn_deg = random_walker(rng), rng.uniform(0, 360), rng.uniform(*_TURN_DEG) * rng.choice([-1, 1])
    turns = rng.random() < settings.turning_share
    grey = render_silhouettes(
        walker,
        first_deg + np.linspace(0, turn_deg if turns else 0, settings.frames),
        settings.frames,
        fps=_FPS,
        elevation_deg=rng.uniform(0, 20),
        distance_m=rng.uniform(4, 16),
        height_px=int(rng.integers(64, 100)),
        phase=rng.random(),
        noise=rng if rng.random() < _DAMAGED_SHARE else None,
        litter_share=0,  # a build removes specks. They also upset the view tags, so sampling by view would favour them
    )
    pixels = pack_pixels((grey > 127) * np.uint8(255))
    return PackedSequence(SequenceInfo(fps=_FPS), pixels, None, [UNSTORED_FLOW] * (settings.frames - 1))


@dataclass(frozen=True)
class _Task:
    settings: RenderSettings
    numbers: range

    def run(self) -> list[PackedSequence]:
        return [render_sequence(self.settings, number) for number in self.numbers]


def _render_all(settings: RenderSettings, workers: int) -> Iterator[PackedSequence]:
    numbers = range(settings.walkers)
    tasks = (_Task(settings, numbers[first : first + _WALKERS_A_TASK]) for first in numbers[::_WALKERS_A_TASK])
    if workers == 1 or settings.walkers < _FEWEST_FOR_WORKERS:
        for task in tasks:
            yield from task.run()
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        for sequences in map_ahead(pool, _Task.run, tasks, 4 * workers):
            yield from sequences
    except BrokenProcessPool:
        raise GaitluError("A worker process died. If memory ran out, use fewer --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    on_parent_exit(lambda: os._exit(1))
