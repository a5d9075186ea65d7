"""`gaitlu import`: find the sequences, read them in parallel, and write the dataset."""

import multiprocessing
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from tqdm import tqdm

from gaitlu.environment import temporary_environment
from gaitlu.importing import worker
from gaitlu.importing.finding import Found, find_sequences
from gaitlu.importing.layouts import LAYOUTS
from gaitlu.importing.reading import ReadResult, SequenceReader
from gaitlu.importing.tree import Problem, Tree
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.destination import require_empty
from gaitlu.pipeline.format.index import INDEX_NAME, index_table, write_index
from gaitlu.pipeline.format.manifest import MANIFEST_NAME, Manifest
from gaitlu.pipeline.format.shard import SHARD_NAME, ShardWriter, shard_file
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.funnel import KEPT, Funnel
from gaitlu.pipeline.hardware import usable_cores
from gaitlu.pipeline.parallel import map_ahead
from gaitlu.pipeline.stages.flow import FlowSource
from gaitlu.pipeline.view import ViewTagger

_BATCH_SEQUENCES = 8
_BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_FEWEST_FOR_WORKERS = 48  # starting a process costs as much as reading a few dozen sequences


@dataclass(frozen=True)
class ImportResult:
    location: str
    sequences: int
    frames: int
    funnel: Funnel
    skipped: list[Problem]  # each file or sequence that could not be used, and why
    ignored: list[str]  # folders of images or pickles that are no part of the layout
    unopened: list[str]  # archives that need another tool, and were taken to be unpacked already


def import_dataset(
    layout: str,
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    flow: bool = True,
    view_model: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> ImportResult:
    """Make a dataset from a benchmark: a folder, a zip or tar archive, or a folder of them.

    Workers are spawned, so a script must call this under `if __name__ == "__main__":`, or pass `workers=1`.
    """
    if layout not in LAYOUTS:
        raise SettingsError(f"Unknown layout {layout!r}. Known: {', '.join(LAYOUTS)}")
    chosen, root, store = LAYOUTS[layout], Path(source).expanduser().absolute(), Store(output)
    orphans = _interrupted_import(store)
    tagger = ViewTagger.load(None if view_model is None else Path(view_model))
    total, writer, tables = ReadResult(), ShardWriter(store), []
    with tempfile.NamedTemporaryFile(prefix="gaitlu-import-") as spool:
        with tqdm(desc="Listing", unit=" files", delay=1, leave=False, disable=not progress) as bar:
            tree = Tree(spool, lambda name: any(rule.takes(name) for rule in chosen.rules), bar.update)
            found, ignored = find_sequences(chosen, root, tree)
        total.problems += tree.problems
        with tqdm(desc="Importing", total=len(found), unit=" sequences", leave=False, disable=not progress) as bar:
            for batch in _read_all(SequenceReader(chosen, tagger, flow), found, workers or usable_cores()):
                for sequence in batch.sequences:
                    writer.add(sequence)
                if rows := writer.take_rows():
                    tables.append(index_table(rows))
                total.problems += batch.problems
                for unit, counts in batch.funnel.items():
                    total.funnel[unit] += counts
                bar.update(batch.funnel["sequences"].total())
    index = pa.concat_tables([*tables, index_table(writer.finish())])
    if index.num_rows == 0:
        causes = "".join(f"\n  {path}: {cause}" for path, cause in total.problems[:10])
        raise GaitluError(f"None of the {len(found):,} sequences in {root} could be read.{causes}")
    write_index(store, index)
    for name in orphans - {INDEX_NAME, *map(shard_file, index["shard"].unique().to_pylist())}:
        store.delete(name)
    funnel = {unit: dict(counts) for unit, counts in total.funnel.items()}
    flow_source: FlowSource | None = "mask" if flow else None
    models = {"view": tagger.sha256}
    Manifest(kind="imported", layout=layout, flow_source=flow_source, models=models, funnel=funnel).write(store)
    frames = funnel["frames"][KEPT]
    return ImportResult(store.location, index.num_rows, frames, funnel, total.problems, ignored, tree.unopened)


def _interrupted_import(store: Store) -> set[str]:
    """The files of an interrupted import, which may be replaced. A finished one has a manifest, and is refused."""
    if store.exists(MANIFEST_NAME):
        raise GaitluError(f"{store} is already a dataset. Choose another with -o, or remove it first.")
    return require_empty(store, lambda name: name == INDEX_NAME or re.fullmatch(shard_file(SHARD_NAME.pattern), name))


def _read_all(reader: SequenceReader, found: list[Found], workers: int) -> Iterator[ReadResult]:
    """In order, and with only a few batches in memory however slow the output is."""
    batches = [found[start : start + _BATCH_SEQUENCES] for start in range(0, len(found), _BATCH_SEQUENCES)]
    if workers == 1 or len(found) < _FEWEST_FOR_WORKERS:
        yield from map(reader.read, batches)
        return
    workers = min(workers, len(batches))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), worker.start, (reader,))
    try:
        # Each worker would otherwise keep a spinning BLAS thread for every core.
        with temporary_environment({name: os.environ.get(name, "1") for name in _BLAS_THREADS}):
            yield from map_ahead(pool, worker.read, batches, 4 * workers)
    except BrokenProcessPool:
        raise GaitluError(
            "A worker process died. If memory ran out, use fewer --workers. "
            'A script must start an import under `if __name__ == "__main__":`.'
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
