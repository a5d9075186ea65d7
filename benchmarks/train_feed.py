"""Time reading and sampling on one core, and opening a million-sequence index.

    python benchmarks/train_feed.py

The indexes are of full size. Their shards are hard links to 256 MB of rendered sequences, in the page cache.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import index_table, write_index
from gaitlu.pipeline.format.manifest import Manifest
from gaitlu.pipeline.format.sequence import PackedSequence, SequenceInfo, pack_pixels
from gaitlu.pipeline.format.shard import ShardWriter, shard_file
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.stages.normalise import crop_width
from gaitlu.training.recipes.catalogue import get_recipe
from gaitlu.training.trainer.allocator import keep_freed_memory
from gaitlu.training.trainer.processes import World
from gaitlu.training.walkers import random_walker, render_silhouettes

REAL_BYTES = 256 * 2**20
OPEN_INDEX = """
import sys, time, psutil
from gaitlu.pipeline.format.dataset import Dataset
start = time.perf_counter()
dataset = Dataset(sys.argv[1])
dataset.pixels(len(dataset) - 1)
print(f"{time.perf_counter() - start:.2f} s, {psutil.Process().memory_info().rss / 1e6:.0f} MB")
"""


def write_large_dataset(folder: Path, sequences: int, grey: bool) -> None:
    rng, store = np.random.default_rng(0), Store(folder)
    walk = render_silhouettes(random_walker(rng), 60, 160) // np.uint8(1 + grey)
    pixels, writer, written = pack_pixels(crop_width(walk, 44)), ShardWriter(store), 0
    while written < REAL_BYTES:
        info = SequenceInfo(fps=30, clip_views=rng.integers(4, size=5).tolist())
        sequence = PackedSequence(info, pixels[: rng.integers(24, 161)], None, None)  # 92 frames, as in GaitLU-1M
        writer.add(sequence)
        written += sequence.nbytes
    real = index_table(writer.finish())
    copies, rows = np.divmod(np.arange(sequences), len(real))
    index = real.take(rows)
    shards = [f"{copy:08x}{shard[8:]}" for copy, shard in zip(copies.tolist(), index["shard"].to_pylist())]
    for link, shard in dict(zip(shards, index["shard"].to_pylist())).items():
        os.link(folder / shard_file(shard), folder / shard_file(link))
    ids = pa.array(np.frombuffer(rng.bytes(8 * sequences).hex().encode(), "S16")).cast(pa.string())
    # Measures spread as in a build, so that about as many sequences tie and have their pixels read for the order.
    columns = {
        "id": ids,
        "walker": ids,
        "shard": pa.array(shards),
        "height_px": pa.array(rng.integers(100, 500, sequences), pa.int16()),
        "quality": pa.array(rng.integers(700, 1000, sequences) / 1000, pa.float32()),
    }
    for name, values in columns.items():
        index = index.set_column(index.schema.get_field_index(name), name, values)
    write_index(store, index)
    Manifest(kind="built").write(store)


def feed(folder: Path) -> str:
    start = time.perf_counter()
    batches = get_recipe("gaitssb-pretrain").prepare([Dataset(folder)], World()).batches
    ready_s = time.perf_counter() - start
    for step in range(5):
        batches(step)
    start = time.process_time()
    clips = sum(batches(step)["clips"].shape[:2].numel() for step in range(5, 45))
    return f"{clips / (time.process_time() - start):,.0f} clips a CPU-second; ready to train in {ready_s:.1f} s"


def main() -> None:
    keep_freed_memory()
    for sequences, grey in ((100_000, False), (100_000, True), (1_000_000, False)):
        with tempfile.TemporaryDirectory() as folder:
            write_large_dataset(Path(folder), sequences, grey)
            print(f"{f'feed, {sequences:,} ' + ('grey' if grey else 'binary') + ' sequences':<44}{feed(Path(folder))}")
            if sequences == 1_000_000:
                opened = subprocess.check_output([sys.executable, "-P", "-c", OPEN_INDEX, folder], text=True)
                print(f"{'open the index of 1,000,000 sequences':<44}{opened.strip()}")


if __name__ == "__main__":
    main()
