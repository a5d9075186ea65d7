"""Clearing away damage, so that a build can make up for it.

`verify` changes nothing in a dataset. It leaves a note with the ledger, and the next build acts on that.
"""

import json
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.checks import (
    ShardError,
    check_index,
    check_shards,
    read_contents,
    rows_of_shards,
)
from gaitlu.ledger.database import Ledger
from gaitlu.ledger.lock import DatasetLock
from gaitlu.ledger.orphans import remove_orphans
from gaitlu.ledger.removal import remove_sequences
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.index import INDEX_NAME, index_row, index_table, write_index
from gaitlu.pipeline.format.sequence import SequenceInfo
from gaitlu.pipeline.format.shard import SHARD_FOLDER, SHARD_NAME
from gaitlu.pipeline.format.store import Store
from gaitlu.wording import counted

NOTE_NAME = "damaged.json"


def note_damage(ledger: Ledger, shards: Collection[str]) -> None:
    ledger.store.write(NOTE_NAME, json.dumps({"shards": sorted(shards)}).encode())


def settle(store: Store, ledger: Ledger) -> list[str]:
    """Before a build reads the index: drop what `verify` found damaged, and finish any `forget` that was killed.

    Returns what was done, in sentences for the user.
    """
    done = []
    if ledger.store.exists(NOTE_NAME):
        done += repair(store, ledger.lock, ledger, json.loads(ledger.store.read(NOTE_NAME))["shards"])
        ledger.store.delete(NOTE_NAME)
    if (forgotten := ledger.forgotten_ids()) and (removed := remove_sequences(store, forgotten, ledger.lock)):
        done.append(f"Finished forgetting {counted(removed, 'sequence')}.")
    return done


def repair(store: Store, lock: DatasetLock, ledger: Ledger | None, suspects: Collection[str]) -> list[str]:
    """Make the index usable, and drop those of the suspect shards that are still damaged."""
    done = []
    with suppress(FileNotFoundError):
        store.read(INDEX_NAME)  # storage that is down, or that denies access, must not pass for a damaged index
    try:
        index, extra_fields = check_index(store)
    except GaitluError as error:
        if ledger is None:
            raise GaitluError(
                f"{error}. Without a ledger it cannot be repaired: restore it, or import again."
            ) from None
        index, extra_fields = _recover_index(store, ledger), []
        done.append(
            f"Recovered the index of {counted(index.num_rows, 'sequence')} from the shards, without fps, height_px "
            "and quality. A build restores the labels, and `gaitlu tag` the views."
        )
    if extra_fields:
        done.append(f"Removed from the index: {', '.join(extra_fields)}.")
    # Checked again, since the user may have put back a good copy.
    if damage := check_shards(store, index.filter(rows_of_shards(index, suspects))):
        index = index.filter(pc.invert(rows_of_shards(index, [found.shard for found in damage])))
        lost = counted(sum(len(found.ids) for found in damage), "sequence")
        done.append(f"Dropped {counted(len(damage), 'damaged shard')} with {lost}.")
    if done:
        lock.confirm()
        write_index(store, index)
    remove_orphans(store, index)
    return done


def _recover_index(store: Store, ledger: Ledger) -> pa.Table:
    """From the sound shards whose sequences the ledger knows. A crash can leave others, and second copies."""
    unplaced = {walk[0] for video in ledger.video_ids() for walk in ledger.walks(video)}
    names = (name.removeprefix(f"{SHARD_FOLDER}/").removesuffix(".npz") for name in store.sizes(SHARD_FOLDER))
    tables = [index_table()]
    for shard in sorted(filter(SHARD_NAME.fullmatch, names)):
        try:
            ids, frames = read_contents(store, shard)
        except ShardError:
            continue
        if unplaced.issuperset(ids):
            unplaced.difference_update(ids)
            places = zip(ids, (np.cumsum(frames) - frames).tolist(), frames.tolist())
            tables.append(index_table(index_row(SequenceInfo(name), shard, *place) for name, *place in places))
    return pa.concat_tables(tables)
