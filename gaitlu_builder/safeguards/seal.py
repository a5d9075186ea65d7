"""Sealing: cutting every tie between a dataset and its sources before it is shared.

The steps are ordered so that a kill at any point loses nothing, and sealing again finishes the job as it was asked for:

1. The manifest notes the request, as `sealing`.
2. New shards are written beside the old ones. No index lists them yet.
3. The manifest gets its seal. From here on no build trusts the ledger, whose ids are about to go stale.
4. The index is replaced, the old shards are deleted, and the card is written.
5. The ledger is destroyed, and the note is taken out. Until then `verify` calls the seal unfinished.
"""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from gaitlu.ledger.checks import check_index, check_shards
from gaitlu.ledger.database import Ledger, has_ledger, open_ledger
from gaitlu.ledger.lock import DatasetLock
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.ledger.optouts.copies import opted_out_sequences
from gaitlu.ledger.outcomes import FAILED, UNFINISHED
from gaitlu.ledger.ownership import belongs, changing
from gaitlu.ledger.removal import remove_orphans, remove_sequences
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import INDEX_SCHEMA, LABELS, read_index, with_column, write_index
from gaitlu.pipeline.format.manifest import MANIFEST_NAME, LabelPolicy, Manifest, Seal, read_manifest
from gaitlu.pipeline.format.sequence import SequenceInfo, new_id
from gaitlu.pipeline.format.shard import SHARD_FOLDER, ShardWriter
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.settings import without_folders
from gaitlu.safeguards.card import CARD_NAME, render_card
from gaitlu.safeguards.verify import foreign_files, seal_is_unfinished
from gaitlu.wording import counted

SEALED_SHARD_BYTES = 256 * 2**20
_BATCH = 20_000  # sequences held as Python objects at a time
_PLACE = ["id", "shard", "start"]


def seal_dataset(store: Store, seal: Seal, shard_bytes: int = SEALED_SHARD_BYTES) -> bool:
    """False if the dataset was sealed already, and its labels are no looser than asked for."""
    if not has_work(store, read_manifest(store), seal):
        return False
    with ExitStack() as stack:
        if has_ledger(store) and (before := read_manifest(store)).seal and seal_is_unfinished(store, before):
            beside = stack.enter_context(open_ledger(store))
            lock, ledger = beside.lock, beside if belongs(beside, store) else None
        else:
            lock, ledger = stack.enter_context(changing(store))
        manifest = read_manifest(store)
        if manifest.seal and store.exists(CARD_NAME):  # its ids are new already, and may have been handed out
            manifest.model_copy(update={"sealing": seal}).write(store)
            index = _relabel(check_index(store)[0], seal.labels)
        else:
            index = _repack_all(store, lock, ledger, seal, shard_bytes)
        manifest = _public_manifest(read_manifest(store), seal)
        lock.confirm()
        manifest.write(store)
        write_index(store, index)
        remove_orphans(store, index)
        store.write(CARD_NAME, render_card(manifest, seal, label_columns(index)).encode())
        if ledger:
            ledger.destroy()
        manifest.model_copy(update={"sealing": None, "ledger_mark": None}).write(store)
    return True


def has_work(store: Store, manifest: Manifest, seal: Seal) -> bool:
    return not manifest.seal or seal_is_unfinished(store, manifest) or is_stricter(seal.labels, manifest.seal.labels)


def is_stricter(policy: LabelPolicy, other: LabelPolicy) -> bool:
    return get_args(LabelPolicy).index(policy) > get_args(LabelPolicy).index(other)


def label_columns(index: pa.Table) -> list[str]:
    return [name for name in LABELS if index[name].null_count < index.num_rows]


def unbuilt_videos(manifest: Manifest) -> int:
    """How many of the last build's videos failed, or were not reached before it stopped."""
    return sum(manifest.funnel.get("videos", {}).get(outcome, 0) for outcome in (UNFINISHED, FAILED))


def _repack_all(store: Store, lock: DatasetLock, ledger: Ledger | None, seal: Seal, shard_bytes: int) -> pa.Table:
    """The new index. Its shards are written, and nothing else has changed but that opt-outs are honoured."""
    manifest = read_manifest(store)
    if foreign := foreign_files(store, manifest, check_index(store)[0]):
        raise GaitluError(
            f"{store} holds {counted(len(foreign), 'file')} that gaitlu did not put there, such as {foreign[0]!r}. "
            "Move such files out before sealing."
        )
    if ledger:
        Bars(ledger)  # which also hands the ledger's opt-outs to the user's list, where they outlive it
        manifest = manifest.model_copy(update={"ledger_mark": ledger.save_marked()})
    before = store.read(MANIFEST_NAME)
    manifest.model_copy(update={"sealing": seal}).write(store)
    try:
        remove_sequences(store, ledger.forgotten_ids() if ledger else opted_out_sequences(store), lock)
        _require_space(store)
        if damage := check_shards(store, read_index(store)):
            raise GaitluError(f"Cannot seal a damaged dataset: {damage[0]}. Run `gaitlu verify {store}`.")
        return _relabel(_repack(Dataset(store.location), shard_bytes), seal.labels)
    except (OSError, GaitluError):
        remove_orphans(store, read_index(store))  # give a full disk its room back
        store.write(MANIFEST_NAME, before)
        raise


def _require_space(store: Store) -> None:
    if store.path:
        needed, free = sum(store.sizes(SHARD_FOLDER).values()), shutil.disk_usage(store.path).free
        if needed > free:
            raise GaitluError(
                f"Sealing needs room for a second copy: {needed / 1e9:.2f} GB, of {free / 1e9:.2f} GB free."
            )


def _repack(dataset: Dataset, shard_bytes: int) -> pa.Table:
    """Write every sequence again, in an order drawn from the system's entropy. Memory holds one shard."""
    dataset = dataset.take(np.random.default_rng().permutation(len(dataset)))
    # A copy of the ledger or an audit file would know the old ids.
    ids = pa.array((new_id() for _ in range(len(dataset))), pa.string())
    places = [INDEX_SCHEMA.empty_table().select(_PLACE)]
    with tqdm(desc="Repacking", total=len(dataset), unit=" sequences", leave=False, disable=None) as bar:
        for first in range(0, len(dataset), _BATCH):
            writer = ShardWriter(dataset.store, shard_bytes)
            for row, name in enumerate(ids[first : first + _BATCH].to_pylist(), first):
                writer.add(dataset.packed(row, SequenceInfo(name)))
                bar.update()
            places.append(pa.Table.from_pylist(writer.finish(), places[0].schema))
    placed = pa.concat_tables(places)
    placed, index = placed.take(pc.index_in(ids, placed["id"])), dataset.index
    walkers = ids.take(pc.index_in(index["walker"], index["walker"].combine_chunks()))  # its first sequence's new id
    for name in _PLACE:
        index = with_column(index, name, placed[name])
    return _without(with_column(index, "walker", walkers), ("fps", "height_px"))  # these two mark a camera


def _relabel(index: pa.Table, policy: LabelPolicy) -> pa.Table:
    if policy != "rename":
        return _without(index, LABELS if policy == "drop" else ())
    subjects = pc.unique(index["subject"]).drop_null()
    digits = max(3, len(str(len(subjects))))
    codes = [f"{number + 1:0{digits}}" for number in np.random.default_rng().permutation(len(subjects))]
    return with_column(index, "subject", pa.array(codes, pa.string()).take(pc.index_in(index["subject"], subjects)))


def _without(index: pa.Table, names: Iterable[str]) -> pa.Table:
    for name in names:
        index = with_column(index, name, pa.nulls(index.num_rows, index[name].type))
    return index


def _public_manifest(manifest: Manifest, seal: Seal) -> Manifest:
    """Without the count of videos, which for a small dataset says that sequences share one."""
    funnel = {unit: counts for unit, counts in manifest.funnel.items() if unit != "videos"}
    return manifest.model_copy(update={"seal": seal, "funnel": funnel, "settings": without_folders(manifest.settings)})
