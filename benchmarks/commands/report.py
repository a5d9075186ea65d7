"""Time `gaitlu report` on a million sequences, and `gaitlu tag` on the first 20,000 of them.

    python benchmarks/commands/report.py

The index is of full size, and its rows all point at a few rendered sequences.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from gaitlu.pipeline.format.index import index_table, with_column, write_index
from gaitlu.pipeline.format.manifest import Manifest
from gaitlu.pipeline.format.sequence import GaitSequence, SequenceInfo
from gaitlu.pipeline.format.shard import ShardWriter
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.stages.flow import compute_flow
from gaitlu.pipeline.view import ViewTagger
from gaitlu.training.walkers import random_walker, render_silhouettes


def write_dataset(store: Store, sequences: int) -> None:
    rng, writer, tagger = np.random.default_rng(0), ShardWriter(store), ViewTagger.load()
    for _ in range(20):
        silhouettes = render_silhouettes(random_walker(rng), rng.uniform(0, 180), int(rng.integers(20, 160)), noise=rng)
        info = SequenceInfo(fps=30, height_px=200, quality=rng.random(), clip_views=tagger.tag(silhouettes))
        writer.add(GaitSequence(silhouettes, None, compute_flow(silhouettes), info).pack())
    index = index_table(writer.finish()).take(rng.integers(20, size=sequences))
    ids = pa.array(np.frombuffer(rng.bytes(8 * sequences).hex().encode(), "S16")).cast(pa.string())
    write_index(store, with_column(with_column(index, "id", ids), "walker", ids))
    Manifest(kind="built", flow_source="mask").write(store)


def main() -> None:
    print(f"{'command':<8}{'sequences':>12}{'seconds':>9}")
    for command, sequences in (("report", 1_000_000), ("tag", 20_000)):
        with tempfile.TemporaryDirectory() as folder:
            write_dataset(Store(Path(folder) / "dataset"), sequences)
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "gaitlu", command], cwd=folder, check=True, capture_output=True)
            print(f"{command:<8}{sequences:>12,}{time.perf_counter() - start:>9.1f}")


if __name__ == "__main__":
    main()
