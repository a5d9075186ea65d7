"""Removing what an interrupted command left in a dataset."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.pipeline.format.cache import ShardCache
from gaitlu.pipeline.format.shard import SHARD_FOLDER, SHARD_NAME, shard_file
from gaitlu.pipeline.format.store import PARTIAL_SUFFIX, Store

_PARTIAL = rf"({SHARD_FOLDER}/)?\.[0-9a-f]{{16}}{re.escape(PARTIAL_SUFFIX)}"
_OURS = re.compile(rf"{SHARD_FOLDER}/{SHARD_NAME.pattern}\.npz|{_PARTIAL}")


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
