"""`gaitlu import`: find the sequences, read them in parallel, and write the dataset."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from gaitlu.environment import temporary_environment
from gaitlu.importing import worker
from gaitlu.importing.finding import Found, find_sequences
from gaitlu.importing.layouts import LAYOUTS, Layout
from gaitlu.importing.reading import OPTED_OUT, ReadResult, SequenceReader
from gaitlu.importing.sidecar import SIDECAR_NAME
from gaitlu.importing.tree import Problem, Tree
from gaitlu.ledger.lock import dataset_lock
from gaitlu.ledger.optouts.user_list import opted_out_ids
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.destination import unfinished_dataset
from gaitlu.pipeline.format.index import INDEX_NAME, index_table, write_index
from gaitlu.pipeline.format.manifest import Manifest
from gaitlu.pipeline.format.shard import ShardWriter, shard_file
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.funnel import KEPT, Funnel
from gaitlu.pipeline.hardware import usable_cores
from gaitlu.pipeline.parallel import batches, map_ahead
from gaitlu.pipeline.progress import progress_bar
from gaitlu.pipeline.stages.flow import FlowSource
from gaitlu.pipeline.stages.normalise import SIZE_PX
from gaitlu.pipeline.view import ViewTagger
from gaitlu.training.evaluation.labels import summarise
from gaitlu.wording import counted

_BATCH_SEQUENCES = 8
_BATCH_BYTES = 4 * 2**20  # of files from archives, which travel to the workers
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
    notes: list[str]  # what was done to pixels that were not plain masks of the usual size


def import_dataset(
    layout: str,
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    flow: bool | None = None,
    files: str | None = None,
    view_model: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> ImportResult:
    """Make a dataset from a benchmark: a folder, a zip or tar archive, or a folder of them.

    With `flow=None`, flow is computed whenever it is read. True stores it, and False leaves the dataset without any.
    `files` is a glob that chooses among the images or pickles in a sequence's folder.

    Workers are spawned, so a script must call this under `if __name__ == "__main__":`, or pass `workers=1`.
    """
    if layout not in LAYOUTS:
        raise SettingsError(f"Unknown layout {layout!r}. Known: {', '.join(LAYOUTS)}")
    chosen = LAYOUTS[layout] if files is None else LAYOUTS[layout].taking(files)
    root, store = Path(source).expanduser().absolute(), Store(output)
    tagger = ViewTagger.load(None if view_model is None else Path(view_model))
    reader = SequenceReader(chosen, tagger, flow, opted_out_ids())
    flow_source: FlowSource | None = None if flow is False else "mask"
    manifest = Manifest(kind="imported", layout=layout, flow_source=flow_source, models={"view": tagger.sha256})
    with dataset_lock(store) as lock:
        orphans = unfinished_dataset(store)
        index, total, tree, ignored = _write_shards(chosen, root, store, reader, workers or usable_cores(), progress)
        lock.confirm()
        write_index(store, index)
        for name in orphans - {INDEX_NAME, *map(shard_file, index["shard"].unique().to_pylist())}:
            store.delete(name)
        funnel = {unit: dict(counts) for unit, counts in total.funnel.items()}
        manifest.model_copy(update={"funnel": funnel}).write(store)
    frames = funnel["frames"][KEPT]
    return ImportResult(
        store.location, index.num_rows, frames, funnel, total.problems, ignored, tree.unopened, _notes(total)
    )


def _write_shards(
    layout: Layout, root: Path, store: Store, reader: SequenceReader, workers: int, progress: bool
) -> tuple[pa.Table, ReadResult, Tree, list[str]]:
    """Returns the index rows, the counts, the listing, and the folders that are no part of the layout."""

    def wanted(name: str) -> bool:
        return any(rule.takes(name) for rule in layout.rules) or (layout.generic and name == SIDECAR_NAME)

    total, writer, tables = ReadResult(), ShardWriter(store), []
    with tempfile.TemporaryFile() as spool:
        with progress_bar("Listing", None, "files", progress) as bar:
            tree = Tree(spool, wanted, layout.excludes, bar.update)
            found, ignored = find_sequences(layout, root, tree)
        total.problems += tree.problems
        with progress_bar("Importing", len(found), "sequences", progress, delay_s=0) as bar:
            for batch in _read_all(reader, tree, found, workers):
                for sequence in batch.sequences:
                    writer.add(sequence)
                if rows := writer.take_rows():
                    tables.append(index_table(rows))
                total.add_counts(batch)
                bar.update(batch.funnel["sequences"].total())
    index = pa.concat_tables([*tables, index_table(writer.finish())])
    if index.num_rows == 0:
        causes = "".join(f"\n  {path}: {cause}" for path, cause in total.problems[:10])
        if forgotten := total.funnel["sequences"][OPTED_OUT]:
            causes += f"\n  {counted(forgotten, 'sequence')}: opted out by `gaitlu forget`"
        raise GaitluError(f"None of the {len(found):,} sequences in {root} could be imported.{causes}")
    return index, total, tree, ignored


def _notes(total: ReadResult) -> list[str]:
    notes = [
        f"The masks of {counted(count, 'sequence')} had {found}. They are stored as a white body on black."
        for found, count in total.recoded.most_common()
    ]
    if total.scaled:
        sizes = summarise(total.scaled, 4)
        notes.append(
            f"The frames of {counted(total.scaled.total(), 'sequence')} were {sizes} px. They are scaled to "
            f"{SIZE_PX}x{SIZE_PX}, the one size that a dataset holds."
        )
    return notes


def _read_all(reader: SequenceReader, tree: Tree, found: list[Found], workers: int) -> Iterator[ReadResult]:
    """In order, and with only a few batches in memory however slow the output is."""
    loaded = (replace(sequence, folders=[tree.loaded(folder) for folder in sequence.folders]) for sequence in found)
    groups = batches(loaded, lambda each: sum(len(f.records) for f in each.folders), _BATCH_BYTES, _BATCH_SEQUENCES)
    if workers == 1 or len(found) < _FEWEST_FOR_WORKERS:
        yield from map(reader.read, groups)
        return
    workers = min(workers, len(found) // _BATCH_SEQUENCES)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), worker.start, (reader,))
    try:
        # Each worker would otherwise keep a spinning BLAS thread for every core.
        with temporary_environment({name: os.environ.get(name, "1") for name in _BLAS_THREADS}):
            yield from map_ahead(pool, worker.read, groups, 4 * workers)
    except BrokenProcessPool:
        raise GaitluError(
            "A worker process died. If memory ran out, use fewer --workers. "
            'A script must start an import under `if __name__ == "__main__":`.'
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
