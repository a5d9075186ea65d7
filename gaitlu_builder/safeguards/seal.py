"""Sealing: cutting every tie between a dataset and its sources before it is shared.

The steps are ordered so that a kill at any point loses nothing, and sealing again finishes the job:

1. New shards are written beside the old ones. No index lists them yet.
2. The manifest gets its seal. From here on no build trusts the ledger, whose ids are about to go stale.
3. The index is replaced, and the old shards are deleted.
4. The card is written and the ledger destroyed. Until both are done, `verify` calls the seal unfinished.
"""

import shutil
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from gaitlu.ledger.checks import check_index, check_shards
from gaitlu.ledger.database import Ledger, open_ledger
from gaitlu.ledger.lock import LOCK_NAME, DatasetLock, dataset_lock, ledger_store
from gaitlu.ledger.orphans import remove_orphans
from gaitlu.ledger.removal import remove_sequences
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import LABELS, index_table, read_index, write_index
from gaitlu.pipeline.format.manifest import Manifest, Seal, read_manifest
from gaitlu.pipeline.format.sequence import SequenceInfo, new_id
from gaitlu.pipeline.format.shard import SHARD_FOLDER, ShardWriter
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.settings import without_folders
from gaitlu.safeguards.card import CARD_NAME, render_card
from gaitlu.safeguards.verify import foreign_files, ledger_remains, seal_is_unfinished
from gaitlu.wording import counted

SEALED_SHARD_BYTES = 256 * 2**20
_BATCH = 20_000  # sequences held as Python objects at a time

LabelPolicy = Literal["keep", "rename", "drop"]


def seal_dataset(store: Store, seal: Seal, labels: LabelPolicy = "keep", shard_bytes: int = SEALED_SHARD_BYTES) -> bool:
    """False if the dataset was sealed already, in which case its terms stand."""
    read_manifest(store)
    if ledger_remains(store):
        with open_ledger(store) as ledger:
            _seal(store, ledger.lock, ledger, seal, labels, shard_bytes)
            ledger.destroy()
            _sweep(store)
        return True
    with dataset_lock(store) as lock:
        manifest = read_manifest(store)
        is_needed = manifest.seal is None or seal_is_unfinished(store, manifest)
        if is_needed:
            _seal(store, lock, None, seal, labels, shard_bytes)
        _sweep(store)
    return is_needed


def label_columns(index: pa.Table) -> list[str]:
    return [name for name in LABELS if index[name].null_count < index.num_rows]


def _seal(
    store: Store, lock: DatasetLock, ledger: Ledger | None, seal: Seal, labels: LabelPolicy, shard_bytes: int
) -> None:
    manifest = read_manifest(store)
    index, _ = check_index(store)
    if foreign := foreign_files(store, manifest, index):
        raise GaitluError(
            f"{store} holds {counted(len(foreign), 'file')} that gaitlu did not put there, such as {foreign[0]!r}. "
            "Move such files out before sealing."
        )
    remove_sequences(store, ledger.forgotten_ids() if ledger else (), lock)
    _require_space(store)
    if damage := check_shards(store, read_index(store)):
        raise GaitluError(f"Cannot seal a damaged dataset: {damage[0]}. Run `gaitlu verify {store}`.")

    try:
        index = _repack(Dataset(store.location), labels, shard_bytes)
    except OSError:
        remove_orphans(store, read_index(store))  # give a full disk its room back
        raise
    manifest = _public_manifest(manifest, seal)
    lock.confirm()
    manifest.write(store)
    write_index(store, index)
    remove_orphans(store, index)
    store.write(CARD_NAME, render_card(manifest, seal, label_columns(index)).encode())


def _require_space(store: Store) -> None:
    if store.path:
        needed, free = sum(store.sizes(SHARD_FOLDER).values()), shutil.disk_usage(store.path).free
        if needed > free:
            raise GaitluError(
                f"Sealing needs room for a second copy: {needed / 1e9:.2f} GB, of {free / 1e9:.2f} GB free."
            )


def _repack(dataset: Dataset, labels: LabelPolicy, shard_bytes: int) -> pa.Table:
    """Write every sequence again, in an order drawn from the system's entropy. Memory holds one shard."""
    subjects = pc.unique(dataset.index["subject"]).drop_null().to_pylist()
    random = np.random.default_rng()
    numbers = random.permutation(len(subjects)) + 1
    codes = {name: f"{number:0{max(3, len(str(len(subjects))))}}" for name, number in zip(subjects, numbers)}

    walkers: dict[str | None, str] = {}

    def public_info(info: SequenceInfo) -> SequenceInfo:
        # A copy of the ledger or an audit file would know the old id. Frame rate and size are marks of the camera.
        changes: dict[str, Any] = {"id": new_id(), "fps": None, "height_px": None}
        changes["walker"] = walkers.setdefault(info.walker, changes["id"])
        if labels == "drop":
            changes |= dict.fromkeys(LABELS)
        elif labels == "rename":
            changes["subject"] = codes.get(info.subject)
        return replace(info, **changes)

    order, tables = random.permutation(len(dataset)), [index_table()]
    with tqdm(desc="Repacking", total=len(order), unit=" sequences", leave=False, disable=None) as bar:
        for first in range(0, len(order), _BATCH):
            writer = ShardWriter(dataset.store, shard_bytes)
            for row in order[first : first + _BATCH].tolist():
                sequence = dataset.packed(row)
                writer.add(replace(sequence, info=public_info(sequence.info)))
                bar.update()
            tables.append(index_table(writer.finish()))
    return pa.concat_tables(tables)


def _public_manifest(manifest: Manifest, seal: Seal) -> Manifest:
    """Without the count of videos, which for a small dataset says that sequences share one."""
    funnel = {unit: counts for unit, counts in manifest.funnel.items() if unit != "videos"}
    return manifest.model_copy(update={"seal": seal, "funnel": funnel, "settings": without_folders(manifest.settings)})


def _sweep(store: Store) -> None:
    """Whatever else lies with the ledger, such as a note of damage or a download that a crash left."""
    beside = ledger_store(store)
    for name in beside.sizes().keys() - {LOCK_NAME}:
        beside.delete(name)
