"""Time and peak memory of verify, forget and seal, by the number of sequences.

The sequences are two frames long, so the figures are the cost of each sequence. A real dataset adds the time to
read and write its bytes.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import click
import numpy as np
import pyarrow as pa

from gaitlu.pipeline.format.index import index_table, read_index, write_index
from gaitlu.pipeline.format.manifest import Manifest
from gaitlu.pipeline.format.sequence import GaitSequence, SequenceInfo
from gaitlu.pipeline.format.shard import ShardWriter
from gaitlu.pipeline.format.store import Store

SEQUENCES_PER_SHARD = 625  # as in GaitLU-1M's average video


def make_dataset(folder: str, sequences: int) -> str:
    """Returns one of its ids."""
    store, tables = Store(folder), []
    sample = GaitSequence(np.zeros((2, 64, 64), np.uint8), np.zeros((2, 17, 3)), np.zeros((1, 64, 64, 2))).pack()
    for first in range(0, sequences, SEQUENCES_PER_SHARD):
        writer = ShardWriter(store)
        for _ in range(min(SEQUENCES_PER_SHARD, sequences - first)):
            info = SequenceInfo(fps=30, height_px=200, quality=0.9, clip_views=[2, 3, 3])
            pixels = sample.pixels.copy()
            pixels[0, 0] = list(bytes.fromhex(info.id))  # an opt-out holds for all equal silhouettes
            writer.add(replace(sample, info=info, pixels=pixels))
        tables.append(index_table(writer.finish()))
    write_index(store, pa.concat_tables(tables))
    Manifest(kind="imported", flow_source="mask").write(store)
    return str(read_index(store)["id"][0])


def measure(*arguments: str) -> str:
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "gaitlu", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"gaitlu {' '.join(arguments)} failed")
    cpu_s = usage.ru_utime + usage.ru_stime
    return f"{arguments[0]:8} {time.perf_counter() - start:7.1f} {cpu_s:7.1f} {usage.ru_maxrss / 1024:8.0f}"


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=int)
def main(sizes: tuple[int, ...]) -> None:
    print("sequences  command   wall s   CPU s  peak MB")
    for size in sizes or (10_000, 1_000_000):
        # Made in another process, since a child's peak memory starts from its parent's.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
            dataset = f"{folder}/dataset"
            os.environ["GAITLU_OPTOUTS"] = f"{folder}/optouts.json"  # not the user's own list
            first = pool.submit(make_dataset, dataset, size).result()
            for command in (["verify"], ["forget", "--sequence", first], ["seal", "--yes"]):
                print(f"{size:9}  {measure(*command, dataset)}", flush=True)


if __name__ == "__main__":
    main()
