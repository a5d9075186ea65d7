"""Clearing away damage, so that a build can make up for it.

`verify` changes nothing in a dataset. It leaves a note with the ledger, and the next build acts on that.
"""

import json
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.checks import check_index, check_shards, rows_of_shards, sound_shards
from gaitlu.ledger.database import Ledger
from gaitlu.ledger.labels import update_index
from gaitlu.ledger.lock import DatasetLock
from gaitlu.ledger.removal import remove_orphans, remove_sequences, replace_index
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.index import INDEX_NAME, index_row, index_table, read_index, rows_with
from gaitlu.pipeline.format.sequence import SequenceInfo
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
    if removed := remove_forgotten(store, ledger):
        done.append(forgotten_note(removed))
    return done


def forgotten_note(count: int) -> str:
    return f"Removed {counted(count, 'sequence')} that had been forgotten."


def remove_forgotten(store: Store, ledger: Ledger) -> int:
    """The ledger is saved first, so that after a kill it still knows what is to go."""
    forgotten = ledger.forgotten_ids()
    ledger.newly_forgotten.clear()
    if not forgotten or not pc.any(rows_with(read_index(store, ["id"]), "id", forgotten), min_count=0).as_py():
        return 0
    ledger.save()
    return remove_sequences(store, forgotten, ledger.lock)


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
            "and quality. `gaitlu tag` restores the views."
        )
    if extra_fields:
        done.append(f"Removed from the index: {', '.join(extra_fields)}.")
    # Checked again, since the user may have put back a good copy.
    if damage := check_shards(store, index.filter(rows_of_shards(index, suspects))):
        index = index.filter(pc.invert(rows_of_shards(index, [found.shard for found in damage])))
        lost = counted(sum(len(found.ids) for found in damage), "sequence")
        done.append(f"Dropped {counted(len(damage), 'damaged shard')} with {lost}.")
    if done:
        replace_index(store, index, lock)
    remove_orphans(store, index)
    return done


def _recover_index(store: Store, ledger: Ledger) -> pa.Table:
    """From the sound shards whose sequences the ledger knows. A crash can leave others, and second copies."""
    unplaced = set(ledger.column("SELECT id FROM sequences"))
    tables = [index_table()]
    for shard, ids, frames in sound_shards(store):
        if unplaced.issuperset(ids):
            unplaced.difference_update(ids)
            places = zip(ids, (np.cumsum(frames) - frames).tolist(), frames.tolist())
            tables.append(index_table(index_row(SequenceInfo(name), shard, *place) for name, *place in places))
    return update_index(pa.concat_tables(tables), ledger, ledger.video_ids())
