"""Refusing damaged data before it is copied, embedded or scored. Reading a frame does not check its shard's hash."""

import pyarrow.compute as pc

from gaitlu.ledger.checks import ShardError, read_contents
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.shard import shard_file
from gaitlu.pipeline.progress import progress_bar


def require_sound_shards(dataset: Dataset) -> None:
    """Hash every shard that holds one of these sequences."""
    shards = pc.unique(dataset.index["shard"]).to_pylist()
    with progress_bar("Checking", len(shards), "shards", delay_s=2) as bar:
        for shard in shards:
            try:
                read_contents(dataset.store, shard)
            except ShardError as error:
                raise GaitluError(f"{shard_file(shard)} of {dataset.store} {error}. Run `gaitlu verify`.") from None
            bar.update()
