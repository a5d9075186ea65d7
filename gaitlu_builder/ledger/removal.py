"""Taking sequences out of the stored bytes."""

import sys
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.checks import check_shards, rows_of_shards
from gaitlu.ledger.lock import DatasetLock
from gaitlu.ledger.orphans import remove_orphans
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import index_table, write_index
from gaitlu.pipeline.format.shard import ShardWriter
from gaitlu.pipeline.format.store import Store


def remove_sequences(store: Store, ids: Collection[str], lock: DatasetLock) -> int:
    """Rewrite the shards that hold these ids, and return how many were there. Every other sequence keeps its id.

    New shards are written, then the index, and only then are the old shards deleted. A kill therefore leaves
    at worst some shards that no index lists, which the next call removes.
    """
    dataset = Dataset(store.location)
    index = dataset.index
    unwanted = pc.is_in(index["id"], pa.array(ids, pa.string()))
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
        lock.confirm()
        write_index(store, index)
    remove_orphans(store, index)
    return int(count)


def _rewrite(survivors: Dataset) -> pa.Table:
    writer = ShardWriter(survivors.store, sys.maxsize)
    for row in np.argsort(survivors.column("start")).tolist():
        writer.add(survivors.packed(row))
    return index_table(writer.finish())
