"""Taking sequences out of the stored bytes, and clearing what an interrupted command left."""

import re
import sys
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.checks import check_shards, rows_of_shards
from gaitlu.ledger.lock import DatasetLock
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.cache import ShardCache
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import index_table, rows_with, write_index
from gaitlu.pipeline.format.manifest import FORMAT_VERSION, read_manifest
from gaitlu.pipeline.format.shard import SHARD_FOLDER, SHARD_NAME, ShardWriter, shard_file
from gaitlu.pipeline.format.store import PARTIAL_SUFFIX, Store

_PARTIAL = rf"({SHARD_FOLDER}/)?\.[0-9a-f]{{16}}{re.escape(PARTIAL_SUFFIX)}"
_OURS = re.compile(rf"{SHARD_FOLDER}/{SHARD_NAME.pattern}\.npz|{_PARTIAL}")


def remove_sequences(store: Store, ids: Collection[str], lock: DatasetLock) -> int:
    """Rewrite the shards that hold these ids, and return how many were there. Every other sequence keeps its id.

    New shards are written, then the index, and only then are the old shards deleted. A kill therefore leaves
    at worst some shards that no index lists, which the next call removes.
    """
    dataset = Dataset(store.location)
    index = dataset.index
    unwanted = rows_with(index, "id", ids)
    count = pc.sum(unwanted, min_count=0).as_py()
    if count:
        shards = pc.unique(index["shard"].filter(unwanted)).to_pylist()
        affected = rows_of_shards(index, shards)
        survivors = dataset.filter(pc.and_not(affected, unwanted))
        # Copying from a damaged shard would hide the damage under a fresh checksum.
        copied = rows_of_shards(index, pc.unique(survivors.index["shard"]).to_pylist())
        if damage := check_shards(store, index.filter(copied)):
            raise GaitluError(
                f"Cannot remove the sequences yet: {damage[0]}. Run `gaitlu verify --repair {store}`, then try again."
            )
        tables = [index.filter(pc.invert(affected))]
        tables += (_rewrite(survivors.filter(pc.field("shard") == shard)) for shard in shards)
        index = pa.concat_tables(tables)
        replace_index(store, index, lock)
    remove_orphans(store, index)
    return int(count)


def replace_index(store: Store, index: pa.Table, lock: DatasetLock) -> None:
    """A dataset of an older format takes the current version first, since the index is written in that."""
    lock.confirm()
    if (manifest := read_manifest(store)).format_version < FORMAT_VERSION:
        manifest.write(store)
    write_index(store, index)


def find_orphans(dataset: Store, index: pa.Table) -> list[str]:
    """Half-written files, and shards that the index does not list. Files that gaitlu did not name never count."""
    listed = {shard_file(shard) for shard in pc.unique(index["shard"]).to_pylist()}
    return sorted(name for name in dataset.sizes() if name not in listed and _OURS.fullmatch(name))


def remove_orphans(dataset: Store, index: pa.Table) -> None:
    """The caller holds the dataset's lock."""
    for name in find_orphans(dataset, index):
        dataset.delete(name)
    if dataset.path is None:
        ShardCache(dataset).keep_only(pc.unique(index["shard"]).to_pylist())


def _rewrite(survivors: Dataset) -> pa.Table:
    writer = ShardWriter(survivors.store, sys.maxsize)
    for row in np.argsort(survivors.column("start")).tolist():
        writer.add(survivors.packed(row))
    return index_table(writer.finish())
